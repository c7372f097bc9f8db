"""The populations that a rule must serve, and the worst case of a mean over them.

By duality, ``sup E_Q[Z] = min over η of c * ‖(Z - η)₊‖_k* + η`` (Mo, Qi and Liu 2021).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.core.checks import check_number
from dritr_models.core.errors import InputError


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


@dataclass(frozen=True)
class Ambiguity:
    """Every population whose density ratio to the trial's has k-norm at most c."""

    c: float = 1.0
    k: float = 2.0

    @classmethod
    def checked(cls, c: object = 1.0, k: object = 2.0) -> "Ambiguity":
        radius = check_number("c", c, at_least=1)
        return cls(radius, check_number("k", k, above=1, allow_infinity=True))

    @property
    def has_shift(self) -> bool:
        """False if the trial's own population is the only one."""
        return self.c > 1

    @property
    def power(self) -> float:
        """k*, with ``1 / k + 1 / k* = 1``."""
        return 1.0 if math.isinf(self.k) else self.k / (self.k - 1.0)

    def worst_case(self, values: Array, weights: Array) -> WorstCase:
        """The smallest mean of `values`."""
        loss, mass = -values, weights / weights.sum()
        order = np.argsort(loss)
        dual = self.solve_dual(loss[order], mass[order])
        ratio = self._density_ratio(loss, mass, dual)
        return WorstCase(-dual.risk, ratio, effective_size(ratio * mass), dual.eta, dual.lam)

    def take(self, index: Index, weights: Array) -> "Ambiguity":
        """The ball is the same on any rows."""
        return self

    def solve_dual(self, loss: Array, mass: Array, guess: float | None = None) -> Dual:
        """Minimise over η, for losses in rising order with probabilities `mass`.

        From three arms on, the smoothed risk can move more than a patient's mass off their best
        arm. A negative mass is then always outweighed by a positive one at a larger loss.
        """
        if not self.has_shift:
            return Dual(-math.inf, math.inf, float(mass @ loss))
        end = len(mass) - int((mass[::-1] > 0).argmax())
        loss, mass = loss[:end], mass[:end]
        top = float(loss[-1])
        top_mass = min(mass[loss.searchsorted(top) :].sum(), 1.0)
        if loss[0] == top or self.c * top_mass ** (1 / self.power) >= 1:
            return Dual(top, 0.0, top)
        if math.isinf(self.k):
            lam = excess_over_each(loss, mass)
            best = int((self.c * lam + loss).argmin())
            return Dual(float(loss[best]), float(lam[best]), float(self.c * lam[best] + loss[best]))
        dual = _solve_smooth_dual(loss, mass, self.c, self.power, guess)
        return dual if dual.risk <= top else Dual(top, 0.0, top)

    def _density_ratio(self, loss: Array, mass: Array, dual: Dual) -> Array:
        if not self.has_shift:
            return np.ones_like(loss)
        present = mass > 0
        if dual.lam == 0:
            ratio = 1.0 * (present & (loss == dual.eta))
        elif math.isinf(self.k):
            ratio = self.c * (present & (loss > dual.eta))
            if (on_knot := present & (loss == dual.eta)).any():
                ratio[on_knot] = max(1.0 - mass @ ratio, 0.0) / mass[on_knot].sum()
        else:
            ratio = (present * np.maximum(loss - dual.eta, 0.0) / dual.lam) ** (self.power - 1)
        return ratio / (mass @ ratio)


NO_SHIFT = Ambiguity()


def worst_case(
    values: ArrayLike, c: float, k: float = 2.0, sample_weight: ArrayLike | None = None
) -> WorstCase:
    """The smallest mean of `values` over every reweighting W with mean 1 and ``‖W‖_k <= c``."""
    ambiguity, values = Ambiguity.checked(c, k), _finite_vector("values", values)
    mass = np.ones_like(values)
    if sample_weight is not None:
        mass = _finite_vector("sample_weight", sample_weight)
    if mass.shape != values.shape or mass.min() < 0 or mass.max() == 0:
        raise InputError("sample_weight needs one weight per value, none negative and not all 0.")
    return ambiguity.worst_case(values, mass)


def excess_over_each(loss: Array, mass: Array) -> Array:
    """``E[(Z - η)₊]`` with η at each of the losses, which are in rising order."""
    return np.append((np.diff(loss)[::-1] * mass[:0:-1].cumsum()).cumsum()[::-1], 0.0)


def _solve_smooth_dual(
    loss: Array, mass: Array, c: float, power: float, guess: float | None
) -> Dual:
    """Find the depth below the top loss where the weights have mean 1, by bracketed Newton."""
    top = float(loss[-1])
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


def _finite_vector(name: str, values: ArrayLike) -> Array:
    try:
        vector = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"{name} must be one column of finite numbers, with at least one row.")
    return vector
