"""Folding rows that are far from a kink into one linear and one quadratic term."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Quadratic

_ON_KINK = 2e-7
"""About a solver's feasibility tolerance, in robust SDs of the outcome."""


class Curvature:
    """The Gram matrix of a problem's curved rows, kept up to date as few rows change piece."""

    def __init__(self, problem: ConvexProblem) -> None:
        design, weights = problem.design, problem.weights
        self._design = design
        self._weights, self._is_sharp = weights, problem.loss.is_sharp
        self._curved = np.zeros(len(weights), dtype=bool)
        self._gram = np.zeros((design.width, design.width))
        self.is_even = len(weights) * weights.max(initial=0) <= 100 * weights.sum()

    def of(self, curved: Mask) -> Array:
        changed, count = np.flatnonzero(curved != self._curved), np.count_nonzero(curved)
        # Subtracting a very heavy row would leave its rounding error behind.
        if self.is_even and 2 * len(changed) < count:
            self._gram = self._gram + self._over(changed, np.where(curved[changed], 1.0, -1.0))
        elif 2 * count > len(curved):
            self._gram = self._over(None, curved)
        else:
            self._gram = self._over(np.flatnonzero(curved), 1.0)
        self._curved = curved
        return self._gram

    def _over(self, index: Index | None, factor: Array | Mask | float) -> Array:
        rows = slice(None) if index is None else index
        weights = self._weights[rows] * factor
        if self._is_sharp:
            weights /= self._design.leverage[rows]
        return self._design.gram(weights, index)


@dataclass(frozen=True, eq=False)
class Pieces:
    """Where each row of a problem lies on its loss at `theta`."""

    problem: ConvexProblem
    curvature: Curvature
    theta: Array
    rounding: float
    """The softness that rounds a sharp loss at a row of average leverage; 0 for the loss itself."""
    residual: Array
    slope: Array
    value: float
    """The objective without its penalty."""
    pull: Array
    """The gradient of the rows' loss."""

    @classmethod
    def at(
        cls, problem: ConvexProblem, curvature: Curvature, theta: Array, rounding: float = 0.0
    ) -> "Pieces":
        loss, design = problem.loss, problem.design
        residual, slope = np.empty(design.height), np.empty(design.height)
        value = problem.folded.value_and_gradient(theta)[0] if problem.folded else 0.0
        pull = np.zeros(len(theta))
        for part, chunk in design.chunks():
            errors = np.subtract(problem.target[part], chunk.times(theta), out=residual[part])
            # Rounding follows leverage, so that even a rare category keeps a row on a curved piece.
            values, slope[part] = (
                loss.rounded(errors, rounding * design.leverage[part])
                if rounding
                else loss.value_and_slope(errors)
            )
            value += float(problem.weights[part] @ values)
            pull -= chunk.weighted_sum(problem.weights[part] * slope[part])
        return cls(problem, curvature, theta, rounding, residual, slope, value, pull)

    @property
    def loss(self) -> Loss:
        return self.problem.loss

    @cached_property
    def curved(self) -> Mask:
        return self.loss.is_curved(self.slope)

    def derivatives(self) -> tuple[Array, Array]:
        hessian = self.curvature.of(self.curved) / (self.rounding or self.loss.softness)
        whole = Quadratic(self.theta, 0.0, self.pull, hessian).plus(self.problem.folded)
        assert whole.hessian is not None
        return whole.gradient, whole.hessian

    def distance(self) -> Array:
        """How near each row is to a kink of the problem's loss."""
        design, distance = self.problem.design, np.empty(len(self.residual))
        for part, _ in design.chunks():
            distance[part] = self.loss.distance_to_kink(self.residual[part])
        if self.loss.is_sharp:
            distance /= design.leverage
        return distance

    def influence(self, index: Index) -> Array:
        """The share of the curvature that each of these rows supplies in its own direction."""
        gram = self.curvature.of(self.curved)
        inverse = np.linalg.inv(gram + 1e-9 * gram.trace() * np.eye(len(gram)))
        design, parts = self.problem.design, np.array_split(index, len(index) // 5000 + 1)
        lengths = [((rows @ inverse) * rows).sum(axis=1) for rows in map(design.rows, parts)]
        return np.concatenate(lengths) * self.problem.weights[index] / design.leverage[index]

    def fold(self, explicit: Index) -> ConvexProblem:
        """The problem with every row outside `explicit` replaced by its piece.

        For a sharp loss the piece is the line with the smoothed loss's slope. It lies below the
        loss, and at a smoothed optimum these slopes balance, so the folded problem is bounded even
        when thousands of rows are tied on a kink.
        """
        problem, kept = self.problem, self.problem.take(explicit)
        constant = sum(problem.weights[x] @ self._heights(x) for x, _ in problem.design.chunks())
        constant -= kept.weights @ self._heights(explicit)
        gradient = self.pull + kept.design.weighted_sum(kept.weights * self.slope[explicit])
        hessian = None
        if not problem.loss.is_sharp:
            curved = self.curved.copy()
            curved[explicit] = False
            hessian = self.curvature.of(curved) / problem.loss.softness if curved.any() else None
        folded = Quadratic(self.theta, float(constant), gradient, hessian)
        return replace(kept, folded=folded.plus(problem.folded))

    def strays(self, explicit: Index, new: "Pieces") -> tuple[Index, Array]:
        """The folded rows that are off their piece at `new`, and the error that each one brings."""
        loss, moved = self.loss, new.slope != self.slope
        if not loss.is_sharp:
            moved &= ~(self.curved & new.curved)
        moved[explicit] = False
        index = np.flatnonzero(moved)
        if loss.is_sharp:  # outcomes that differ by rounding alone are tied
            index = index[loss.distance_to_kink(new.residual[index]) > _ON_KINK]
        change = new.residual[index] - self.residual[index]
        assumed = self._heights(index) + self.slope[index] * change
        if not loss.is_sharp:
            assumed += self.curved[index] * change * change / (2 * loss.softness)
        return index, self.problem.weights[index] * abs(loss.value(new.residual[index]) - assumed)

    def _heights(self, index: Index | slice) -> Array:
        loss, slope, residual = self.problem.loss, self.slope[index], self.residual[index]
        if not loss.is_sharp:
            return slope * (residual - loss.softness / 2 * slope)
        return (
            slope * residual - loss.dead_zone * abs(slope) if loss.dead_zone else slope * residual
        )
