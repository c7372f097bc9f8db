"""Edits hold in the returned rule, by either route, and bad ones are refused."""

import pickle
from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction
from scipy.optimize import minimize

from dritr_models import (
    DRITR,
    AtMost,
    Bounds,
    CalibratedDRITR,
    EditError,
    Fix,
    InfeasibleError,
    InputError,
    IntegerPoints,
    LinearConstraint,
    MarginalQuantileITR,
    PenalizedQLearner,
    ResidualWeightedITR,
    RobustALearner,
    Shrink,
    Sign,
    SolverError,
    solve,
)

rng = np.random.default_rng(3)
X = pd.DataFrame(rng.normal(size=(150, 3)) * [1, 2, 1], columns=["a", "b", "c"])
ARM = rng.permutation(150) % 2
Y = X.a + (ARM - 0.5) * (2 * X.a - X.b + 1.2 * X.c) + rng.standard_t(4, 150) / 2
CONVEX = {
    "huber": lambda **k: RobustALearner("huber", delta=0.7, **k),
    "pinball": lambda **k: RobustALearner("pinball", **k),
    "epsilon": lambda **k: RobustALearner("epsilon", **k),
    "squared": lambda **k: RobustALearner("squared", **k),
    "qlearn": lambda **k: PenalizedQLearner(alpha=0.02, **k),
}
ESTIMATORS = CONVEX | {
    "dr": lambda **k: DRITR(alpha=0.05, **k),
    "rwl": lambda **k: ResidualWeightedITR(alpha=0.05, **k),
    "marginal": lambda **k: MarginalQuantileITR(**k),
    "calibrated": lambda **k: CalibratedDRITR("paper", radii=(1.0, 1.3), alphas=(0.05,), **k),
}


def arguments(method):
    target = {"target": X[:60]} if method == "calibrated" else {}
    return {"treatment": ARM, "propensity": 0.5, **target}


def fit(method, *edits, **parameters):
    return ESTIMATORS[method](edits=list(edits), **parameters).fit(X, Y, **arguments(method))


def build(method, *edits):
    return ESTIMATORS[method](edits=list(edits)).build_model(X, Y, **arguments(method))


unedited = cache(fit)


def is_card(coef):
    return np.allclose(coef / 0.3, (coef / 0.3).round(), atol=1e-9) and coef.abs().max() <= 0.6


KINDS = {
    "bound": (Bounds("a", upper=0.01), lambda coef: coef.a <= 0.01),
    "fixing": (Fix("b", 0.125), lambda coef: coef.b == 0.125),
    "constraint": (
        LinearConstraint({"a": 1, "c": 1}, upper=0),
        lambda coef: coef.a + coef.c < 1e-7,
    ),
    "penalty": (Shrink("a", 1e3, toward=-1), lambda coef: abs(coef.a + 1) < 0.01),
    "at most": (AtMost(1), lambda coef: np.count_nonzero(coef) <= 1),
    "points": (IntegerPoints(2, 0.3), is_card),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ESTIMATORS)
def test_a_binding_edit_holds(method, kind):
    edit, holds = KINDS[kind]
    edited = fit(method, edit)
    assert holds(edited.coef_)
    assert not holds(unedited(method).coef_)
    if method in CONVEX:
        full = fit(method, edit, condense=False).solution_
        assert full.explicit_rows == len(X)
        assert edited.solution_.objective == pytest.approx(full.objective, rel=1e-6)


@pytest.mark.parametrize("method", ESTIMATORS)
def test_a_model_changed_by_hand_gives_a_usable_rule(method):
    model = build(method, Sign("b", "+"))
    model.coef["c"].fix(-0.25)
    rule = solve(model)
    assert (rule.coef.b >= 0) and rule.coef.c == -0.25
    assert np.array_equal(rule.predict(X), rule.intercept + X @ rule.coef > 0)
    assert rule.solution.objective == pytest.approx(pyo.value(model.objective), abs=1e-7)
    if method in CONVEX:
        same = fit(method, Sign("b", "+"), Fix("c", -0.25)).solution_
        assert rule.solution.objective == pytest.approx(same.objective, rel=1e-6)
    else:
        assert "one convex step" in rule.solution.message


