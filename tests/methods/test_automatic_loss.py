"""`loss="auto"` follows the mean under a rare harm, and keeps Huber's gain under shared tails."""

import numpy as np
import pytest

from dritr_models import RobustALearner

NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "t2": lambda rng, n: rng.standard_t(2, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
}


def fit(seed, n, noise, rate=0.0, size=0.0, share=0.5):
    rng = np.random.default_rng([seed, n])
    x, arm = rng.normal(size=(n, 2)), 1 * (rng.random(n) < share)
    y = x[:, 0] + arm * (0.5 + size * (rng.random(n) < rate)) + NOISES[noise](rng, n)
    return RobustALearner(arms=(0, 1)).fit(x, y, treatment=arm, propensity=share)


def test_the_default_follows_the_mean_over_many_kinds_of_rare_harm():
    rng, losses = np.random.default_rng(0), []
    for seed in range(120):
        n, noise = rng.choice([60, 100, 200, 400]), rng.choice(["t3", "t3", "lognormal"])
        rate, size = rng.uniform(0.03, 0.1), rng.choice([-100, -30, -15, 20])
        losses.append(fit(seed, n, noise, rate, size, rng.choice([0.3, 0.5, 0.7])).loss_)
    assert losses.count("huber") <= 0.05 * len(losses)


@pytest.mark.parametrize(
    ("n", "rate", "size"), [(300, 0.05, -15), (1000, 0.05, -15), (800, 0.02, 40)]
)
def test_very_heavy_tails_do_not_hide_a_rare_harm(n, rate, size):
    assert [fit(seed, n, "t2", rate, size).loss_ for seed in range(60)].count("huber") <= 3


@pytest.mark.parametrize(("noise", "n"), [("t3", 1000), ("lognormal", 800), ("cauchy", 300)])
def test_tails_that_both_arms_share_keep_hubers_gain(noise, n):
    assert [fit(seed, n, noise).loss_ for seed in range(15)].count("huber") >= 12


def test_one_patient_badly_harmed_is_counted_and_named():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(100, 1)), np.arange(100) % 2
    y = 0.5 * arm - 100 * (np.arange(100) == 7) + rng.normal(size=100)
    learner = RobustALearner().fit(x, y, treatment=arm, propensity=0.5)
    assert learner.loss_ == "squared"
    assert "position 7" in learner.notes_[0]
