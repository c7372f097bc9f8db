"""Folding rows that are far from a kink into one linear and one quadratic term."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.losses import Loss, Rounded
from dritr_models.core.problems import ConvexProblem, Quadratic


class Curvature:
    """The Gram matrix of a problem's curved rows, kept up to date as few rows change piece."""

    def __init__(self, problem: ConvexProblem) -> None:
        design, weights = problem.design, problem.weights
        self._design = design
        self._weights = weights / design.leverage if problem.loss.is_sharp else weights
        self._curved = np.zeros(len(weights), dtype=bool)
        self._gram = np.zeros((design.width, design.width))
        self.is_even = len(weights) * weights.max(initial=0) <= 100 * weights.sum()

    def of(self, curved: Mask) -> Array:
        changed, count = np.flatnonzero(curved != self._curved), np.count_nonzero(curved)
        # Subtracting a very heavy row would leave its rounding error behind.
        if self.is_even and 2 * len(changed) < count:
            signed = np.where(curved[changed], 1.0, -1.0) * self._weights[changed]
            self._gram = self._gram + self._design.gram(signed, changed)
        elif 2 * count > len(curved):
            self._gram = self._design.gram(self._weights * curved)
        else:
            index = np.flatnonzero(curved)
            self._gram = self._design.gram(self._weights[index], index)
        self._curved = curved
        return self._gram


@dataclass(frozen=True, eq=False)
class Pieces:
    """Where each row of a problem lies at `theta`, on the loss or on its smoothed stand-in."""

    problem: ConvexProblem
    loss: Loss | Rounded
    curvature: Curvature
    theta: Array
    residual: Array
    slope: Array
    value: float

    @classmethod
    def at(
        cls,
        problem: ConvexProblem,
        loss: Loss | Rounded,
        curvature: Curvature,
        theta: Array,
        residual: Array | None = None,
    ) -> "Pieces":
        residual = problem.residual(theta) if residual is None else residual
        values, slope = loss.value_and_slope(residual)
        value = float(problem.weights @ values)
        if problem.folded:
            value += problem.folded.value_and_gradient(theta)[0]
        return cls(problem, loss, curvature, theta, residual, slope, value)

    @property
    def softness(self) -> float:
        return self.loss.scale if isinstance(self.loss, Rounded) else self.loss.softness

    @cached_property
    def curved(self) -> Mask:
        return self.problem.loss.is_curved(self.slope)

    @cached_property
    def _pull(self) -> Array:
        return -self.problem.design.weighted_sum(self.problem.weights * self.slope)

    def derivatives(self) -> tuple[Array, Array]:
        hessian = self.curvature.of(self.curved) / self.softness
        whole = Quadratic(self.theta, 0.0, self._pull, hessian).plus(self.problem.folded)
        assert whole.hessian is not None
        return whole.gradient, whole.hessian

    def distance(self) -> Array:
        """How near each row is to a kink of the problem's loss."""
        distance = self.problem.loss.distance_to_kink(self.residual)
        if self.problem.loss.is_sharp:
            distance /= self.problem.design.leverage
        return distance

    def fold(self, explicit: Index) -> ConvexProblem:
        """The problem with every row outside `explicit` replaced by its piece.

        For a sharp loss the piece is the line with the smoothed loss's slope. It lies below the
        loss, and at a smoothed optimum these slopes balance, so the folded problem is bounded even
        when thousands of rows are tied on a kink.
        """
        problem, kept = self.problem, self.problem.take(explicit)
        heights = self._heights(slice(None))
        constant = problem.weights @ heights - kept.weights @ heights[explicit]
        gradient = self._pull + kept.design.weighted_sum(kept.weights * self.slope[explicit])
        hessian = None
        if not problem.loss.is_sharp:
            curved = self.curved.copy()
            curved[explicit] = False
            hessian = self.curvature.of(curved) / problem.loss.softness if curved.any() else None
        folded = Quadratic(self.theta, float(constant), gradient, hessian)
        return replace(kept, folded=folded.plus(problem.folded))

    def strays(self, explicit: Index, residual: Array) -> tuple[Index, Array, float]:
        """At new residuals: folded rows off their piece, each one's error, and the true value."""
        problem, loss = self.problem, self.problem.loss
        values, slope = loss.value_and_slope(residual)
        moved = slope != self.slope
        if not loss.is_sharp:
            moved &= ~(self.curved & loss.is_curved(slope))
        moved[explicit] = False
        index = np.flatnonzero(moved)
        change = residual[index] - self.residual[index]
        assumed = self._heights(index) + self.slope[index] * change
        if not loss.is_sharp:
            assumed += self.curved[index] * change * change / (2 * loss.softness)
        errors = problem.weights[index] * np.abs(values[index] - assumed)
        return index, errors, float(problem.weights @ values)

    def _heights(self, index: Index | slice) -> Array:
        loss, slope, residual = self.problem.loss, self.slope[index], self.residual[index]
        if not loss.is_sharp:
            return slope * (residual - loss.softness / 2 * slope)
        return (
            slope * residual - loss.dead_zone * abs(slope) if loss.dead_zone else slope * residual
        )
