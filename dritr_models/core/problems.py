"""The problems that the formulations write down, as immutable records of arrays.

Their unknown is `theta`, which `core.space` describes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dritr_models.core.ambiguity import NO_SHIFT, Ambiguity
from dritr_models.core.arrays import Array, Index
from dritr_models.core.design import Design
from dritr_models.core.losses import Loss
from dritr_models.core.populations import Cells, Populations
from dritr_models.core.space import RuleSpace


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
    def on_slopes(cls, space: RuleSpace, ridge: float = 0.0) -> "Penalty":
        """The same ridge penalty on each of the rule's slopes."""
        penalty = cls(np.zeros(space.width), np.zeros(space.width))
        penalty.ridge[space.slopes] = ridge
        return penalty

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
    pairs: Index | None = None
    """Where a patient has several rows, the better and the worse arm that each one compares."""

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
            pairs=None if self.pairs is None else self.pairs[index],
        )


def centred_losses(rewards: Array, risk: str = "value") -> Array:
    """Twice what each arm falls short of a patient's reference.

    For "value" that is midway between their two best arms, so that a useless arm changes nothing.
    For "regret" it is their best arm.
    """
    second, best = np.sort(rewards, axis=1)[:, -2:].T
    other = best if risk == "regret" else second
    return (best[:, None] - rewards) + (other[:, None] - rewards)


@dataclass(frozen=True, eq=False)
class RobustProblem:
    """Minimise the worst case of the chosen arm's loss over the ambiguity set, plus a penalty.

    The smoothed risk compares each patient's arms in pairs. A pair's margin is the better arm's
    score less the worse one's, so it is positive where the rule agrees with the losses.
    """

    space: RuleSpace
    features: Array
    """Each patient's row, as `theta` multiplies it."""
    losses: Array
    """A column for each arm."""
    weights: Array
    """Each patient's share of the population."""
    rows: Index
    """Each patient's position in the user's table."""
    penalty: Penalty
    ambiguity: Ambiguity = NO_SHIFT
    all_pairs: bool = False
    """Whether every two arms are compared, and not just the best with each of the others."""
    populations: Populations | None = None
    """A declared set, with any ball of its own. It takes the place of `ambiguity`."""
    indecision: float = 0.0
    """With `populations.corners`, the price of `RampRisk.variance`, which they cannot exploit."""
    is_damped: bool = False
    """Whether a mixture's majorant charges for neglecting a population, as no Newton step does."""

    @classmethod
    def from_rewards(
        cls,
        space: RuleSpace,
        features: Array,
        rewards: Array,
        weights: Array,
        rows: Index,
        risk: str = "value",
    ) -> "RobustProblem":
        """The problem for standardised `features`, with no ambiguity and no penalty yet.

        Losses are `centred_losses`, over the mean distance between a patient's two best arms.
        """
        if (rewards == rewards[:, :1]).all():  # nothing to choose by: everyone gets the first arm
            rewards = rewards + np.eye(len(space.arms))[0]
        second, best = np.sort(rewards, axis=1)[:, -2:].T
        scale = (weights @ (best - second) or weights @ np.ptp(rewards, axis=1)) / weights.sum()
        losses = centred_losses(rewards, risk) / scale
        problem = cls(space, space.mix(features), losses, weights, rows, Penalty.on_slopes(space))
        # In this order the user's has no effect on a sample, and the worst case sorts quickly.
        return problem.take(np.argsort(best - second, kind="stable"))

    @property
    def alpha(self) -> float:
        return float(self.penalty.ridge[-1])

    @cached_property
    def pairs(self) -> "Pairs":
        return Pairs.of(self)

    @cached_property
    def cells(self) -> Cells:
        assert self.populations is not None
        return Cells.of(self.populations, self.weights)

    def tuned(self, *, c: float | None = None, alpha: float | None = None) -> "RobustProblem":
        """The same rows with another radius or penalty."""
        tuned = replace(
            self,
            ambiguity=self.ambiguity if c is None else replace(self.ambiguity, c=c),
            penalty=self.penalty if alpha is None else Penalty.on_slopes(self.space, alpha),
        )
        vars(tuned)["pairs"] = self.pairs  # they depend on neither, and are costly
        if self.populations is not None:
            vars(tuned)["cells"] = self.cells
        return tuned

    def take(self, index: Index) -> "RobustProblem":
        weights = self.weights[index] / self.weights[index].sum()
        return replace(
            self,
            features=Design.dense(self.features).rows(index),
            losses=self.losses[index],
            weights=weights,
            rows=self.rows[index],
            populations=self.populations and self.populations.take(index, weights),
        )

    def decide(self, theta: Array) -> Index:
        return self.space.decide(self.features, theta)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The comparisons of a `RobustProblem`: all patients' first pair, then all their second."""

    ranking: Index
    """The arms from best to worst: a row for each rank, and a column for each patient."""
    losses: Array
    """The losses of `ranking`."""
    transfers: Array
    """A column for each pair: -1 at the rank of its better arm, and 1 at that of its worse."""
    signed: Design
    """``signed.times(theta)`` is the margins."""
    order: Index
    atoms: Array
    """Every loss in rising order, which is ``losses.ravel()[order]``."""

    @classmethod
    def of(cls, problem: RobustProblem) -> "Pairs":
        ranking = np.argsort(problem.losses, axis=1, kind="stable").T
        losses, count = np.take_along_axis(problem.losses.T, ranking, axis=0), len(ranking)
        ranks = list(combinations(range(count), 2))
        better, worse = np.array(ranks if problem.all_pairs else ranks[: count - 1]).T
        contrasts, features = problem.space.contrasts, problem.features
        factors = contrasts[ranking[better].ravel()] - contrasts[ranking[worse].ravel()]
        repeated = features if len(better) == 1 else np.tile(features.T, len(better)).T
        signed = Design.of(*((repeated, factor) for factor in np.ascontiguousarray(factors.T)))
        transfers = np.eye(count)[:, worse] - np.eye(count)[:, better]
        order = np.argsort(losses, axis=None, kind="stable")
        return cls(ranking, losses, transfers, signed, order, losses.ravel()[order])

    @cached_property
    def stakes(self) -> Array:
        """Half of what each pair's worse arm adds to the loss."""
        return (self.transfers.T @ self.losses).ravel() / 2

    @cached_property
    def arms(self) -> Index | None:
        """The better and the worse arm of each pair; None if each patient has only one."""
        if self.transfers.shape[1] == 1:
            return None
        ends = self.transfers.argmin(axis=0), self.transfers.argmax(axis=0)
        return np.column_stack([self.ranking[end].ravel() for end in ends])

    def for_each(self, by_patient: NDArray[Any]) -> NDArray[Any]:
        """A patient's value for each of their pairs."""
        count = self.transfers.shape[1]
        return by_patient if count == 1 else np.tile(by_patient, count)
