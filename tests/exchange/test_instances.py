"""Instance files keep a model whole, refuse damage, and feed the comparison."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction
from solver_support import INSTANCES, ROOT

from dritr_models import (
    DRITR,
    AtMost,
    Bounds,
    CalibratedDRITR,
    DritrWarning,
    EditError,
    InputError,
    Instance,
    MarginalQuantileITR,
    PenalizedQLearner,
    ResidualWeightedITR,
    RobustALearner,
    Shrink,
    Sign,
    compare,
    export,
    solve,
)
from dritr_models.exchange.examples import examples

rng = np.random.default_rng(1)
X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", 'b "2"'])
ARM = np.arange(60) % 2
Y = (ARM - 0.5) * (X @ [2, -1]) + rng.normal(size=60) / 2
TRIAL = {"treatment": ARM, "propensity": 0.5}
B = X.columns[1]


def reloaded(instance, tmp_path):
    with pytest.warns(DritrWarning, match="holds patient rows"):
        instance.save(tmp_path / "i.json")
    return Instance.load(tmp_path / "i.json")


@pytest.mark.parametrize(
    ("estimator", "more"),
    [
        (RobustALearner("huber", edits=[Bounds("a", upper=1), Shrink(B, 0.1), Shrink("a", 1)]), {}),
        (RobustALearner("squared", higher_is_better=False, cost=0.2, terms=["a*a"]), {}),
        (PenalizedQLearner(), {}),
        (DRITR(alpha=0.1), {"form": "majorant", "sample_weight": 1 + np.arange(60) % 3}),
        (DRITR(1.5, math.inf, 0.1), {"form": "joint"}),
        (DRITR(1, alpha=0.1, edits=[AtMost(1)]), {"form": "exact"}),
        (ResidualWeightedITR(0.1), {}),
        (MarginalQuantileITR(), {}),
        (CalibratedDRITR(radii=(1, 1.3), alphas=(0.1,)), {"target": X[:30] + 0.3}),
    ],
)
def test_every_estimator_and_form_survives_a_file(tmp_path, estimator, more):
    rows = slice(25 if more.get("form") == "exact" else None)
    model = estimator.build_model(X[rows], Y[rows], treatment=ARM[rows], propensity=0.5, **more)
    instance = reloaded(Instance.from_model(model).with_reference(), tmp_path)
    assert instance.changes is None and list(instance.edits) == list(estimator.edits)
    direct, again = solve(model), instance.solve()
    expected = pytest.approx(direct.solution.objective, abs=1e-6)
    assert again.solution.objective == expected and instance.reference.objective == expected
    assert np.array_equal(again.predict(X[rows]), direct.predict(X[rows]))


def test_a_budget_survives_a_file(tmp_path):
    instance = Instance.from_estimator(RobustALearner("pinball", budget=0.2), X, Y, **TRIAL)
    assert reloaded(instance, tmp_path).solve().predict(X).mean() <= 0.2


def own_variable(model):
    model.steps = pyo.Var(["a"], domain=pyo.Integers, bounds=(-1, 1))
    model.side_constraints.add(model.coef["a"] == 0.7 * model.steps["a"])


def nonlinear_penalty(model):
    model.penalty.expr += pyo.exp(model.coef["a"]) / 3 + pyo.sqrt(1 + model.coef[B] ** 2)


def doubled_loss(model):
    model.loss.expr += sum(model.above.values()) / 60


def on_scores(model):
    model.side_constraints.add(model.score[3] + model.score[4] >= 9)


def without_a_row(model):
    model.split[0].deactivate()


def maximised(model):
    model.objective.deactivate()
    model.fits = pyo.Constraint(expr=model.loss <= 0.5)
    model.steepest = pyo.Objective(expr=model.coef["a"], sense=pyo.maximize)


def either_or(model):
    for variable in model.coef.values():
        variable.bounds = -9, 9
    model.choice = Disjunction(expr=[[model.coef["a"] == 0], [model.coef[B] == 1]])
    pyo.TransformationFactory("gdp.bigm").apply_to(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.coef["a"].fix(0.25),
        own_variable,
        nonlinear_penalty,
        doubled_loss,
        on_scores,
        without_a_row,
        maximised,
        either_or,
    ],
)
def test_code_is_stored_by_its_effect(tmp_path, change):
    model = RobustALearner("pinball", edits=[Sign(B, "+")]).build_model(X, Y, **TRIAL)
    before = solve(model).solution.objective
    change(model)
    export(model, tmp_path / "i.json")
    instance, after = Instance.load(tmp_path / "i.json"), solve(model).solution.objective
    twice = reloaded(Instance.from_model(instance.build_model()), tmp_path)
    assert abs(after - before) > 1e-5
    assert [i.solve().solution.objective for i in (instance, twice)] == pytest.approx([after] * 2)


def test_functions_and_records_in_any_order_are_kept(tmp_path):
    edits = [on_scores, Shrink("a", 1), nonlinear_penalty, Bounds(B, upper=-1), Shrink(B, 1)]
    model = RobustALearner("pinball", edits=edits).build_model(X, Y, **TRIAL)
    stored = reloaded(Instance.from_model(model), tmp_path).solve()
    assert stored.solution.objective == pytest.approx(solve(model).solution.objective)


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (pyo.atan, "uses 'atan'"),
        (lambda x: [x := pyo.sin(x) for _ in range(120)][-1], "nested more than 100"),
    ],
)
def test_an_edit_that_cannot_be_stored_is_refused(term, reason):
    model = RobustALearner("pinball").build_model(X, Y, **TRIAL)
    model.penalty.expr += term(model.coef["a"])
    with pytest.raises(EditError, match=reason):
        Instance.from_model(model)


def setting(*place, to):
    def damage(document):
        for key in place[:-1]:
            document = document[key]
        document[place[-1]] = to

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (setting("version", to=3), "format version 3.*Upgrade"),
        (setting("format", to="dritr-rule"), "no instance file"),
        (setting("form", to="joint"), "cannot be made of regression"),
        (setting("executable", to="/bin/true"), "executable"),
        (setting("problem", "design", 3, to=[1.0]), "design must hold 40 by 8"),
        (setting("problem", "target", 0, to=math.nan), "finite"),
        (setting("problem", "weights", 0, to=-1), "weights"),
        (setting("problem", "positions", 0, to=1), "occurs twice"),
        (setting("problem", "slopes", to=None), "needs slopes"),
        (setting("patients", "spread", 0, to=0), "spread"),
        (setting("reference", "coefficients", to=[]), "coefficients do not fit"),
        (setting("edits", to=[{"kind": "python", "code": "1"}]), "python"),
        (setting("edits", to=[{"kind": "fix", "name": "q", "value": 1}]), "not in the rule"),
        (setting("changes", "penalty", to=[1, ["eval", 1]]), "no operation 'eval'"),
        (setting("changes", "penalty", to=[1, ["sum", 3]]), "lacks its arguments"),
        (setting("changes", "penalty", to=["intercept", *[["exp", 1]] * 500]), "nested"),
        (setting("changes", "penalty", to=["penalty"]), "damaged"),
        (setting("changes", "penalty", to=[1, 0, ["divide", 2]]), "damaged"),
        (setting("changes", "removed", to=["nothing"]), "damaged"),
    ],
)
def test_a_damaged_file_is_explained(tmp_path, damage, message):
    document = json.loads((INSTANCES / "qcqp-median-ball.json").read_text())
    damage(document)
    (tmp_path / "i.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        Instance.load(tmp_path / "i.json").build_model()


def test_a_file_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    instance = Instance.load(INSTANCES / "lp-median.json")
    monkeypatch.setattr("dritr_models.files.instance_v2.MAX_MEGABYTES", 0)
    with pytest.raises(InputError, match="limit for instance files"):
        instance.save(tmp_path / "i.json")
    assert not list(tmp_path.iterdir())


def test_version_1_files_still_open():
    """These files are never rewritten."""
    table = compare(ROOT / "tests/fixtures/instances-v1", "auto")
    assert len(table) == 4 and (table["gap"].abs() < 1e-6).all()


def test_the_shipped_instances_are_those_of_their_command():
    made = {name: instance.reference.objective for name, instance in examples()}
    shipped = {
        path.stem: Instance.load(path).reference.objective for path in INSTANCES.glob("*.json")
    }
    assert made == pytest.approx(shipped, abs=1e-5)


def test_a_missing_or_failing_solver_is_a_row(tmp_path):
    (tmp_path / "broken.toml").write_text('solver = "highs"\n[options]\nspeed = 3')
    files = [INSTANCES / "lp-median.json", INSTANCES / "miqp-huber-scorecard.json"]
    table = compare(files, ["highs", "scip", "absent", tmp_path])
    assert table["status"].tolist() == [
        *("optimal", "optimal", "not_installed", "failed"),
        *("unsupported", "optimal", "not_installed", "unsupported"),
    ]
    solved = table[table["status"] == "optimal"]
    assert (solved["gap"].abs() < 1e-8).all() and (solved["agreement"] == 1).all()


def test_the_comparison_notices_a_wrong_reference(dritr, tmp_path):
    instance = Instance.load(INSTANCES / "lp-median.json")
    right = instance.reference
    opposite = {"intercept": -right.intercept, "coefficients": [-x for x in right.coefficients]}
    wrong = replace(instance, reference=right.model_copy(update={"objective": 0.0, **opposite}))
    (row,) = compare(wrong, "highs").itertuples()
    assert row.gap > 0.01 and row.agreement == 0
    wrong.save(tmp_path / "wrong.json")
    result = dritr("compare", "wrong.json", "--solvers", "highs", "--check", code=1)
    assert "highs on wrong" in result.stderr


def test_compare_takes_the_folder_of_profiles(dritr):
    result = dritr("compare", INSTANCES / "qp-lasso.json", "--solvers", ROOT / "solvers", "--json")
    rows = json.loads(result.stdout)
    assert len(rows) == 7 and {row["status"] for row in rows} <= {"optimal", "not_installed"}
