"""The records' dual, against solvers of the primal that share no code with it."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog, minimize, minimize_scalar
from scipy.special import logsumexp, xlogy

from dritr_models import KL, Groups, InputError, Means, worst_case
from dritr_models.core.populations import MeanLimit, Populations
from dritr_models.core.sets import as_parts, spell


def sample(seed, n):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(2, n)), rng.uniform(0.3, 3, n)
    return x, x[0] * x[1] + rng.normal(size=n), weights / weights.sum(), rng.integers(0, 6, n)


def primal(cost, shares, x, c, k, divergence, groups):
    """SLSQP's least `cost(ratio)`, with the first mean from 0.1 to 0.3 and the second at 0."""
    spread = np.eye(len(shares)) if groups is None else np.eye(groups.max() + 1)[groups]
    limits = [
        ("eq", lambda w: shares @ w - 1),
        ("eq", lambda w: shares @ (w * x[1])),
        ("ineq", lambda w: shares @ (w * x[0]) - 0.1),
        ("ineq", lambda w: 0.3 - shares @ (w * x[0])),
        ("ineq", lambda w: min(divergence, 99) - shares @ xlogy(w, w)),
        ("ineq", lambda w: 1 - shares @ (w / c) ** min(k, 99) if math.isfinite(k) else 1.0),
    ]
    answer = minimize(
        lambda v: cost(spread @ v),
        np.ones(spread.shape[1]),
        method="SLSQP",
        bounds=[(1e-9, c if math.isinf(k) else None)] * spread.shape[1],
        constraints=[{"type": kind, "fun": lambda v, f=f: f(spread @ v)} for kind, f in limits],
        options={"maxiter": 500, "ftol": 1e-10},
    )
    return answer.fun


def means_on(x):
    return MeanLimit("a", x[0], 0.1, 0.3), MeanLimit("b", x[1], 0.0, 0.0)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("divergence", [math.inf, 0.4])
@pytest.mark.parametrize(("c", "k"), [(1.5, 2), (1.3, 1.4), (2, 5), (2.5, math.inf), (math.inf, 2)])
def test_any_mix_of_limits_matches_the_primal(c, k, divergence, grouped):
    x, values, shares, groups = sample(0, 24)
    x = x - (x @ shares)[:, None] + [groups % 2 - 0.4, groups % 3 - 1]
    groups = groups if grouped else None
    found = Populations(c, k, divergence, means_on(x), groups).worst_case(values, shares)
    expected = primal(lambda w: shares @ (w * values), shares, x, c, k, divergence, groups)
    assert found.value == pytest.approx(expected, abs=2e-5)
    assert shares @ found.weights == pytest.approx(1)


@pytest.mark.parametrize("seed", range(12))
def test_linear_sets_match_an_lp_in_any_units_and_with_ties(seed):
    x, values, shares, _ = sample(seed, 300)
    values, cap = np.sign(values) if seed % 2 else values, (2.0, 10.0, math.inf)[seed % 3]
    means = (MeanLimit("a", 1e4 * x[0] + 1e6, 1.002e6, 1.003e6), means_on(x)[1])
    found = Populations(cap, math.inf, means=means).worst_case(1e-3 * values + 5, shares)
    sides, equal = np.outer([1, -1], shares * x[0]), [shares, shares * x[1]]
    expected = linprog(shares * values, sides, [0.3, -0.2], equal, [1, 0], bounds=(0, cap)).fun
    assert 1e3 * (found.value - 5) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("radius", [1e-4, 0.1, 2, 20])
def test_kl_matches_its_one_dimensional_dual(radius):
    _, values, shares, _ = sample(1, 500)

    def bound(log_heat):
        heat = math.exp(log_heat)
        return heat * (logsumexp(-values / heat, b=shares) + radius)

    best = minimize_scalar(bound, bounds=(-20, 10), method="bounded", options={"xatol": 1e-9})
    found = Populations(divergence=radius).worst_case(values, shares)
    assert found.value == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.parametrize("k", [1.05, 2, 30, math.inf])
@pytest.mark.parametrize("c", [1.001, 1.5, 100])
def test_the_ball_alone_is_the_papers(c, k):
    _, values, shares, _ = sample(2, 200)
    found = Populations(c, k).worst_case(values, shares).value
    assert found == pytest.approx(worst_case(values, c, k, shares).value, abs=1e-4)


def test_groups_alone_give_the_worst_group_that_has_weight():
    _, values, shares, groups = sample(3, 100)
    means = [np.average(values[groups == g], weights=shares[groups == g]) for g in range(6)]
    populations = Populations(groups=groups)
    assert populations.worst_case(values, shares).value == pytest.approx(min(means))
    without = shares * (groups != np.argmin(means))
    assert populations.worst_case(values, without).value == pytest.approx(sorted(means)[1])


@pytest.mark.parametrize("k", [1.5, 2, 4, math.inf])
def test_the_smallest_radius_is_where_the_set_becomes_empty(k):
    x, _, shares, _ = sample(0, 24)
    smallest = Populations(k=k, means=means_on(x)).smallest_radius(shares)
    if math.isfinite(k):
        moment = primal(lambda w: shares @ w**k, shares, x, math.inf, k, math.inf, None)
        assert smallest == pytest.approx(moment ** (1 / k), rel=1e-4)
    assert Populations(0.999 * smallest, k, means=means_on(x)).is_empty(shares)
    assert not Populations(1.001 * smallest, k, means=means_on(x)).is_empty(shares)


@pytest.mark.parametrize("high", [1.0, math.inf])
def test_a_share_of_one_keeps_only_those_patients(high):
    x, values, shares, _ = sample(4, 200)
    flag = x[0] > 0
    limit = MeanLimit("flag", 1.0 * flag, 1.0, high)
    smallest = Populations(means=(limit,)).smallest_radius(shares)
    assert smallest == pytest.approx((shares @ flag) ** -0.5, rel=1e-4)
    found = Populations(1.5 * smallest, means=(limit,)).worst_case(values, shares).value
    assert found == pytest.approx(worst_case(values[flag], 1.5, 2, shares[flag]).value, abs=1e-3)


def test_a_fold_that_cannot_reach_the_means_comes_near_them():
    x, values, shares, _ = sample(5, 200)
    populations = Populations(1.5, means=(MeanLimit("a", x[0], 0.8, 0.8),))
    fold = np.flatnonzero(x[0] < 1)
    ratio = populations.take(fold, shares[fold]).worst_case(values[fold], shares[fold]).weights
    assert 0.2 < np.average(x[0, fold], weights=ratio * shares[fold]) < 0.8


def test_records_come_back_from_their_text():
    parts = (Groups("it's, a site", blind=False), KL(0.1), Means({"a": (1, math.inf), "b": 2}))
    assert as_parts(spell(parts)) == parts


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KL(0), "above 0"),
        (lambda: Groups(["a", "b"]), "one column"),
        (lambda: Means({}), "takes a mapping"),
        (lambda: Means({"age": (70, 60)}), "the lower first"),
        (lambda: Means({"age": "old"}), "finite number"),
        (lambda: as_parts([KL]), "takes a list"),
        (lambda: as_parts("print(1)"), "Cannot read"),
        (lambda: as_parts(spell([means_on])), "the function means_on"),
    ],
)
def test_a_malformed_set_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
