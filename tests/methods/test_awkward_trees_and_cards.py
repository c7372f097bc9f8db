"""Huge rewards, arms that nobody gets, missing cells and dates."""

import numpy as np
import pandas as pd
import pytest

from dritr_models import DRITR, AtMost, IntegerPoints, PolicyTree

RNG = np.random.default_rng(0)
N = 200
X = pd.DataFrame({"age": RNG.integers(30, 85, N), "bmi": RNG.normal(27, 4, N).round()})
EFFECT = 0.1 * RNG.normal(size=N) + np.where(X.age < 50, 0.1, -0.1)


@pytest.mark.parametrize("options", [{}, {"budget": 0.3}, {"c": 1.3}])
@pytest.mark.parametrize("arms", [2, 3])
def test_the_size_of_a_contraindication_does_not_matter(options, arms):
    def value(size):
        rewards = np.c_[0 * EFFECT, EFFECT, EFFECT - 1][:, :arms]
        rewards[X.age > 80, -1] = -size
        tree = PolicyTree(2, 5, time_limit=5, **options).fit(X, rewards=rewards)
        assert tree.solution_.status == "optimal"
        return rewards[np.arange(N), tree.predict(X)].mean()

    assert [value(1e8), value(1e12)] == pytest.approx([value(100)] * 2)


def test_a_card_that_gives_everyone_one_arm_says_so():
    rewards = np.c_[0 * EFFECT, EFFECT + 5, EFFECT + 1]
    card = DRITR(alpha=0.01, edits=[AtMost(1), IntegerPoints(5)]).fit(X, rewards=rewards)
    assert str(card.rule_) == "Give everyone 1."


def test_arms_that_nobody_gets_leave_a_card_readable():
    slope = (X.age - 55) / 10
    rewards = np.c_[0 * slope - 900, slope, -slope, 0 * slope - 500]
    card = DRITR(alpha=0.01, edits=[AtMost(1), IntegerPoints(5)]).fit(X, rewards=rewards)
    assert set(card.predict(X)) == {1, 2}
    assert "Never recommended: 3." in str(card.rule_)
    assert card.rule_.linear.card(card.rule_.arms).iloc[-1, 2:4].abs().max() < 200
