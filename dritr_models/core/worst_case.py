"""The worst case of a mean, over all populations whose density ratio has k-norm at most c.

By duality, ``sup E_Q[Z] = min over η of c * ‖(Z - η)₊‖_k* + η`` (Mo, Qi and Liu 2021).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dritr_models.core.arrays import Array, effective_size
from dritr_models.core.checks import check_number
from dritr_models.core.errors import InputError
from dritr_models.core.problems import conjugate


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The smallest mean over the ambiguity set, and the population that has it."""

    value: float
    weights: Array
    """The worst population's density ratio at each row; their mean is 1."""
    effective_size: float
    """How many equally weighted rows the worst population is worth."""
    eta: float
    """The dual threshold on the loss ``-values``; minus infinity at c = 1."""
    lam: float
    """``‖(loss - eta)₊‖_k*``; 0 when the worst population sits wholly on the smallest value."""


@dataclass(frozen=True)
class Dual:
    """The minimiser of the dual problem, and its value."""

    eta: float
    lam: float
    risk: float


def check_radius(c: object, k: object) -> tuple[float, float]:
    return check_number("c", c, at_least=1), check_number("k", k, above=1, allow_infinity=True)


def worst_case(
    values: ArrayLike, c: float, k: float = 2.0, sample_weight: ArrayLike | None = None
) -> WorstCase:
    """The smallest mean of `values` over every reweighting W with mean 1 and ``‖W‖_k <= c``."""
    c, k = check_radius(c, k)
    loss = -_finite_vector("values", values)
    mass = np.ones_like(loss)
    if sample_weight is not None:
        mass = _finite_vector("sample_weight", sample_weight)
    if mass.shape != loss.shape or mass.min() < 0 or mass.max() == 0:
        raise InputError("sample_weight needs one weight per value, none negative and not all 0.")
    mass = mass / mass.sum()
    order = np.argsort(loss)
    dual = solve_dual(loss[order], mass[order], c, k)
    weights = _density_ratio(loss, mass, c, k, dual)
    return WorstCase(-dual.risk, weights, effective_size(weights * mass), dual.eta, dual.lam)


def solve_dual(loss: Array, mass: Array, c: float, k: float, guess: float | None = None) -> Dual:
    """Minimise over η, for losses in rising order with probabilities `mass`."""
    if c == 1:
        return Dual(-math.inf, math.inf, float(mass @ loss))
    end = len(mass) - int((mass[::-1] > 0).argmax())
    loss, mass = loss[:end], mass[:end]
    top = float(loss[-1])
    top_mass = min(mass[loss.searchsorted(top) :].sum(), 1.0)
    if loss[0] == top or c * top_mass ** (1 / conjugate(k)) >= 1:
        return Dual(top, 0.0, top)
    if math.isinf(k):
        tail = min(int(mass[::-1].cumsum().searchsorted(1 / c)), end - 1)
        eta = float(loss[end - 1 - tail])
        lam = float(mass[end - 1 - tail :] @ (loss[end - 1 - tail :] - eta))
        return Dual(eta, lam, c * lam + eta)
    return _solve_smooth_dual(loss, mass, c, k, guess)


def _solve_smooth_dual(loss: Array, mass: Array, c: float, k: float, guess: float | None) -> Dual:
    """Find the depth below the top loss where the weights have mean 1, by bracketed Newton."""
    power, top = conjugate(k), float(loss[-1])
    gaps = top - loss
    low, high = 0.0, float(gaps[0]) * c / (c - 1)
    depth = top - guess if guess is not None and 0 < top - guess < high else float(gaps[0])
    for _ in range(200):
        first = loss.searchsorted(top - depth)
        # Excesses are scaled to at most 1, so that a large power cannot overflow.
        excess = np.maximum(1.0 - gaps[first:] / depth, 1e-150)
        tilted = mass[first:] * (excess if power == 2 else excess ** (power - 1))
        below, middle, above = (tilted / excess).sum(), tilted.sum(), tilted @ excess
        norm = float(above ** (1 / power))
        imbalance = c * norm * middle / above - 1.0
        rate = c * norm * (power - 1) * (below / above - (middle / above) ** 2) / depth
        low, high = (low, depth) if imbalance > 0 else (depth, high)
        if abs(imbalance) < 1e-13 or high - low <= 1e-15 * high:
            break
        newton = depth - imbalance / rate if rate > 0 else low
        depth = float(newton) if low < newton < high else (low + high) / 2
    return Dual(top - depth, depth * norm, top + depth * (c * norm - 1.0))


def _density_ratio(loss: Array, mass: Array, c: float, k: float, dual: Dual) -> Array:
    if c == 1:
        return np.ones_like(loss)
    present = mass > 0
    if dual.lam == 0:
        ratio = 1.0 * (present & (loss == dual.eta))
    elif math.isinf(k):
        ratio = c * (present & (loss > dual.eta))
        on_knot = present & (loss == dual.eta)
        ratio[on_knot] = max(1.0 - mass @ ratio, 0.0) / mass[on_knot].sum()
    else:
        ratio = (present * np.maximum(loss - dual.eta, 0.0) / dual.lam) ** (conjugate(k) - 1)
    return ratio / (mass @ ratio)


def _finite_vector(name: str, values: ArrayLike) -> Array:
    try:
        vector = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"{name} must be one column of finite numbers, with at least one row.")
    return vector
