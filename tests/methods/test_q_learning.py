import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

from dritr_models import DritrError, PenalizedQLearner
from dritr_models.formulations.edits import Fix
from dritr_models.studies.designs import mixture


def fit(trial, **parameters):
    learner = PenalizedQLearner(**parameters)
    return learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)


def lasso_effect(X, y, treated, weights, alpha):
    """The fitted effect by scikit-learn. Centring within arms frees both intercepts."""
    mean = np.average(X, 0, weights)
    x = (X - mean) / np.sqrt(np.average((X - mean) ** 2, 0, weights))
    share = np.average(treated, 0, weights)
    spread = np.sqrt(share * (1 - share))
    table = np.column_stack([x * (treated - share)[:, None] / spread, x, y])
    means = np.array([np.average(table, 0, weights * (treated == arm)) for arm in (0, 1)])
    within = table - means[treated]
    model = Lasso(alpha, fit_intercept=False, tol=1e-13, max_iter=100_000)
    coef = model.fit(within[:, :-1], within[:, -1], weights).coef_
    slopes = coef[: X.shape[1]] / spread
    return x @ slopes + (means[1] - means[0]) @ np.append(-coef, 1), slopes != 0


@pytest.mark.parametrize(
    ("n", "alpha", "options"),
    [
        (300, 0.02, {}),
        (300, 0.15, {}),
        (300, 50.0, {}),
        (18, 0.1, {}),
        (80, 0.15, {"condense": False}),
    ],
)
def test_it_is_scikit_learns_lasso_with_exact_zeros(n, alpha, options):
    trial, weights = mixture(n, seed=n), np.random.default_rng(0).uniform(0.2, 3, n)
    X = trial.X * np.geomspace(0.01, 1000, 10) + 5
    learner = PenalizedQLearner(alpha, **options)
    learner.fit(X, trial.y, treatment=trial.treatment, propensity=0.5, sample_weight=weights)
    effect, used = lasso_effect(X.to_numpy(), trial.y, trial.treatment, weights, alpha)
    assert learner.decision_function(X) == pytest.approx(effect, abs=1e-4)
    assert ((learner.coef_ != 0) == used).all()


def test_no_penalty_gives_the_difference_of_the_arms_regressions():
    trial = mixture(200, seed=1)
    x, arm = np.column_stack([np.ones(200), trial.X]), trial.treatment
    first, second = (np.linalg.lstsq(x[arm == a], trial.y[arm == a])[0] for a in (0, 1))
    learner = fit(trial, alpha=0)
    assert [learner.intercept_, *learner.coef_] == pytest.approx(second - first, abs=1e-5)
    with pytest.raises(DritrError, match="22 coefficients"):
        PenalizedQLearner(0).fit(x[:20, 1:], trial.y[:20], treatment=arm[:20], propensity=0.5)


def test_cross_validation_finds_the_effect_in_any_units():
    trial = mixture(600, seed=2)
    learner = fit(trial)
    assert set(learner.coef_.abs().nlargest(2).index) == {"x1", "x2"}
    assert learner.alpha_ == learner.alpha_risks_.idxmin()
    rescaled = PenalizedQLearner().fit(
        trial.X, 1e4 * trial.y - 7, treatment=trial.treatment, propensity=0.5
    )
    assert rescaled.alpha_ == pytest.approx(1e4 * learner.alpha_)
    assert rescaled.coef_.to_numpy() == pytest.approx(1e4 * learner.coef_.to_numpy(), rel=1e-4)


def test_edits_reach_the_folds():
    trial = mixture(200, seed=3)
    free = fit(trial).alpha_risks_.iloc[::3]
    idle = fit(trial, edits=[lambda model: model.coef["x1"].setub(100)]).alpha_risks_
    assert idle.to_numpy() == pytest.approx(free.to_numpy(), rel=2e-3)
    assert fit(trial, edits=[Fix("x1", 0)]).alpha_risks_.min() > 1.3 * free.min()


def test_cost_comes_off_the_intercept():
    trial = mixture(200, seed=4)
    free, priced = fit(trial), fit(trial, cost=0.7)
    assert priced.intercept_ == pytest.approx(free.intercept_ - 0.7, abs=1e-5)


def test_no_effect_is_invented_for_a_category_seen_in_one_arm():
    trial = mixture(200, seed=5)
    rare = (trial.treatment == 1) & (np.arange(200) < 12)
    X = pd.DataFrame({"x1": trial.X.x1, "rare": 1.0 * rare})
    with pytest.warns(UserWarning, match="left at 0: rare"):
        learner = PenalizedQLearner(0.01)
        learner.fit(X, trial.y + 9 * rare, treatment=trial.treatment, propensity=0.5)
    assert learner.coef_["rare"] == 0


@pytest.mark.parametrize("known", [True, False])
def test_confounding_need_not_be_linear(known):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(3000, 3))
    chance = 0.15 + 0.7 * X[:, 0] ** 2 / (1 + X[:, 0] ** 2)
    arm, effect = 1 * (rng.random(3000) < chance), 0.6 * X[:, 2] - 0.2
    y = 4 * np.abs(X[:, 0]) + arm * effect + rng.normal(size=3000)
    learner = PenalizedQLearner().fit(X, y, treatment=arm, propensity=chance if known else None)
    assert np.mean(learner.predict(X) == (effect > 0)) > 0.88
