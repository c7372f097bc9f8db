"""The worst reweighting under a few limits on means, found through its small dual.

Each limit is ``E[h(w)] <= bound`` with h convex in the density ratio w. At given multipliers y,
each cell's w maximises ``w * loss - y @ h(w)`` in closed form. Newton's method finds y, and a
logarithmic barrier keeps it positive, so the answer is smooth in the losses.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import wrightomega

from dritr_models.core.arrays import Array, Mask

RESIDUAL = 1e-7
"""How closely a solution meets its limits, in standard deviations of what they limit."""
_TINY_RATIO = 1e-100
"""Stands for 0 under a logarithm or a negative power."""
_ROUNDING = 1e-12
"""A smaller fall in the dual's value cannot be told from rounding."""
_BARRIER_STEP = 10.0
_WARM_STEPS, _COLD_STEPS = 12, 80


@dataclass(frozen=True, eq=False)
class Limits:
    """What the density ratio w of some cells must meet. `c` or `divergence` must be finite."""

    columns: Array
    """A row for each linear limit, ``E[w * row] <= bound``. The first is all ones."""
    bounds: Array
    is_equality: Mask
    lower: Array
    upper: Array
    c: float
    k: float
    divergence: float
    """The limit on ``E[w log w]``."""

    @property
    def has_ball(self) -> bool:
        return math.isfinite(self.c)

    @property
    def has_divergence(self) -> bool:
        return math.isfinite(self.divergence)

    @cached_property
    def sides(self) -> Array:
        """The bounds of all limits: the linear ones, then the ball's, then the divergence's."""
        ball = [1 / self.k] if self.has_ball else []
        return np.r_[self.bounds, ball, [self.divergence] if self.has_divergence else []]

    @cached_property
    def barred(self) -> Array:
        """1 for each multiplier that must stay positive, and 0 for the others."""
        return np.r_[~self.is_equality, np.ones(len(self.sides) - len(self.bounds))]


@dataclass(frozen=True, eq=False)
class Tilt:
    """The cells' best response to some multipliers."""

    limits: Limits
    loss: Array
    mass: Array
    multipliers: Array
    barrier: Array
    ratio: Array
    terms: Array
    """h(w), with a row for each limit."""

    @classmethod
    def at(cls, limits: Limits, loss: Array, mass: Array, y: Array, barrier: Array) -> "Tilt":
        count = len(limits.bounds)
        ratio = _best_ratio(limits, loss - y[:count] @ limits.columns, y[count], y[-1])
        terms = np.empty((len(y), len(loss)))
        np.multiply(limits.columns, ratio, out=terms[:count])
        if limits.has_ball:
            terms[count] = (ratio / limits.c) ** limits.k / limits.k
        if limits.has_divergence:
            terms[-1] = ratio * (np.log(ratio) - 1) + 1
        return cls(limits, loss, mass, y, barrier, ratio, terms)

    @cached_property
    def gains(self) -> Array:
        """What a unit of mass in each cell adds to `bound`."""
        return self.ratio * self.loss - self.multipliers @ self.terms

    @cached_property
    def bound(self) -> float:
        """No population within the limits has a larger mean loss."""
        return float(self.mass @ self.gains + self.multipliers @ self.limits.sides)

    @cached_property
    def value(self) -> float:
        return self.bound - float(self.barrier @ np.log(self._positive))

    @cached_property
    def gradient(self) -> Array:
        return self.limits.sides - self.terms @ self.mass - self.barrier / self._positive

    @property
    def is_solved(self) -> bool:
        return bool(np.abs(self.gradient).max() < RESIDUAL)

    @property
    def proves_empty(self) -> bool:
        return self.bound < self.loss.min() - RESIDUAL

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        """h'(w), and how fast each cell's share of the population grows with its loss."""
        limits, ratio, y, count = self.limits, self.ratio, self.multipliers, len(self.limits.bounds)
        slopes, stiffness = np.empty_like(self.terms), 0.0
        slopes[:count] = limits.columns
        if limits.has_ball:
            slopes[count] = (ratio / limits.c) ** (limits.k - 1) / limits.c
            stiffness += y[count] * (limits.k - 1) * slopes[count] + _TINY_RATIO
        if limits.has_divergence:
            slopes[-1] = np.log(ratio)
            stiffness += y[-1]
        is_free = (ratio > np.maximum(limits.lower, _TINY_RATIO)) & (ratio < limits.upper)
        return slopes, self.mass * is_free * ratio / stiffness

    def solve_hessian(self, right: Array) -> Array:
        """The inverse of the Hessian in the multipliers, times `right`."""
        slopes, growth = self.slopes
        hessian = (slopes * growth) @ slopes.T
        diagonal = np.abs(hessian.diagonal()) * (1 + _ROUNDING) + _ROUNDING
        hessian.flat[:: len(hessian) + 1] = diagonal + self.barrier / self._positive**2
        return np.linalg.solve(hessian, right).astype(float)

    @cached_property
    def _positive(self) -> Array:
        return np.where(self.limits.barred, self.multipliers, 1.0)


