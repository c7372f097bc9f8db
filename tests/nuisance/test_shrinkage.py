"""The penalised fits beneath the default models, against scikit-learn and known truths."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit
from sklearn.linear_model import lars_path

from dritr_models.data.reading import read_trial
from dritr_models.nuisance.learners import DefaultLearner
from dritr_models.nuisance.logistic import Logistic
from dritr_models.nuisance.propensity import fit_logistic
from dritr_models.nuisance.rewards import find_rewards
from dritr_models.nuisance.shrinkage import lasso_path


@pytest.mark.parametrize("seed", range(5))
def test_the_lasso_path_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 12)) @ rng.normal(size=(12, 12))
    y = X[:, 0] + 3 * rng.normal(size=40)
    expected = lars_path(X, y, method="lasso")[2].T
    assert lasso_path(X.T @ X, y @ X) == pytest.approx(expected, abs=1e-6)


def test_the_lasso_path_ends_at_least_squares_despite_copied_columns():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(30, 6)).astype(float), rng.integers(2, size=30)
    X = np.hstack([X, -X[:, :2], X[:, :1] + X[:, 1:2], np.zeros((30, 1))])
    assert X @ lasso_path(X.T @ X, y @ X)[-1] == pytest.approx(X @ np.linalg.lstsq(X, y)[0])


def test_the_logistic_fit_is_the_optimum_under_its_prior():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(500), rng.normal(size=(500, 3))])
    event, weights = 1.0 * (rng.random(500) < expit(design[:, 1] - 2)), rng.uniform(0.5, 1.5, 500)
    model = Logistic.fit(design, event, weights, np.arange(3), np.ones(3))

    def loss(theta):
        odds = design[:, :2] @ theta
        return weights @ (np.logaddexp(0, odds) - event * odds) + model.prior.ridge @ theta**2 / 2

    assert model.theta == pytest.approx([*optimize.minimize(loss, [0, 0]).x, 0, 0], abs=1e-4)


def sites(seed, pull):
    """Sixty sites, which differ in outcome, and in their arms as far as `pull` says."""
    rng = np.random.default_rng(seed)
    site, age = rng.integers(60, size=700), rng.normal(size=700)
    level = rng.normal(size=60)[site]
    arm = 1 * (rng.random(700) < expit(pull * level))
    X = pd.DataFrame({"age": age, "site": pd.Categorical(site)})
    return X, age + level + rng.normal(size=700), arm


@pytest.mark.parametrize("seed", range(3))
def test_small_sites_cost_a_randomised_trial_no_precision(seed):
    estimated, known = (
        np.diff(find_rewards(read_trial(*sites(seed, 0.0), propensity=chance), 0).scores)[
            :, 0
        ].std()
        for chance in (None, 0.5)
    )
    assert estimated < 1.1 * known


def test_confounding_by_small_sites_is_removed():
    trials = [sites(seed, 1.0) for seed in range(4)]
    assert np.mean([y[arm == 1].mean() - y[arm == 0].mean() for _, y, arm in trials]) > 0.6
    effects = [np.diff(find_rewards(read_trial(*trial), 0).scores)[:, 0].mean() for trial in trials]
    assert abs(np.mean(effects)) < 0.12


def test_one_confounding_flag_is_not_lost_among_idle_sites():
    X, y, _ = sites(0, 0.0)
    rng = np.random.default_rng(1)
    X["flag"] = flag = rng.random(700) < 0.15
    arm = 1 * (rng.random(700) < np.where(flag, 0.85, 0.4))
    chance = find_rewards(read_trial(X, y, arm), 0).outcome_model.propensity[:, 1]
    assert chance[flag].mean() == pytest.approx(arm[flag].mean(), abs=0.05)


def test_awkward_columns_raise_no_warning_and_need_no_filter(monkeypatch):
    x = np.random.default_rng(0).normal(size=(80, 1))
    features, folds, even = np.hstack([x, x, -x]), np.arange(80) % 5, np.ones(80)
    with warnings.catch_warnings(action="error"):
        monkeypatch.delattr(warnings, "catch_warnings")
        separated = fit_logistic(features, 1.0 * (x[:, 0] > 0), even, folds).values
        no_events = fit_logistic(features, 0 * even, even, folds).values
        exact = DefaultLearner(features, folds, 0).cross_fit(x[:, 0], even).held_out
        monkeypatch.undo()
    assert np.mean((separated > 0.5) == (x[:, 0] > 0)) > 0.95
    assert no_events.max() < 1e-4
    assert exact == pytest.approx(x[:, 0], abs=1e-4)
