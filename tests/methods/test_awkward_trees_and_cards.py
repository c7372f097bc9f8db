"""Huge rewards, arms that nobody gets, missing cells and dates."""

import numpy as np
import pandas as pd
import pytest

from dritr_models import (
    DRITR,
    AtMost,
    FixArm,
    InfeasibleError,
    IntegerPoints,
    PolicyTree,
    RequireSplit,
    load_rule,
)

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


HOLED = X.assign(age=X.age.where(np.arange(N) % 7 > 0))
DATED = X.assign(seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N) * 3, "D"))
FILLING = pytest.mark.filterwarnings("ignore:Missing covariates")


@FILLING
def test_a_tree_says_where_missing_values_go(tmp_path):
    edge = int(HOLED.age.mean())
    is_low = ~(HOLED.age > edge)
    rule = PolicyTree(1, 1).fit(HOLED, effect=np.where(is_low, 1.0, -1.0)).rule_
    assert rule.leaves.condition.tolist() == [f"age <= {edge} or missing", f"age > {edge}"]
    rule.save(tmp_path / "rule.json")
    assert (load_rule(tmp_path / "rule.json").predict(HOLED) == is_low).all()
    assert rule.predict(X[:1].assign(age=edge + 0.01)) == 0


@FILLING
def test_a_fixed_range_leaves_out_missing_values():
    tree = PolicyTree(2, 1, edits=[FixArm(0, {"age": (50, int(HOLED.age.mean()))})])
    assert tree.fit(HOLED, effect=np.ones(N)).predict(HOLED[HOLED.age.isna()]).all()
    tree = PolicyTree(3, 1, edits=[FixArm(0, {"age": (50, None)})]).fit(HOLED, effect=np.ones(N))
    assert (tree.predict(HOLED) == ~(HOLED.age >= 50)).all()


@FILLING
def test_a_card_says_how_to_count_dates_and_missing_cells():
    effect = (X.age - 55) / 10 + (np.arange(N) - 100) / 50
    card = DRITR(alpha=0.01, edits=[IntegerPoints(5)])
    text = str(card.fit(DATED.assign(age=HOLED.age), effect=effect).rule_)
    assert "Count seen in days since 1970-01-01." in text
    assert f"If age is missing, use {HOLED.age.mean():.7g}." in text


def test_edits_take_dates_and_booleans():
    def fitted(table, edit):
        return PolicyTree(1, 1, edits=[edit]).fit(table, effect=np.ones(N))

    assert "seen <= 2021-01-01" in str(fitted(DATED, RequireSplit("seen", "2021-01-01")).rule_)
    late = fitted(DATED, FixArm(0, {"seen": (pd.Timestamp("2021-01-01"), None)}))
    assert (late.predict(DATED) == (DATED.seen < "2021-01-01")).all()
    flagged = X.assign(old=X.age > 65)
    assert (fitted(flagged, FixArm(0, {"old": [True]})).predict(flagged) == ~flagged.old).all()


def test_two_questions_at_one_node_are_named():
    with pytest.raises(InfeasibleError, match=r"name='age'.* and .*name='bmi'"):
        PolicyTree(2, 5, edits=[RequireSplit("age"), RequireSplit("bmi")]).fit(X, effect=EFFECT)


@pytest.mark.filterwarnings("ignore:This is the best tree found")
def test_a_question_required_lower_down_is_met_in_little_time():
    tree = PolicyTree(2, 5, time_limit=1, edits=[RequireSplit("bmi", at=25, node=2)])
    assert tree.fit(X, effect=EFFECT).rule_.tree.root.yes.condition(True) == "bmi <= 25"
