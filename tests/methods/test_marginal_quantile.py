from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import differential_evolution

from dritr_models import DritrError, MarginalQuantileITR, RobustALearner, solve
from dritr_models.formulations.edits import Shrink
from dritr_models.studies.designs import study_one

ALGORITHMS = ["bsum", "exact"]
BOTH_GROUPS = pd.DataFrame({"x": [0.0, 1.0]})


def quantile(y, arm, treats, tau, chance=0.5):
    weights = (arm == treats) / np.where(arm == 1, chance, 1 - chance)
    if not weights.any():
        return -np.inf
    return np.quantile(y, tau, weights=weights, method="inverted_cdf")


def toy(ranges, counts):
    """For each group and arm, evenly spaced quantiles of a uniform law."""
    cells = [
        pd.DataFrame({"x": 1.0 * x, "arm": arm, "y": np.linspace(*ends, 2 * counts[x] + 1)[1::2]})
        for (x, arm), ends in zip(product((0, 1), (0, 1)), ranges, strict=True)
    ]
    return pd.concat(cells, ignore_index=True)


def fit_toy(learner, table):
    return learner.fit(table, "y", treatment="arm", propensity=0.5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_first_toy_example_leaves_one_group_undetermined(algorithm):
    table = toy([(1, 2), (0, 1), (3, 4), (4, 5)], (20, 30))
    marginal = fit_toy(MarginalQuantileITR(0.5, algorithm), table)
    assert marginal.predict(BOTH_GROUPS)[1] == 1
    assert marginal.quantile_ == pytest.approx(4 + 1 / 6, abs=0.02)
    for treats in (table.x == 1, table.x >= 0):
        assert quantile(table.y, table.arm, treats, 0.5) == marginal.quantile_
    assert list(fit_toy(RobustALearner("pinball"), table).predict(BOTH_GROUPS)) == [0, 1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_second_toy_example_opposes_the_conditional_rule(algorithm):
    table = toy([(9, 10), (0, 11), (9, 10), (11, 12)], (275, 225))
    marginal = fit_toy(MarginalQuantileITR(0.5, algorithm), table)
    assert list(marginal.predict(BOTH_GROUPS)) == [1, 1]
    assert marginal.quantile_ == pytest.approx(10, abs=0.021)
    assert quantile(table.y, table.arm, table.x == 1, 0.5) == pytest.approx(9.91, abs=0.005)
    assert list(fit_toy(RobustALearner("pinball"), table).predict(BOTH_GROUPS)) == [0, 1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("seed", "tau"), [(0, 0.5), (1, 0.25), (2, 0.8)])
def test_it_reaches_the_best_of_all_cut_points(algorithm, seed, tau):
    trial = study_one(40, confounded=True, seed=seed)
    x, y, arm, chance = trial.X[["x3"]], trial.y, trial.treatment, trial.propensity.clip(0.2, 0.8)
    rules = [side for cut in x.x3 for side in (x.x3 >= cut, x.x3 < cut)]
    best = max(quantile(y - 0.3 * arm, arm, rule.to_numpy(), tau, chance) for rule in rules)
    learner = MarginalQuantileITR(tau, algorithm, cost=0.3)
    learner.fit(x, y, treatment=arm, propensity=chance)
    assert quantile(y - 0.3 * arm, arm, learner.predict(x), tau, chance) == best
    assert learner.quantile_ == best
    assert learner.solution_.status == ("optimal" if algorithm == "exact" else "stationary")


def test_it_is_as_high_as_differential_evolution():
    def lead(trial):
        x, y, arm = np.column_stack([np.ones(200), trial.X]), trial.y, trial.treatment
        peer = differential_evolution(
            lambda b: -quantile(y, arm, x @ b > 0, 0.5), [(-1, 1)] * 4, seed=0
        )
        ours = MarginalQuantileITR().fit(trial.X, y, treatment=arm, propensity=0.5)
        return quantile(y, arm, ours.predict(trial.X), 0.5) + peer.fun

    assert np.mean([lead(study_one(200, seed=seed)) for seed in range(5)]) >= 0


@pytest.mark.parametrize(("tau", "arm"), [(0.1, 1), (0.9, 0)])
def test_tau_is_of_the_outcome_as_recorded(tau, arm):
    """Arm 1 spreads the outcome: it lowers the 0.1-quantile and raises the 0.9-quantile."""
    table = toy([(-1, 1), (-3, 3)] * 2, (50, 50))
    learner = fit_toy(MarginalQuantileITR(tau, higher_is_better=False), table)
    assert list(learner.predict(BOTH_GROUPS)) == [arm, arm]
    assert learner.quantile_ == pytest.approx(-2.4 if arm else 0.8, abs=0.07)
    assert learner.rule_.settings["tau"] == tau


def test_a_flat_quantile_is_named():
    trial = study_one(300, seed=0)
    with pytest.raises(DritrError, match=r"0.5-quantile is flat: \d+% of the outcomes equal 1"):
        MarginalQuantileITR().fit(trial.X, trial.y > 0, treatment=trial.treatment, propensity=0.5)


def test_tied_outcomes_still_give_a_rule_where_the_quantile_moves():
    trial = study_one(400, seed=0)
    y = np.where(trial.treatment == (trial.effect > 0), 3, 1) + (trial.X.x1 > 1)
    learner = MarginalQuantileITR(0.25).fit(trial.X, y, treatment=trial.treatment, propensity=0.5)
    assert learner.quantile_ == 3
    assert np.mean(learner.predict(trial.X) == (trial.effect > 0)) > 0.9


def test_a_users_penalty_is_not_escaped_by_shrinking_the_whole_rule():
    trial = study_one(200, seed=1)
    learner = MarginalQuantileITR(edits=[Shrink("x2", 100)])
    learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
    assert abs(learner.coef_["x2"]) < 0.01 * learner.decision_function(trial.X).std()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_exact_model_gives_a_rule_as_good_as_the_fit(algorithm):
    trial = study_one(24, seed=3)
    X, data = trial.X[["x1", "x2"]], {"treatment": trial.treatment, "propensity": 0.5}
    learner = MarginalQuantileITR(algorithm=algorithm).fit(X, trial.y, **data)
    rule = solve(learner.build_model(X, trial.y, form="exact", **data))
    assert quantile(trial.y, trial.treatment, rule.predict(X), 0.5) >= learner.quantile_


def test_a_budget_turns_the_rule_toward_those_who_gain_most():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(1000, 3)), rng.integers(2, size=1000)
    y = arm * (0.3 + 3 * (X[:, 1] > 0.5)) + rng.normal(size=1000)
    learner = MarginalQuantileITR(budget=0.3).fit(X, y, treatment=arm, propensity=0.5)
    treats = learner.predict(X)
    assert treats.mean() <= 0.3 and np.mean(treats == (X[:, 1] > 0.5)) > 0.85
    assert learner.quantile_ == quantile(y, arm, treats, 0.5)


def test_the_exact_rule_is_the_best_within_its_budget():
    trial = study_one(30, seed=4)
    x, y, arm = trial.X[["x3"]], trial.y, trial.treatment
    rules = [side.to_numpy() for cut in x.x3 for side in (x.x3 >= cut, x.x3 < cut)]
    learner = MarginalQuantileITR(algorithm="exact", budget=0.2)
    learner.fit(x, y, treatment=arm, propensity=0.5)
    assert learner.quantile_ == max(quantile(y, arm, d, 0.5) for d in rules if d.mean() <= 0.2)


def test_a_large_trial_comes_close_to_the_true_rule():
    trial = study_one(30_000, seed=5)
    learner = MarginalQuantileITR().fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
    assert np.mean(learner.predict(trial.X) == (trial.effect > 0)) > 0.93


@pytest.mark.parametrize("parameters", [{"tau": 0}, {"tau": 1.5}, {"algorithm": "joint"}])
def test_bad_parameters_are_named(parameters):
    with pytest.raises(DritrError, match=f"{next(iter(parameters))} must be"):
        fit_toy(MarginalQuantileITR(**parameters), toy([(0, 1)] * 4, (5, 5)))