def huber_loss(contrast):
    """The least mean Huber loss over the intercept, the baseline and any slope that is NaN."""
    ones, free = np.column_stack([np.ones(len(X)), X]), np.isnan(contrast)
    rest = Y.to_numpy() - (ARM - 0.5) * (X.to_numpy() @ np.nan_to_num(contrast))
    design = np.column_stack([(ARM - 0.5)[:, None] * ones[:, np.append(True, free)], ones])

    def loss(beta):
        residual = rest - design @ beta
        slope = residual.clip(-0.7, 0.7)
        return np.mean(slope * (residual - slope / 2)), -slope @ design / len(X)

    return minimize(loss, np.zeros(design.shape[1]), jac=True, tol=1e-10).fun


def test_integer_edits_match_enumeration():
    subsets = [np.where(np.isin(range(3), s), np.nan, 0) for s in combinations(range(3), 2)]
    best = min(map(huber_loss, subsets))
    assert fit("huber", AtMost(2)).solution_.objective == pytest.approx(best, rel=1e-7)
    best = min(huber_loss(0.8 * np.array(card)) for card in product(range(-2, 3), repeat=3))
    assert fit("huber", IntegerPoints(2, 0.8)).solution_.objective == pytest.approx(best, rel=1e-7)


def test_integer_edits_on_huber_never_need_the_full_model():
    assert fit("huber", AtMost(1)).solution_.explicit_rows < len(X)


def test_at_most_counts_a_category_once():
    table = X.assign(site=np.array(list("pqr"))[np.arange(len(X)) % 3])
    y = Y + (ARM - 0.5) * table.site.map({"p": -20, "q": 0, "r": 20})
    learner = RobustALearner("pinball", edits=[AtMost(1)])
    coef = learner.fit(table, y, treatment=ARM, propensity=0.5).coef_
    assert [name[:4] for name in coef[coef != 0].index] == ["site", "site"]


def test_at_most_refuses_a_limit_that_binds():
    with pytest.raises(EditError, match="larger limit"):
        fit("pinball", AtMost(2, limit=0.1))


def ball(model):
    model.side_constraints.add(sum(model.coef[name] ** 2 for name in model.features) <= 0.25)


def mean_score(model):
    model.side_constraints.add(sum(model.score[i] for i in model.rows) >= 2 * len(model.rows))


def first_row_fits(model):
    model.above[0].fix(0)
    model.below[0].fix(0)


@pytest.mark.parametrize("method", ["pinball", "huber", "dr"])
def test_functions_reach_the_rule_and_the_scores(method):
    assert fit(method, mean_score).decision_function(X).mean() == pytest.approx(2, abs=1e-6)


def test_a_quadratic_constraint_holds_with_integers_too():
    coef = fit("squared", ball, AtMost(1)).coef_
    assert np.count_nonzero(coef) == 1
    assert coef @ coef == pytest.approx(0.25, abs=1e-5)


def test_an_edit_on_one_row_gets_the_full_model():
    edited, model = fit("pinball", first_row_fits).solution_, build("pinball")
    first_row_fits(model)
    assert edited.explicit_rows == len(X)
    assert edited.objective == pytest.approx(solve(model).solution.objective, rel=1e-7)
    assert edited.objective > unedited("pinball").solution_.objective


def either_or(model):
    for name in model.features:
        model.coef[name].bounds = -9, 9
    model.choice = Disjunction(expr=[[model.coef["a"] == 0], [model.coef["b"] == 0]])


def test_a_disjunction_is_refused_until_it_is_transformed():
    with pytest.raises(EditError, match=r"gdp\.bigm"):
        fit("pinball", either_or)
    model = build("pinball", either_or)
    pyo.TransformationFactory("gdp.bigm").apply_to(model)
    either = [fit("pinball", Fix(name, 0)).solution_.objective for name in "ab"]
    assert solve(model).solution.objective == pytest.approx(min(either), rel=1e-7)


@pytest.mark.parametrize("solver", ["ipopt", "pounce"])
def test_binaries_are_not_sent_to_an_interior_point_solver(solver):
    with pytest.raises(SolverError, match=f"{solver} cannot solve.*MILP"):
        fit("pinball", AtMost(1), solver=solver)


def whole_slope(model):
    model.coef["a"].domain = pyo.Integers