def solve_tilt(
    limits: Limits, loss: Array, mass: Array, barrier: Array | float, guess: Array | None = None
) -> Tilt:
    """The dual's minimum, for losses of about unit size. It errs by about `barrier` per limit.

    The caller checks `is_solved` and `proves_empty`.
    """
    target = limits.barred * barrier
    with np.errstate(over="ignore", invalid="ignore"):  # a step too far is simply shortened
        if guess is not None:
            tilt = _centre(Tilt.at(limits, loss, mass, guess, target), target, _WARM_STEPS)
            if tilt.is_solved:
                return tilt
        start, count = limits.barred.copy(), len(limits.bounds)
        start[count:] = max(float(np.ptp(loss)), 1.0)
        start[0] = mass @ loss - (start[count] if limits.has_ball else 0.0)
        tilt = _centre(Tilt.at(limits, loss, mass, start, limits.barred), limits.barred)
        while (tilt.barrier > target).any() and not tilt.proves_empty:
            tilt = _centre(tilt, np.maximum(tilt.barrier / _BARRIER_STEP, target))
    return tilt


def _centre(tilt: Tilt, barrier: Array, steps: int = _COLD_STEPS) -> Tilt:
    """Damped Newton steps. The first keeps the old barrier's Hessian, and so follows the path."""
    limits, curved = tilt.limits, tilt
    if barrier is not tilt.barrier:
        tilt = Tilt(limits, tilt.loss, tilt.mass, tilt.multipliers, barrier, tilt.ratio, tilt.terms)
    for _ in range(steps):
        if tilt.is_solved or tilt.proves_empty:
            break
        y, step = tilt.multipliers, -curved.solve_hessian(tilt.gradient)
        if tilt.gradient @ step > 0:  # from three arms on, a smoothed mass can be negative
            step = -step
        shrink = float((-step * limits.barred / np.where(limits.barred, y, 1.0)).max())
        length = min(0.95 / max(shrink, 0.95), 10 * (1 + np.abs(y).max()) / np.abs(step).max())
        fall, noise = -float(tilt.gradient @ step), _ROUNDING * (1 + np.abs(y).max())
        for _ in range(steps):
            moved = Tilt.at(limits, tilt.loss, tilt.mass, y + length * step, barrier)
            if moved.value <= tilt.value - length * fall / 10 + noise:
                break
            length /= 3
        else:
            break
        tilt = curved = moved
    return tilt


def _best_ratio(limits: Limits, net: Array, on_ball: float, on_divergence: float) -> Array:
    """Solve ``on_ball * (w / c)**(k - 1) / c + on_divergence * log(w) = net`` within the bounds."""
    c, degree = limits.c, limits.k - 1
    if not limits.has_ball:
        ratio = np.exp(net / on_divergence)
    elif not limits.has_divergence:
        ratio = c * (np.maximum(net, 0.0) * (c / on_ball)) ** (1 / degree)
    else:
        heat, price = on_divergence / degree, on_ball / c
        omega = wrightomega((net - on_divergence * math.log(c)) / heat + math.log(price / heat))
        ratio = c * (omega * (heat / price)) ** (1 / degree)
    return np.minimum(np.maximum(ratio, np.maximum(limits.lower, _TINY_RATIO)), limits.upper)
