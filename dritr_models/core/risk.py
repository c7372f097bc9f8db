"""The DR-ITR risk of a rule: its value, its derivatives and its convex majorant.

With the ramp ψ, each pair of a patient's arms is decided wrongly with "probability"
``ψ(margin) / 2``, which moves that much of the patient to the worse arm's loss. The risk is the
worst case of the loss that results.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dritr_models.core.ambiguity import Dual, excess_over_each
from dritr_models.core.arrays import Array, Index
from dritr_models.core.losses import HALF_RAMP, ramp
from dritr_models.core.populations import BARRIERS
from dritr_models.core.problems import ConvexProblem, Quadratic, RobustProblem
from dritr_models.core.tilting import Tilt, solve_tilt

_HEAVIEST = 1e6
"""A row this heavy leaves the others too few digits."""
_LARGEST_POWER = 1e13
"""Keeps a row that is decided right with certainty from a weight near overflow."""
_SMOOTHING = 0.004
"""About how far a declared set's worst case is rounded off, in units of the mean stake."""
_NEGLIGIBLE_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class RampRisk:
    """The risk at `theta`, after the exact step in (η, λ)."""

    problem: RobustProblem
    theta: Array
    margin: Array
    dual: Dual

    @classmethod
    def at(cls, problem: RobustProblem, theta: Array, eta: float | None = None) -> "RampRisk":
        """Evaluate the risk; `eta` is a guess that speeds up the search."""
        margin = problem.pairs.signed.times(theta)
        if problem.populations is not None:
            kind = _TiltedRisk if problem.cells.members is None else _MixtureRisk
            return kind.of(problem, theta, margin)
        dual = problem.ambiguity.solve_dual(problem.pairs.atoms, _atom_mass(problem, margin), eta)
        return cls(problem, theta, margin, dual)

    @property
    def value(self) -> float:
        return self.dual.risk

    @property
    def mass(self) -> Array:
        """The probability of each of the pairs' `atoms`. It is too large to keep."""
        return _atom_mass(self.problem, self.margin)

    @property
    def patient_losses(self) -> Array:
        """Each patient's smoothed loss."""
        return _patient_losses(self.problem, self.margin)

    @property
    def variance(self) -> float:
        """The mean variance of a patient's loss, were the smoothed decisions drawn by lot."""
        return _variance(self.problem, self.margin)

    @property
    def is_sound(self) -> bool:
        """False at λ = 0, where the risk is one row's loss and no longer depends on the rule."""
        return self.dual.lam > 0

    @property
    def is_resolvable(self) -> bool:
        """False also where λ is so near 0 that a few rows' weights swamp all others' digits."""
        in_play = self.margin < 1.01
        return self.is_sound and self.row_weights.max(where=in_play, initial=0) < _HEAVIEST

    @cached_property
    def row_weights(self) -> Array:
        """Each row's weight on ``ψ(margin)`` with (η, λ) held fixed.

        As ``ψ(u) + ψ(-u) = 2``, this is the difference of the paper's two weights for the row.
        """
        pairs, ambiguity = self.problem.pairs, self.problem.ambiguity
        if not ambiguity.has_shift:
            return pairs.for_each(self.problem.weights) * pairs.stakes
        power = ambiguity.power
        return self._contrast(power) * (ambiguity.c * self.dual.lam / (2 * power))

    def unrounded(self) -> "RampRisk":
        """This risk with the true worst case as its value, which a search rounds off."""
        return self

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient and Hessian of the risk in `theta`, with (η, λ) following it."""
        signed = self.problem.pairs.signed
        closeness = np.maximum(1.0 - np.abs(self.margin), 0.0)
        gradient = -2.0 * signed.weighted_sum(self.row_weights * closeness)
        bend = self.row_weights * np.copysign(2.0 * (closeness > 0), self.margin)
        return gradient, signed.gram(bend) + self._response(gradient, closeness)

    def majorant(self) -> ConvexProblem:
        """The convex problem that lies above the risk and touches it at `theta`: equation (6)."""
        problem, pairs, weights = self.problem, self.problem.pairs, self.row_weights
        convex_part = weights @ HALF_RAMP.value(1.0 - self.margin)
        tangent = pairs.signed.weighted_sum(weights * HALF_RAMP.value_and_slope(-self.margin)[1])
        return ConvexProblem(
            space=problem.space,
            design=pairs.signed,
            target=np.broadcast_to(1.0, len(weights)),
            weights=weights,
            loss=HALF_RAMP,
            penalty=problem.penalty,
            rows=pairs.for_each(problem.rows),
            folded=Quadratic(self.theta, self.value - float(convex_part), tangent),
            pairs=pairs.arms,
        )

    def near_optimal_knots(self, slack: float) -> list[Dual]:
        """For k = ∞, the other values of η whose objective is within `slack` of the best."""
        atoms = self.problem.pairs.atoms
        lam = excess_over_each(atoms, self.mass)
        risk = self.problem.ambiguity.c * lam + atoms
        near = (risk <= self.value + slack) & (lam > 0) & (atoms != self.dual.eta)
        return [Dual(*knot) for knot in zip(atoms[near], lam[near], risk[near], strict=True)]

    def _contrast(self, power: float) -> Array:
        """Each row's share times ``((loss - η)₊ / λ) ** power``, if wrong minus if right."""
        problem, pairs = self.problem, self.problem.pairs
        cap = _LARGEST_POWER ** (1 / problem.ambiguity.power)
        powers = ((pairs.losses - self.dual.eta) / self.dual.lam).clip(0.0, cap)
        if power != 1:
            powers **= power
        return (pairs.transfers.T @ powers * problem.weights).ravel()

    def _response(self, gradient: Array, closeness: Array) -> Array | float:
        """How the Hessian changes because (η, λ) move with `theta`: a Schur complement."""
        pairs, lam, ambiguity = self.problem.pairs, self.dual.lam, self.problem.ambiguity
        if not ambiguity.has_shift or math.isinf(ambiguity.k):
            return 0.0
        c, power = ambiguity.c, ambiguity.power
        first = pairs.atoms.searchsorted(self.dual.eta + 1e-6 * lam)
        excess = (pairs.atoms[first:] - self.dual.eta) / lam
        in_eta = c * float(self.mass[first:] @ np.minimum(excess, 1e8) ** (power - 2))
        rate = (power - 1) / lam
        by_lam = -rate * gradient
        by_eta = c * pairs.signed.weighted_sum(self._contrast(power - 1) * closeness) - by_lam / c
        response = np.outer(by_lam, by_lam) / c
        response += np.outer(by_eta, by_eta) / max(in_eta - 1 / c, 1e-12)
        return -response / rate


