"""The tree is the best of its size: against enumeration, and against the full model."""

import math
import os

import numpy as np
import pandas as pd
import pytest
from tree_oracle import all_decisions, risks, small_case

from dritr_models import (
    FixArm,
    ForbidSplit,
    Groups,
    InfeasibleError,
    MaxLeaves,
    PolicyTree,
    RateGap,
    RequireSplit,
)
from dritr_models.algorithms.trees import search

CASES = int(os.environ.get("DRITR_TREE_CASES", 16))
"""Set it to several hundred after a change to the search."""


@pytest.fixture(autouse=True)
def either_method_for_depth_two(request, monkeypatch):
    """Small tables have few cuts, so the bisection would otherwise go untried."""
    if getattr(request.node, "callspec", None) and request.node.callspec.params.get("seed", 0) % 2:
        monkeypatch.setattr(search, "_FEW_CUTS", 0)


def check(tree, X, rewards, weights, allowed):
    if not len(allowed):
        with pytest.raises(InfeasibleError):
            tree.fit(X, rewards=rewards, sample_weight=weights)
        return
    tree.fit(X, rewards=rewards, sample_weight=weights)
    arms = tree.predict(X)
    assert (allowed == arms).all(axis=1).any()
    own = risks(arms[None], rewards, weights, tree.c_, tree.k_)[0]
    rivals = allowed[risks(allowed, rewards, weights) <= own + 1e-6]  # no risk is below its mean
    assert own == pytest.approx(risks(rivals, rewards, weights, tree.c_, tree.k_).min(), abs=1e-6)
    assert tree.solution_.objective == pytest.approx(own, abs=1e-6)
    assert tree.solution_.status == "optimal"


def settings_of(seed, deepest=3):
    rng = np.random.default_rng([seed, 1])
    size = {"depth": int(rng.integers(1, deepest + 1)), "min_leaf": int(rng.choice([1, 1, 2, 3]))}
    return size | {"c": rng.choice([1, 1, 1.1, 1.5, 3]), "k": rng.choice([1.5, 2, math.inf])}


@pytest.mark.parametrize("seed", range(CASES))
def test_equals_enumeration_with_a_radius_and_a_budget(seed):
    settings, budget = settings_of(seed), [None, 0.3, 0.55][seed % 3]
    X, rewards, weights = small_case(seed, rows=10 if settings["depth"] == 3 else None)
    allowed = all_decisions(X, rewards.shape[1], settings["depth"], settings["min_leaf"])
    allowed = allowed[(allowed > 0) @ weights / weights.sum() <= (budget or 1) + 1e-12]
    check(PolicyTree(**settings, budget=budget), X, rewards, weights, allowed)


