"""The default effect and propensity models, on trials whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit

from dritr_models import DRITR, OverlapError
from dritr_models.data.reading import read_trial
from dritr_models.nuisance.learners import DefaultLearner
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.nuisance.rewards import find_rewards

EFFECTS = {
    "linear": lambda X: X[:, 0] - X[:, 1] / 2,
    "wave": lambda X: 1.5 * np.sin(2 * X[:, 0]),
    "product": lambda X: X[:, 0] * X[:, 1],
    "corner": lambda X: 4.0 * ((X[:, 0] > 0) & (X[:, 1] > 0)),
}


def simulate(effect, n, seed=0, logit=lambda X: 0 * X[:, 0]):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    chance = expit(logit(X))
    arm = (rng.random(n) < chance).astype(int)
    return X, X[:, 2] ** 2 + X[:, 0] + arm * effect(X) + rng.normal(size=n), arm, chance


@pytest.mark.parametrize("shape", EFFECTS)
def test_the_default_model_follows_the_effects_shape(shape):
    X, y, arm, _ = simulate(EFFECTS[shape], 1500)
    effect = find_rewards(read_trial(X, y, arm, propensity=0.5), seed=0).outcome_model.effects[1]
    truth = EFFECTS[shape](X)
    assert np.mean((effect.held_out - truth) ** 2) < 0.25 * truth.var()
    assert ("trees" in effect.name) == (shape == "corner")


def test_a_small_trial_is_not_overfitted():
    errors = []
    for seed in range(10):
        X, y, arm, _ = simulate(EFFECTS["linear"], 100, seed)
        fitted = (
            find_rewards(read_trial(X, y, arm, propensity=0.5), seed)
            .outcome_model.effects[1]
            .held_out
        )
        errors.append(np.mean((fitted - EFFECTS["linear"](X)) ** 2))
    assert np.mean(errors) < 0.6 * 1.25


def test_held_out_predictions_do_not_see_their_own_noise():
    rng, correlations = np.random.default_rng(0), []
    for _ in range(20):
        X, noise = rng.normal(size=(200, 5)), rng.normal(size=200)
        learner = DefaultLearner(X, np.arange(200) % 5, seed=0)
        fitted = learner.cross_fit(np.sin(2 * X[:, 0]) + noise, np.ones(200)).held_out
        correlations.append(np.corrcoef(fitted - np.sin(2 * X[:, 0]), noise)[0, 1])
    assert np.mean(correlations) < 0.03


def test_confounding_is_removed():
    X, y, arm, chance = simulate(
        lambda X: 1.0, 4000, logit=lambda X: X[:, 0] + X[:, 2] ** 2 / 2 - 0.5
    )
    nuisance = find_rewards(read_trial(X, y, arm), seed=0)
    assert y[arm == 1].mean() - y[arm == 0].mean() > 2
    assert np.diff(nuisance.scores).mean() == pytest.approx(1, abs=0.12)
    assert np.abs(nuisance.outcome_model.propensity[:, 1] - chance).mean() < 0.04


def test_a_known_propensity_is_used_exactly():
    X, y, arm, chance = simulate(EFFECTS["linear"], 300, logit=lambda X: X[:, 0])
    trial = read_trial(X, y, arm, propensity=chance)
    assert np.array_equal(find_rewards(trial, seed=0).outcome_model.propensity[:, 1], chance)
    assert np.array_equal(find_propensity(trial.take(np.arange(50))).values[:, 1], chance[:50])


def test_arms_fixed_by_two_covariates_together_are_refused():
    X, y, _, _ = simulate(EFFECTS["linear"], 400)
    with pytest.raises(OverlapError, match="No overlap"):
        DRITR().fit(X, y, treatment=X[:, 0] + X[:, 1] - X[:, 3] > 0)
