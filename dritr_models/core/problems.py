"""The problems that the formulations write down, as immutable records of arrays.

Their unknown is `theta`: the rule's intercept and slopes on standardised features, followed by any
coefficients that are not part of the rule, such as A-learning's baseline.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.design import Design
from dritr_models.core.losses import Loss


@dataclass(frozen=True, eq=False)
class RuleSpace:
    """The features of a rule, and the map from `theta` to the user's units."""

    names: tuple[str, ...]
    covariates: tuple[tuple[str, ...], ...]
    """The user's columns that each feature is made of."""
    center: Array
    spread: Array
    features: Array
    """A column of ones, then the features that `theta` multiplies, for every patient."""
    patients: Index
    """The position in the user's table of each row of `features`."""
    unit: float = 1.0
    """The size of one unit of ``features @ theta`` in the rule's own score."""
    mixing: Array | None = None
    """Takes `theta` to the coefficients of the standardised features, where the two differ."""

    @property
    def size(self) -> int:
        return len(self.names) + 1

    def mix(self, standardised: Array) -> Array:
        """Rows of standardised features, ones first, as `theta` multiplies them."""
        return standardised if self.mixing is None else (self.mixing.T @ standardised.T).T

    def to_original(self, theta: Array) -> tuple[float, Array]:
        """The intercept and coefficients in the user's units."""
        if self.mixing is not None:
            theta = self.mixing @ theta[: self.size]
        coef = self.unit * theta[1 : self.size] / self.spread
        return float(self.unit * theta[0] - coef @ self.center), coef

    def to_scaled(self, intercept: float, coef: Array) -> Array:
        """The rule's part of `theta`."""
        theta = np.append(intercept + coef @ self.center, coef * self.spread) / self.unit
        return theta if self.mixing is None else np.linalg.solve(self.mixing, theta).astype(float)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``constant + gradient @ d + d @ hessian @ d / 2``, with ``d = theta - center``."""

    center: Array
    constant: float
    gradient: Array
    hessian: Array | None = None

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        step = theta - self.center
        if self.hessian is None:
            return self.constant + float(self.gradient @ step), self.gradient
        bend = self.hessian @ step
        return self.constant + float((self.gradient + bend / 2) @ step), self.gradient + bend

    def plus(self, other: "Quadratic | None") -> "Quadratic":
        """The sum, around this one's centre."""
        if other is None:
            return self
        constant, gradient = other.value_and_gradient(self.center)
        hessians = [h for h in (self.hessian, other.hessian) if h is not None]
        hessian = np.sum(hessians, axis=0) if hessians else None
        return Quadratic(self.center, self.constant + constant, self.gradient + gradient, hessian)


@dataclass(frozen=True, eq=False)
class Penalty:
    """``ridge @ theta**2 / 2 + lasso @ abs(theta)``."""

    ridge: Array
    lasso: Array

    @classmethod
    def on_slopes(cls, width: int, ridge: float = 0.0, lasso: float = 0.0) -> "Penalty":
        """The same penalty on every coefficient but the first."""
        slopes = np.minimum(np.arange(width), 1.0)
        return cls(ridge * slopes, lasso * slopes)

    def value(self, theta: Array) -> float:
        return float(self.ridge @ (theta * theta) / 2 + self.lasso @ np.abs(theta))


@dataclass(frozen=True, eq=False)
class ConvexProblem:
    """Minimise ``unit * (weights @ loss(target - design @ theta) + folded + penalty)``."""

    space: RuleSpace
    design: Design
    target: Array
    weights: Array
    loss: Loss
    penalty: Penalty
    rows: Index
    """The position in the user's table of each row of `design`."""
    folded: Quadratic | None = None
    """Terms with no row of their own: the rows that were condensed, or a majorant's tangent."""
    unit: float = 1.0
    """The size of one unit of loss in the objective that is reported."""
    extra_names: tuple[str, ...] = ()
    """The names of the coefficients that follow the rule's in `theta`."""

    def residual(self, theta: Array) -> Array:
        fitted = self.design.times(theta)
        return np.subtract(self.target, fitted, out=fitted)

    def fit_value(self, theta: Array, residual: Array | None = None) -> float:
        """The objective without its penalty, and before `unit`."""
        residual = self.residual(theta) if residual is None else residual
        folded = self.folded.value_and_gradient(theta)[0] if self.folded else 0.0
        return float(self.weights @ self.loss.value(residual)) + folded

    def take(self, index: Index) -> "ConvexProblem":
        """The problem on some of its rows, with their weights unchanged."""
        return replace(
            self,
            design=Design.dense(self.design.rows(index)),
            target=self.target[index],
            weights=self.weights[index],
            rows=self.rows[index],
        )


@dataclass(frozen=True, eq=False)
class RobustProblem:
    """Minimise the worst case of ``-effect * decision`` over the ambiguity set, plus a penalty.

    Rows are sorted by the size of their effect, and signed by it, so that ``signed @ theta`` is a
    margin: positive where the rule agrees with the effect.
    """

    space: RuleSpace
    signed: Array
    stakes: Array
    """``abs(effect)`` over its mean, in rising order."""
    weights: Array
    """Each row's share of the population."""
    rows: Index
    order: Index
    """Where each row stood before sorting."""
    c: float
    k: float
    penalty: Penalty

    @classmethod
    def from_effects(
        cls,
        space: RuleSpace,
        features: Array,
        effect: Array,
        weights: Array,
        rows: Index,
        *,
        c: float = 1.0,
        k: float = 2.0,
        alpha: float = 0.0,
    ) -> "RobustProblem":
        """The problem for standardised `features` (ones first) and each row's `effect`."""
        stakes = np.abs(effect) if effect.any() else np.ones(len(effect))  # no effect: treat no one
        order = np.argsort(stakes, kind="stable")
        shares = weights[order] / weights.sum()
        stakes = stakes[order]
        signed = Design(((space.mix(features), np.where(effect > 0, 1.0, -1.0)),)).rows(order)
        scale = shares @ stakes
        penalty = Penalty.on_slopes(space.size, ridge=alpha)
        return cls(space, signed, stakes / scale, shares, rows[order], order, c, k, penalty)

    @property
    def alpha(self) -> float:
        return float(self.penalty.ridge[-1])

    @cached_property
    def effect(self) -> Array:
        return self.stakes * self.signed[:, 0]

    @cached_property
    def atoms(self) -> Array:
        """Every loss that a row can bring, in rising order: all rows right, then all wrong."""
        return np.concatenate([-self.stakes[::-1], self.stakes])

    def tuned(self, *, c: float | None = None, alpha: float | None = None) -> "RobustProblem":
        """The same rows with another radius or penalty."""
        penalty = self.penalty if alpha is None else Penalty.on_slopes(self.space.size, alpha)
        return replace(self, c=self.c if c is None else c, penalty=penalty)

    def take(self, index: Index) -> "RobustProblem":
        """The problem on the rows `index`, given in rising order."""
        return replace(
            self,
            signed=Design.dense(self.signed).rows(index),
            stakes=self.stakes[index],
            weights=self.weights[index] / self.weights[index].sum(),
            rows=self.rows[index],
            order=self.order[index],
        )


def conjugate(k: float) -> float:
    """k*, with ``1 / k + 1 / k* = 1``."""
    return 1.0 if math.isinf(k) else k / (k - 1.0)
