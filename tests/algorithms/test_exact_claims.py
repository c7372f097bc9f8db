"""The exact model's optimum and bound hold for every linear rule, checked by enumeration."""

import math
from fractions import Fraction
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd
import pytest

from dritr_models import (
    DRITR,
    AtMost,
    Bounds,
    Fix,
    Instance,
    IntegerPoints,
    MarginalQuantileITR,
    ResidualWeightedITR,
    Shrink,
    Sign,
    solve,
)

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(8, 4, n),
    "outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 1e7),
    "flag": lambda rng, n: rng.integers(0, 2, n),
    "grade": lambda rng, n: rng.integers(0, 4, n),
}


def draw(kinds, seed, n=16):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({name: COLUMNS[kind](rng, n) for name, kind in zip("ab", kinds, strict=False)})
    return X, (X.rank(pct=True) - 0.4).sum(axis=1).to_numpy() + 0.4 * rng.normal(size=n)


def every_slope(X):
    """In exact arithmetic, slopes for each order in which a rule can put the rows."""
    points = [tuple(map(Fraction, row)) for row in X.to_numpy(float).tolist()]
    turns = {(q[0] - p[0]) / (p[1] - q[1]) for p, q in combinations(points, 2) if p[1] != q[1]}
    turns = sorted(turns | {0})
    between = [(low + high) / 2 for low, high in pairwise(turns)]
    ratios = [turns[0] - 1, 0, *between, turns[-1] + 1]
    return [(0, 1), (0, -1), *((sign, sign * ratio) for ratio in ratios for sign in (1, -1))]


def every_decision(X, slopes):
    points = np.vectorize(Fraction)(X.to_numpy(float))
    found = {(True,) * len(X)}
    for slope in slopes:
        ranks = np.unique(points @ np.array(slope, dtype=object), return_inverse=True)[1]
        found |= {tuple(ranks > threshold) for threshold in ranks}
    return np.array(list(found))


def risk(decisions, effect, c=1):
    losses = np.where(decisions, -effect, effect) / np.abs(effect).mean()
    shares = np.diff(np.minimum(c * np.arange(len(effect) + 1) / len(effect), 1))
    return -np.sort(-losses, axis=-1) @ shares


def exact(*edits, c=1):
    return DRITR(c, math.inf, 0.1, algorithm="exact", edits=list(edits))


def assert_optimal(rule, X, effect, slopes, c=1):
    best, solution = risk(every_decision(X, slopes), effect, c).min(), rule.solution
    reached = risk(rule.decision_function(X) > 0, effect, c)
    assert solution.status == "optimal" and not solution.message
    assert [reached, solution.objective, solution.bound] == pytest.approx([best] * 3, abs=3e-6)


@pytest.mark.parametrize("c", [1, 1.5])
@pytest.mark.parametrize(
    "kinds",
    [("lognormal", "normal"), ("lognormal", "outlier"), ("outlier", "flag"), ("grade", "flag")],
)
def test_awkward_covariates_get_the_optimum(kinds, c):
    X, effect = draw(kinds, 1)
    assert_optimal(exact(c=c).fit(X, effect=effect).rule_, X, effect, every_slope(X), c)


@pytest.mark.parametrize(
    ("edits", "allows"),
    [
        ([Bounds("a", -1e-9, 1e-9), Bounds("b", -1e-9, 1e-9)], lambda a, b: True),
        ([Bounds(name, -1e-7, 1e-7) for name in ("a", "b", "intercept")], lambda a, b: True),
        ([Bounds("a", 0, 1e-8), Sign("b", "-")], lambda a, b: a >= 0 >= b),
        ([Fix("b", -2)], lambda a, b: b < 0),
        ([AtMost(1)], lambda a, b: a * b == 0),
    ],
)
@pytest.mark.parametrize("kind", ["normal", "lognormal"])
def test_edits_get_the_optimum_of_the_rules_they_allow(kind, edits, allows):
    X, effect = draw((kind, "normal"), 2)
    rule = exact(*edits).fit(X, effect=effect).rule_
    assert allows(*rule.coef)
    assert_optimal(rule, X, effect, [slope for slope in every_slope(X) if allows(*slope)])


@pytest.mark.parametrize("kinds", [("grade", "flag"), ("normal", "grade")])
def test_a_scorecard_with_tied_scores_gets_the_optimum(kinds):
    X, effect = draw(kinds, 3)
    rule = exact(IntegerPoints(2)).fit(X, effect=effect).rule_
    assert_optimal(rule, X, effect, product(range(-2, 3), repeat=2))


def test_the_bound_under_a_penalty_holds_for_rules_of_any_size():
    X, effect = draw(("lognormal", "normal"), 4)
    solution = exact(Shrink("b", 1e6)).fit(X, effect=effect).solution_
    least = risk(every_decision(X, every_slope(X)), effect).min()  # a tiny rule pays no penalty
    assert solution.bound <= least + 1e-6
    assert solution.status != "optimal" or solution.objective == pytest.approx(least, abs=3e-6)


def test_a_model_and_its_instance_get_the_optimum(tmp_path):
    X, effect = draw(("lognormal",), 5, 40)
    rule = solve(exact().build_model(X, effect=effect))
    assert_optimal(rule, X, effect, [(1,), (-1,)])
    with pytest.warns(UserWarning, match="patient rows"):
        Instance.from_estimator(exact(), X, effect=effect).save(tmp_path / "skewed.json")
    instance = Instance.load(tmp_path / "skewed.json")
    assert_optimal(instance.solve(), X, effect, [(1,), (-1,)])
    assert instance.reference_shortfall() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("method", [ResidualWeightedITR, MarginalQuantileITR])
def test_the_comparators_do_as_well_on_a_covariate_as_on_its_ranks(method):
    rng = np.random.default_rng(6)
    X, arm = pd.DataFrame({"a": rng.lognormal(8, 4, 40)}), np.arange(40) % 2
    helped = X.a > X.a.quantile(0.3)
    y = np.where(helped == arm, 10, -10) + rng.normal(size=40)
    fits = [
        method(algorithm="exact").fit(table, y, treatment=arm, propensity=0.5)
        for table in (X, X.rank())
    ]
    assert [fit.solution_.status for fit in fits] == ["optimal"] * 2
    if method is MarginalQuantileITR:
        assert fits[0].quantile_ == fits[1].quantile_
    else:
        assert (fits[0].predict(X) == helped).all()
