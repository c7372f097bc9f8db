"""What the three comparators share with every estimator, and residual weighted learning."""

import pickle

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import dritr_models
from dritr_models import MarginalQuantileITR, PenalizedQLearner, ResidualWeightedITR
from dritr_models.formulations.edits import AtMost, Sign
from dritr_models.studies.designs import mixture, study_one

TRIAL = study_one(160, linear_baseline=True, seed=0)
DATA = {"treatment": TRIAL.treatment, "propensity": 0.5}
QUICK = {
    "qlearn": lambda **options: PenalizedQLearner(0.05, **options),
    "rwl": lambda **options: ResidualWeightedITR(0.1, **options),
    "marginal": MarginalQuantileITR,
}
each_method = pytest.mark.parametrize("make", QUICK.values(), ids=QUICK)


def agreement(first, second):
    return np.mean(first.predict(TRIAL.X) == second.predict(TRIAL.X))


@each_method
def test_edits_hold(make):
    learner = make(edits=[Sign("x2", "+"), AtMost(1)]).fit(TRIAL.X, TRIAL.y, **DATA)
    assert learner.coef_["x2"] >= 0 and np.count_nonzero(learner.coef_) <= 1


@each_method
def test_the_built_model_solves_to_the_fit_and_the_fit_pickles(make):
    learner = make(terms=["x1*x2"]).fit(TRIAL.X, TRIAL.y, **DATA)
    rule = dritr_models.solve(learner.build_model(TRIAL.X, TRIAL.y, **DATA))
    assert len(rule.coef) == 4 and rule.settings == learner.rule_.settings
    assert agreement(rule, pickle.loads(pickle.dumps(learner))) > 0.98


@each_method
def test_direction_units_and_the_scale_of_weights_change_nothing(make):
    weights = np.random.default_rng(0).uniform(0.5, 2, 160)
    plain = make().fit(TRIAL.X, TRIAL.y, sample_weight=weights, **DATA)
    other = make(higher_is_better=False)
    other.fit(64 * TRIAL.X, -TRIAL.y, sample_weight=8 * weights, **DATA)
    assert (other.predict(64 * TRIAL.X) == plain.predict(TRIAL.X)).all()


@pytest.mark.parametrize("method", ["qlearn", "rwl"])
def test_a_prohibitive_cost_treats_no_one(method):
    learner = QUICK[method](cost=1000).fit(TRIAL.X, TRIAL.y, clusters=np.arange(160) // 4, **DATA)
    assert not learner.predict(TRIAL.X).any()


@each_method
def test_a_time_limit_still_gives_a_rule_that_meets_the_edits(make):
    learner = make(time_limit=1e-4, edits=[Sign("x2", "+")])
    learner.fit_trial(learner.read(TRIAL.X, TRIAL.y, **DATA))
    assert learner.coef_["x2"] >= 0 and np.isfinite(learner.coef_).all()


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [("qlearn", "alpha", 0.2), ("rwl", "alpha", 0.3), ("marginal", "tau", 0.25)],
)
def test_the_command_line_saves_the_rule(dritr, method, name, value):
    TRIAL.X.assign(y=TRIAL.y, arm=TRIAL.treatment).to_csv("trial.csv", index=False)
    data = ["--outcome", "y", "--treatment", "arm", "--covariates", "x1,x2,x3", "--propensity", 0.5]
    dritr("fit", "trial.csv", *data, "--method", method, f"--{name}", value, "--out", "rule.json")
    rule = dritr_models.load_rule("rule.json")
    assert rule.settings[name] == value
    learner = QUICK[method]().set_params(**{name: value}).fit(TRIAL.X, TRIAL.y, **DATA)
    assert agreement(rule, learner) == 1


def test_residual_weighting_learns_from_fifty_rows_with_ten_covariates():
    patients, values = mixture(5000, seed=99), []
    for seed in range(12):
        trial = mixture(50, seed=seed)
        learner = ResidualWeightedITR()
        learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
        values.append(patients.value(learner.decision_function(patients.X)))
    assert np.mean(values) > 0.55 * patients.value(patients.effect)


def test_residual_weighting_survives_a_useless_effect_model_and_confounding():
    trial = study_one(2000, confounded=True, seed=1)
    learner = ResidualWeightedITR(0.03, DummyRegressor())
    learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=trial.propensity)
    assert np.mean(learner.predict(trial.X) == (trial.effect > 0)) > 0.9


def test_residual_weighting_gives_everyone_the_better_arm_if_the_effect_is_constant():
    rng = np.random.default_rng(1)
    x, arm = rng.normal(size=(300, 5)), rng.integers(0, 2, 300)
    y, rows = 0.4 * arm + rng.normal(size=300), {"treatment": arm, "propensity": 0.5}
    for cost, better in ((0, 1), (1, 0)):
        learner = ResidualWeightedITR(cost=cost).fit(x, y, **rows)
        assert learner.effect_model_ == "constant" and not learner.coef_.any()
        assert (learner.predict(x) == better).all()
    assert 0.25 < ResidualWeightedITR(budget=0.3).fit(x, y, **rows).predict(x).mean() <= 0.3