@pytest.mark.parametrize("seed", range(CASES // 4))
def test_equals_enumeration_with_budgets_by_arm_and_a_rate_gap(seed):
    settings, (X, rewards, weights) = settings_of(seed, deepest=2), small_case(seed, arms=3)
    allowed = all_decisions(X, 3, settings["depth"], settings["min_leaf"])
    budget, X["ward"] = {0: 0.8 if seed % 3 else 1, 1: 0.3, 2: 0.5}, np.arange(len(X)) % 2
    for arm, limit in budget.items():
        rates = [np.average(allowed == arm, 1, weights * (X["ward"] == g).values) for g in (0, 1)]
        fits = np.average(allowed == arm, 1, weights) <= limit + 1e-12
        allowed = allowed[fits & (abs(rates[0] - rates[1]) <= 0.21)] if len(allowed) else allowed
    tree = PolicyTree(**settings, budget=budget, edits=[RateGap("ward", 0.21, blind=True)])
    check(tree, X, rewards, weights, allowed)


@pytest.mark.parametrize("seed", range(CASES // 2))
def test_equals_enumeration_with_edits(seed):
    settings, (X, rewards, weights) = settings_of(seed), small_case(seed, rows=10)
    forbid, require, limit, fix, cap = np.random.default_rng([seed, 2]).random(5) < 0.5
    edits = [ForbidSplit("grade"), RequireSplit("site"), MaxLeaves(3 + seed % 3)]
    edits += [FixArm(1, {"grade": (3, None)})]
    edits = [edit for edit, on in zip(edits, (forbid, require, limit, fix), strict=True) if on]
    allowed = all_decisions(
        X.drop(columns="grade") if forbid else X,
        rewards.shape[1],
        settings["depth"],
        settings["min_leaf"],
        leaves=3 + seed % 3 if limit else math.inf,
        first="site" if require else None,
    )
    allowed = allowed[(allowed[:, X["grade"] >= 3] == 1).all(axis=1)] if fix else allowed
    allowed = allowed[(allowed > 0) @ weights / weights.sum() <= (0.55 if cap else 2)]
    tree = PolicyTree(**settings, budget=0.55 if cap else None, edits=edits)
    check(tree, X, rewards, weights, allowed)
    if seed % 5 == 0 and settings["depth"] < 3:  # the same records, written into the full model
        check(tree.set_params(condense=False, k=math.inf), X, rewards, weights, allowed)


@pytest.mark.parametrize("seed", range(CASES // 8))
def test_the_full_model_alone_equals_enumeration(seed):
    settings, (X, rewards, weights) = settings_of(seed, deepest=2), small_case(seed, rows=10)
    allowed = all_decisions(X, rewards.shape[1], settings["depth"], settings["min_leaf"])
    allowed = allowed[(allowed > 0) @ weights / weights.sum() <= 0.55]
    check(PolicyTree(**settings, budget=0.55, condense=False), X, rewards, weights, allowed)


@pytest.mark.parametrize("seed", range(CASES // 8))
def test_serves_the_worst_group(seed):
    (X, rewards, weights), risk = small_case(seed), ["value", "regret"][seed // 2 % 2]
    allowed, X["ward"] = all_decisions(X, rewards.shape[1], 2), np.arange(len(X)) % 3
    centre = np.sort(rewards, axis=1)[:, -1 if risk == "regret" else -2 :].mean(axis=1)
    losses = centre - rewards[np.arange(len(X)), allowed]
    worst = np.max([np.average(losses, 1, weights * (X["ward"] == g).values) for g in range(3)], 0)
    tree = PolicyTree(2, 1, ambiguity=[Groups("ward")], risk=risk, condense=seed != 1)
    tree.fit(X, rewards=rewards, sample_weight=weights)
    own = worst[(allowed == tree.predict(X.drop(columns="ward"))).all(axis=1)]
    assert own == pytest.approx([worst.min()], abs=1e-5)
    assert tree.solution_.objective == pytest.approx(worst.min(), abs=1e-5)
    assert tree.solution_.status == "optimal"


def best_sum(X, rewards, depth, min_leaf):
    """The largest total reward of a tree on numbers, by trying every threshold."""
    best = rewards.sum(axis=0).max() if len(X) >= min_leaf else -math.inf
    for column in X.T if depth else ():
        yes = column <= np.unique(column)[:-1, None]
        yes = yes[(yes.sum(axis=1) >= min_leaf) & ((~yes).sum(axis=1) >= min_leaf)]
        if depth == 1:
            sums = (yes @ rewards).max(axis=1) + (~yes @ rewards).max(axis=1)
        else:
            sums = [
                sum(best_sum(X[s], rewards[s], depth - 1, min_leaf) for s in (y, ~y)) for y in yes
            ]
        best = max([best, *sums])
    return best


@pytest.mark.parametrize("seed", range(CASES // 4))
def test_bounds_rule_out_no_better_tree_among_many_thresholds(seed):
    rng, depth = np.random.default_rng(seed), 3 if seed % 5 < 2 else 2
    rows, min_leaf = (40, rng.choice([1, 4])) if depth == 3 else (150, rng.choice([1, 8, 30]))
    X = rng.normal(size=(rows, 2)).round(1 if depth == 3 else 2)
    rewards = (
        rng.normal(size=(rows, rng.integers(2, 6))) * rng.choice([0.1, 2]) + X[:, :1] * X[:, 1:]
    )
    rewards[:, 0] = 0
    tree = PolicyTree(depth, min_leaf).fit(X, rewards=rewards)
    reached = rewards[np.arange(rows), tree.predict(X)].sum()
    assert reached == pytest.approx(best_sum(X, rewards, depth, min_leaf))
    assert tree.rule_.leaves["share"].min() * rows >= min_leaf - 1e-6


def test_any_subset_of_many_levels_can_be_asked():
    rng = np.random.default_rng(0)
    site = rng.integers(0, 9, 400)
    X = pd.DataFrame({"site": np.array(list("abcdefghi"))[site], "x": rng.normal(size=400)})
    effect = np.where(np.isin(site, [1, 4, 5, 8]) == (X["x"] > 0), 1.0, -1.0)
    tree = PolicyTree(2, 1, edits=[RequireSplit("site")]).fit(X, effect=effect)
    assert (tree.predict(X) == (effect > 0)).all()


def test_a_search_that_is_cut_short_says_so_and_bounds_the_optimum():
    rng = np.random.default_rng(0)
    X, rewards = rng.normal(size=(3000, 10)), rng.normal(size=(3000, 2))
    shallow = PolicyTree(2, 1).fit(X, rewards=rewards).solution_
    deep = PolicyTree(5, 1, time_limit=0.5).fit(X, rewards=rewards)
    assert deep.solution_.status == "time_limit"
    assert deep.solution_.bound < deep.solution_.objective < shallow.objective
    assert "not proven" in deep.notes_[-1]
