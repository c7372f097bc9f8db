"""Edits read the data and the residuals in the user's units, and tuning sees them."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import sklearn
from sklearn.model_selection import cross_validate
from small_trials import draw, make

from dritr_models import (
    DRITR,
    Instance,
    PolicyTree,
    RobustALearner,
    Shrink,
    describe,
    export,
    solve,
)

X, Y, ARM = draw(90)
X, Y = X.assign(age=X.age.round()), 150 * Y
X.index = Y.index = ARM.index = [f"p{j}" for j in range(90)]
DESIGN = {"treatment": ARM, "propensity": 0.5}


@pytest.mark.parametrize(
    ("method", "form"), [("huber", None), ("dr", "majorant"), ("dr", "joint"), ("dr", "exact")]
)
def test_the_data_are_on_the_model_exactly(method, form):
    y, weights = Y.mask(Y.index == "p3"), np.linspace(1, 2, 90)
    learner = make(method, **({"c": 1, "alpha": 0.1} if method == "dr" else {}))
    model = learner.build_model(X, y, sample_weight=weights, form=form, **DESIGN)
    kept = X.drop("p3")
    assert isinstance(model.x, pyo.Param) and len(model.outcome) == len(kept)
    assert [model.label[i] for i in model.rows] == list(kept.index)
    assert [model.x[i, "age"] for i in model.rows] == list(kept.age)
    assert [model.x[i, "site[south]"] for i in model.rows] == list(kept.site == "south")
    assert [model.outcome[i] for i in model.rows] == list(y.dropna())
    assert [model.arm[i] for i in model.rows] == list(ARM.drop("p3"))
    assert model.weight[89] / model.weight[0] == pytest.approx(2)
    assert hasattr(model, "reward") == (method == "dr")
    assert "p17" not in describe(model)


def test_three_arms_have_rewards_statements_and_files(tmp_path):
    rewards = pd.DataFrame({"none": 0.0, "low": X.dose, "high": (X.age - 50) / 9})
    learner = DRITR(alpha=0.1, edits=[Shrink("age", 1, arm="low")])
    model = learner.build_model(X, rewards=rewards)
    assert [model.reward[5, arm] for arm in model.arms] == rewards.iloc[5].tolist()
    assert "'none', 'low', 'high'" in describe(model) and "(0, '" not in describe(model)
    labels = export(model, tmp_path / "model.mps").set_index("name")
    assert labels.loc['coef["low", "age"]', ["coefficient", "arm"]].tolist() == ["age", "low"]
    assert labels.loc['intercept["high"]', ["coefficient", "arm"]].tolist() == ["intercept", "high"]
    export(model, tmp_path / "model.json")
    instance, fitted = Instance.load(tmp_path / "model.json"), learner.fit(X, rewards=rewards)
    assert instance.solve().coef.to_numpy() == pytest.approx(fitted.coef_.to_numpy(), abs=1e-3)
    assert instance.reference_shortfall() < 1e-5


@pytest.mark.parametrize("algorithm", ["joint", "exact"])
def test_every_form_has_an_instance_for_three_arms(algorithm, tmp_path):
    rewards = pd.DataFrame({"none": 0.0, "low": X.dose, "high": Y / 200})[:14]
    learner = DRITR(c=1, alpha=0.1, algorithm=algorithm)
    export(learner.build_model(X[["dose"]][:14], rewards=rewards), tmp_path / "model.json")
    instance = Instance.load(tmp_path / "model.json")
    fitted = learner.fit(X[["dose"]][:14], rewards=rewards).solution_
    assert instance.reference.objective == pytest.approx(fitted.objective, abs=1e-5)
    assert abs(instance.reference_shortfall()) < 1e-4
    assert "(0, '" not in describe(instance.build_model())


def test_a_trees_model_is_solved_and_stated_like_any_other():
    tree, rewards = PolicyTree(depth=1, min_leaf=2), pd.DataFrame({"no": 0.0, "yes": Y})[:16]
    model = tree.build_model(X[:16], rewards=rewards)
    fitted = tree.fit(X[:16], rewards=rewards).solution_
    assert solve(model).solution.objective == pytest.approx(fitted.objective)
    assert "The rule aims for" in describe(model)


def test_a_label_finds_its_patient_in_every_fold():
    def never_treat(model):
        for i in model.rows:
            if model.label[i] == "p70":
                model.side_constraints.add(model.score[i] == -500)

    with sklearn.config_context(enable_metadata_routing=True):
        folds = cross_validate(
            make("huber", edits=[never_treat]),
            *(X, Y),
            params={"treatment": ARM},
            cv=3,
            return_estimator=True,
        )
    scores = [fit.decision_function(X.loc[["p70"]])[0] for fit in folds["estimator"]]
    assert np.isclose(scores, -500).tolist() == [True, True, False]


def test_an_edit_may_use_a_name_of_the_data_for_its_own_variable():
    def own(model):
        model.x = pyo.Var(bounds=(0, 1))
        model.side_constraints.add(model.coef["age"] == model.x)

    fitted = make("huber", edits=[own]).fit(X, Y, **DESIGN)
    assert fitted.coef_.age == pytest.approx(1) and fitted.solution_.explicit_rows < len(X)


def restated(model):
    model.loss.expr = sum(0.5 * (model.above[i] + model.below[i]) for i in model.rows) / len(X)


def test_a_loss_restated_from_its_parts_is_the_same_loss():
    plain, edited = (
        RobustALearner("pinball", baseline="linear", edits=[*more, Shrink("age", 0.01)]).fit(
            X, Y, **DESIGN
        )
        for more in ([], [restated])
    )
    assert edited.coef_.age == pytest.approx(plain.coef_.age, rel=1e-4)
    assert edited.solution_.objective == pytest.approx(plain.solution_.objective)
    assert "edited" in edited.rule_.aim and "edited" not in plain.rule_.aim


@pytest.mark.parametrize("baseline", ["linear", "flexible"])
def test_residuals_are_in_the_outcomes_units(baseline, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    arm = np.arange(400) % 2
    y = 1000 * (arm * x[:, 0] + np.exp(2 * x[:, 1]) * np.random.default_rng(1).normal(size=400))
    model = RobustALearner("huber", baseline=baseline).build_model(
        x, y, treatment=arm, propensity=0.5
    )
    rule = solve(model)
    assert rule.settings.get("scaled_rows", False) == (baseline == "flexible")
    residual = np.array([model.residual[i]() for i in model.rows])
    parts = [model.above[i]() - model.below[i]() + model.core[i]() for i in model.rows]
    assert parts == pytest.approx(residual, abs=1e-3)
    fit = y - residual - (arm - 0.5) * rule.decision_function(x)
    ones = np.column_stack([np.ones(400), x])
    if not rule.settings.get("curved_baseline"):
        assert ones @ np.linalg.lstsq(ones, fit)[0] == pytest.approx(fit, abs=1e-2)
    model.above[int(residual.argmax())].setub(100)
    Instance.from_model(model).save(tmp_path / "model.json")
    again = Instance.load(tmp_path / "model.json").solve().solution
    assert again.objective == pytest.approx(solve(model).solution.objective, rel=1e-6)


def test_hubers_delta_is_tuned_under_an_edited_loss():
    def pulled(model):
        model.loss.expr += 100 * model.coef["age"] ** 2

    by_loss, by_penalty, free = (
        make("huber", edits=edits).fit(X, Y, **DESIGN)
        for edits in ([pulled], [Shrink("age", 100)], [])
    )
    assert by_loss.delta_ == pytest.approx(by_penalty.delta_, rel=1e-3)
    assert by_loss.delta_ > 1.2 * free.delta_


def test_a_statement_names_the_event_and_an_edited_loss(dritr):
    X.assign(status=np.where(Y > 0, "died", "alive"), arm=ARM).to_csv("trial.csv", index=False)
    options = "--outcome status --event died --lower-is-better --treatment arm --method squared"
    text = dritr("export", "trial.csv", *options.split(), "--covariates", "age,dose").stdout
    assert "The event is status = died. Fewer events are better." in text
    model = make("pinball").build_model(X, Y, **DESIGN)
    assert "edited" not in solve(model).aim
    restated(model)
    assert "edited loss" in solve(model).aim and "edited loss" in " ".join(describe(model).split())