def test_a_miqp_names_scip():
    with pytest.raises(SolverError, match=r"MIQP.*pyscipopt"):
        fit("huber", whole_slope, solver="highs")


@pytest.mark.parametrize("method", ["pinball", "huber", "dr"])
def test_an_infeasible_edit_names_just_the_conflict(method):
    clash = [Sign("a", "+"), Sign("b", "+"), LinearConstraint({"a": 1, "b": 1}, upper=-1)]
    with pytest.raises(InfeasibleError) as caught:
        fit(method, Sign("c", "-"), LinearConstraint({"c": 1}, lower=-5), *clash)
    assert sorted(caught.value.conflict) == [
        "coef[a] >= 0",
        "coef[b] >= 0",
        "side_constraints[2]: coef[a] + coef[b] <= -1.0",
    ]


@pytest.mark.parametrize("method", ["pinball", "huber"])
@pytest.mark.parametrize(
    ("edits", "named"),
    [
        ([Fix("a", 1), Fix("b", 1), AtMost(1)], "at_most.total"),
        ([Fix("a", 0.5), IntegerPoints(step=1)], "scorecard.whole"),
        ([Fix("a", 1), Sign("a", "-")], r"coef\[a\]"),
        ([Fix("a", 1), ball], "side_constraints"),
    ],
)
def test_other_conflicts_are_named(method, edits, named):
    with pytest.raises(InfeasibleError, match=named):
        fit(method, *edits)


def unbounded(model):
    model.penalty.expr -= 100 * model.coef["a"]


def test_an_edit_may_scale_the_penalty_of_an_earlier_one():
    def double(model):
        model.penalty.expr *= 2

    doubled, direct = fit("huber", Shrink("a", 1), double), fit("huber", double, Shrink("a", 2))
    assert doubled.coef_.to_numpy() == pytest.approx(direct.coef_.to_numpy(), abs=1e-4)


def replaces_the_penalty(model):
    model.penalty.expr = model.coef["b"] ** 2


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([Sign("d", "+")], "'d', which is not in the rule"),
        ([lambda model: model.coef["d"].setlb(0)], "coefficients are 'a', 'b', 'c'"),
        ([lambda model: model.coef["a"] <= 1], "returned InequalityExpression"),
        ([Sign("a", "+"), lambda model: model.coef["a"].setlb(-1)], "replaces what an earlier"),
        ([Shrink("a", 1), replaces_the_penalty], "replaces what an earlier"),
        ([AtMost(1), lambda model: model.at_most.total.deactivate()], "set on 'at_most.total'"),
        ([ball, lambda model: model.side_constraints.clear()], "set on 'side_constraints'"),
        ([lambda model: model.tie.deactivate()], "model.tie was replaced"),
        (["a >= 0"], "list of edit records or functions"),
    ],
)
def test_a_bad_edit_is_explained(edits, message):
    with pytest.raises(EditError, match=message):
        fit("pinball", *edits)


def test_an_unbounded_edit_is_explained():
    with pytest.raises(SolverError, match="without limit"):
        fit("pinball", unbounded)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Bounds("a"),
        lambda: Bounds("a", np.nan),
        lambda: Sign("a", ">"),
        lambda: Fix("a", np.inf),
        lambda: LinearConstraint({"a": 0}, upper=1),
        lambda: LinearConstraint([1, 2], upper=1),
        lambda: Shrink("a", -1),
        lambda: AtMost(1.5),
        lambda: IntegerPoints(3, {"a": 0}),
    ],
)
def test_a_bad_record_is_refused_at_once(make):
    with pytest.raises(InputError):
        make()


def test_records_pickle_and_take_numpy_values():
    edits = [Bounds("a", -np.inf, np.int64(1)), LinearConstraint(pd.Series({"a": 2}), 0)]
    assert pickle.loads(pickle.dumps(edits)) == [
        Bounds("a", None, 1),
        LinearConstraint({"a": 2}, 0),
    ]


def test_penalties_add_up():
    halves = fit("huber", Shrink("a", 0.1), Shrink("b", 0.1), Shrink("a", 0.1)).coef_
    whole = fit("huber", Shrink("a", 0.2), Shrink("b", 0.1)).coef_
    assert halves.to_numpy() == pytest.approx(whole.to_numpy(), abs=1e-5)