@dataclass(frozen=True, eq=False)
class _DeclaredRisk(RampRisk):
    """The risk over a declared set. No ratio exceeds a row's whole share, so it is always sound."""

    @property
    def is_resolvable(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class _TiltedRisk(_DeclaredRisk):
    """The risk over a set that reweights single rows.

    As under the ball, a patient's share on each arm is reweighted apart, so a rule gains nothing by
    indecision. With the multipliers held fixed, the majorant lies above the risk.
    """

    tilt: Tilt

    @classmethod
    def of(cls, problem: RobustProblem, theta: Array, margin: Array) -> RampRisk:
        cells, losses = problem.cells, problem.pairs.losses
        limits, mass = cells.repeated(len(losses)), _rank_mass(problem, margin).ravel()
        tilt = solve_tilt(limits, losses.ravel(), mass, _SMOOTHING, cells.recent.get("multipliers"))
        cells.recent["multipliers"] = tilt.multipliers
        return cls(problem, theta, margin, Dual(-math.inf, math.inf, tilt.value), tilt)

    def unrounded(self) -> RampRisk:
        near = self.tilt
        sharper = (solve_tilt(near.limits, near.loss, near.mass, x) for x in BARRIERS)
        tilt = next((x for x in sharper if x.is_solved), near)
        return replace(self, dual=replace(self.dual, risk=tilt.bound))

    @cached_property
    def row_weights(self) -> Array:
        return np.maximum(self._moved(self.tilt.gains), 0.0) / 2

    def _moved(self, by_arm: Array) -> Array:
        """Each pair's share times its change in `by_arm`, if it is decided wrongly."""
        pairs = self.problem.pairs
        change = pairs.transfers.T @ by_arm.reshape(pairs.losses.shape)
        return (change * self.problem.weights).ravel()

    def _response(self, gradient: Array, closeness: Array) -> Array:
        signed = self.problem.pairs.signed
        pull = np.array([signed.weighted_sum(self._moved(h) * closeness) for h in self.tilt.terms])
        return -pull.T @ self.tilt.solve_hessian(pull)


@dataclass(frozen=True, eq=False)
class _MixtureRisk(_DeclaredRisk):
    """The risk over mixtures of a few populations. Its majorant is that of the worst mixture."""

    mixture: Array
    """Each population's share in the worst mixture."""
    tilt: Tilt | None

    @classmethod
    def of(cls, problem: RobustProblem, theta: Array, margin: Array) -> RampRisk:
        cells, tilt = problem.cells, None
        loss = cells.average(_patient_losses(problem, margin))
        if cells.is_simplex:
            odds = np.exp((loss - loss.max()) / _SMOOTHING)
            value, mixture = loss.max() + _SMOOTHING * math.log(odds.mean()), odds / odds.sum()
        else:
            guess = cells.recent.get("multipliers")
            tilt = solve_tilt(cells.limits, loss, cells.mass, _SMOOTHING, guess)
            cells.recent["multipliers"] = tilt.multipliers
            value, mixture = tilt.value, tilt.ratio * cells.mass
        if problem.indecision:
            value += problem.indecision * _variance(problem, margin)
        return cls(problem, theta, margin, Dual(-math.inf, math.inf, float(value)), mixture, tilt)

    def unrounded(self) -> RampRisk:
        cells = self.problem.cells
        loss = cells.average(self.patient_losses)
        worst = float((cells.worst_ratio(loss) * cells.mass) @ loss)
        value = worst + self.problem.indecision * self.variance
        return replace(self, dual=replace(self.dual, risk=value))

    def derivatives(self) -> tuple[Array, Array]:
        gradient, hessian = super().derivatives()
        if not self.problem.indecision:
            return gradient, hessian
        slope, bend = self._indecision_derivatives()
        signed = self.problem.pairs.signed
        return gradient + signed.weighted_sum(slope), hessian + signed.gram(bend)

    def majorant(self) -> ConvexProblem:
        majorant, problem = super().majorant(), self.problem
        tangent, hessian = np.zeros_like(self.theta), None
        if problem.indecision:
            tangent = problem.pairs.signed.weighted_sum(self._indecision_derivatives()[0])
        if problem.is_damped:
            # A population overtakes the worst sooner, the smaller the gap between them.
            loss = problem.cells.average(self.patient_losses)
            slopes = self._slopes(np.arange(len(loss)))
            apart = slopes - self.mixture @ slopes
            gaps = np.maximum(np.abs(loss - self.mixture @ loss), 2 * _SMOOTHING)
            hessian = apart.T / (2 * gaps) @ apart
        added = Quadratic(self.theta, 0.0, tangent, hessian)
        return replace(majorant, folded=added.plus(majorant.folded))

    def _slopes(self, chosen: Index) -> Array:
        """The gradient of each chosen population's mean loss, and 0 for the others."""
        signed, count = self.problem.pairs.signed, len(self.mixture)
        slopes, closeness = np.zeros((count, signed.width)), (1.0 - np.abs(self.margin)).clip(0)
        for cell in chosen:
            alone = self._weights_in(1.0 * (np.arange(count) == cell))
            slopes[cell] = -2.0 * signed.weighted_sum(alone * closeness)
        return slopes

    def _indecision_derivatives(self) -> tuple[Array, Array]:
        """The first two derivatives of the price of indecision, in each margin."""
        problem, closeness = self.problem, np.maximum(1.0 - np.abs(self.margin), 0.0)
        price = problem.indecision * problem.pairs.for_each(problem.weights)
        price, lean = 4 * price * problem.pairs.stakes**2, 1.0 - ramp(self.margin)
        bend = np.abs(lean) * (closeness > 0) - 2 * closeness**2
        return -price * lean * closeness, price * bend

    @cached_property
    def row_weights(self) -> Array:
        return self._weights_in(self.mixture)

    def _weights_in(self, mixture: Array) -> Array:
        problem, cells = self.problem, self.problem.cells
        shares = cells.to_rows(mixture / cells.mass) * problem.weights
        return problem.pairs.for_each(shares) * problem.pairs.stakes

    def _response(self, gradient: Array, closeness: Array) -> Array:
        """The curvature from the mixture's shift toward whichever population the rule neglects."""
        slopes = self._slopes(np.flatnonzero(self.mixture > _NEGLIGIBLE_SHARE))
        if self.tilt is None:
            return (slopes - gradient).T * self.mixture @ (slopes - gradient) / _SMOOTHING
        limits, growth = self.tilt.slopes
        pull = limits * growth @ slopes
        return slopes.T * growth @ slopes - pull.T @ self.tilt.solve_hessian(pull)


def decision_risk(problem: RobustProblem, decisions: Index) -> float:
    """The worst case of the loss when each patient gets the arm in `decisions`."""
    if problem.populations is not None:
        losses = problem.losses[np.arange(len(decisions)), decisions]
        return -problem.populations.worst_case(-losses, problem.weights).value
    pairs = problem.pairs
    mass = (pairs.ranking == decisions) * problem.weights
    return problem.ambiguity.solve_dual(pairs.atoms, mass.ravel()[pairs.order]).risk


def _patient_losses(problem: RobustProblem, margin: Array) -> Array:
    added = (ramp(margin) * problem.pairs.stakes).reshape(-1, len(problem.weights))
    return problem.pairs.losses[0] + added.sum(axis=0)


def _variance(problem: RobustProblem, margin: Array) -> float:
    pairs, wrong = problem.pairs, ramp(margin)
    return float(pairs.for_each(problem.weights) @ (pairs.stakes**2 * wrong * (2 - wrong)))


def _atom_mass(problem: RobustProblem, margin: Array) -> Array:
    return _rank_mass(problem, margin).ravel()[problem.pairs.order]


def _rank_mass(problem: RobustProblem, margin: Array) -> Array:
    """The probability of each of the pairs' `losses`."""
    wrong = ramp(margin).reshape(-1, len(problem.weights)) * (problem.weights / 2)
    mass = problem.pairs.transfers @ wrong
    mass[0] += problem.weights
    return mass
