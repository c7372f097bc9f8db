"""`worst_case` against direct solves of the primal problem."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from dritr_models import DritrError, worst_case


def primal(values, mass, c, k):
    if math.isinf(k):
        return linprog(mass * values, A_eq=[mass], b_eq=[1], bounds=(0, c)).fun
    constraints = [
        {"type": "eq", "fun": lambda w: mass @ w - 1, "jac": lambda w: mass},
        {"type": "ineq", "fun": lambda w: c - (mass @ np.abs(w) ** k) ** (1 / k)},
    ]
    return minimize(
        lambda w: mass @ (w * values),
        np.ones(len(values)),
        jac=lambda w: mass * values,
        bounds=[(0, None)] * len(values),
        constraints=constraints,
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 1000},
    ).fun


@pytest.mark.parametrize("k", [1.25, 2, 3, 10, math.inf])
@pytest.mark.parametrize("c", [1.01, 1.3, 2.5, 20])
def test_agrees_with_the_primal_problem(c, k):
    rng = np.random.default_rng(1)
    values, weights = rng.normal(size=25).round(1), rng.uniform(0.2, 2, 25)
    result = worst_case(values, c, k, sample_weight=weights)
    assert result.value == pytest.approx(primal(values, weights / weights.sum(), c, k), abs=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_weights_are_feasible_and_attain_the_value(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(2, rng.integers(1, 200)).round(rng.integers(0, 4))
    values *= 10.0 ** rng.integers(-9, 9)
    c, k = 1 + rng.exponential() ** 3, rng.choice([1.01, 1.5, 2, 7, math.inf])
    result = worst_case(values, c, k)
    norm = result.weights.max() if math.isinf(k) else np.mean(result.weights**k) ** (1 / k)
    assert result.weights.min() >= 0
    assert result.weights.mean() == pytest.approx(1)
    assert norm <= c * (1 + 1e-7)
    assert np.mean(result.weights * values) == pytest.approx(
        result.value, abs=1e-7 * np.ptp(values)
    )


def test_limits():
    values = np.array([3.0, -1.0, 2.0, 0.0])
    assert worst_case(values, 1, 2).value == pytest.approx(1.0)
    assert worst_case(values, 2, math.inf).value == pytest.approx(-0.5)
    collapsed = worst_case(values, 2, 2)
    assert (collapsed.value, collapsed.lam, collapsed.effective_size) == (-1.0, 0.0, 1.0)


def test_a_row_of_weight_zero_is_absent():
    assert worst_case([1, 2, -50], 9, 2, sample_weight=[1, 1, 0]).value == 1


@pytest.mark.parametrize(
    ("values", "c", "k", "cause"),
    [
        ([1, 2], 0.9, 2, "c must"),
        ([1, 2], 2, 1, "k must"),
        ([], 2, 2, "at least one row"),
        ([1, math.nan], 2, 2, "finite"),
        (["a"], 2, 2, "numbers"),
    ],
)
def test_bad_input_is_named(values, c, k, cause):
    with pytest.raises(DritrError, match=cause):
        worst_case(values, c, k)
