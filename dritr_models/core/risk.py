"""The DR-ITR risk of a rule: its value, its derivatives and its convex majorant.

With the ramp ψ, row i is decided wrongly with "probability" ``ψ(margin[i]) / 2`` and then loses its
stake; otherwise it gains it. The risk is the worst case of that loss.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.core.design import Design
from dritr_models.core.losses import HALF_RAMP, ramp
from dritr_models.core.problems import ConvexProblem, Quadratic, RobustProblem, conjugate
from dritr_models.core.worst_case import Dual, solve_dual

_HEAVIEST = 1e6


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
        margin = problem.signed @ theta
        mass = _atom_mass(problem, ramp(margin) / 2)
        dual = solve_dual(problem.atoms, mass, problem.c, problem.k, eta)
        return cls(problem, theta, margin, dual)

    @property
    def value(self) -> float:
        return self.dual.risk

    @property
    def mass(self) -> Array:
        """The probability of each of the problem's `atoms`. It is too large to keep."""
        return _atom_mass(self.problem, ramp(self.margin) / 2)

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
        problem = self.problem
        if problem.c == 1:
            return problem.weights * problem.stakes
        power = conjugate(problem.k)
        return self._contrast(power) * (problem.c * self.dual.lam / (2 * power))

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient and Hessian of the risk in `theta`, with (η, λ) following it."""
        signed = self.problem.signed
        closeness = np.maximum(1.0 - np.abs(self.margin), 0.0)
        gradient = -2.0 * ((self.row_weights * closeness) @ signed)
        bend = self.row_weights * np.copysign(2.0 * (closeness > 0), self.margin)
        hessian = Design.dense(signed).gram(bend)
        if self.problem.c > 1 and math.isfinite(self.problem.k):
            hessian -= self._dual_response(gradient, closeness)
        return gradient, hessian

    def majorant(self) -> ConvexProblem:
        """The convex problem that lies above the risk and touches it at `theta`: equation (6)."""
        problem, weights = self.problem, self.row_weights
        convex_part = weights @ HALF_RAMP.value(1.0 - self.margin)
        tangent = (weights * HALF_RAMP.value_and_slope(-self.margin)[1]) @ problem.signed
        return ConvexProblem(
            space=problem.space,
            design=Design.dense(problem.signed),
            target=np.broadcast_to(1.0, len(weights)),
            weights=weights,
            loss=HALF_RAMP,
            penalty=problem.penalty,
            rows=problem.rows,
            folded=Quadratic(self.theta, self.value - float(convex_part), tangent),
        )

    def near_optimal_knots(self, slack: float) -> list[Dual]:
        """For k = ∞, the other values of η whose objective is within `slack` of the best."""
        atoms, mass = self.problem.atoms[::-1], self.mass[::-1]
        lam = (mass * atoms).cumsum() - atoms * mass.cumsum()
        risk = self.problem.c * lam + atoms
        near = (risk <= self.value + slack) & (lam > 0) & (atoms != self.dual.eta)
        return [Dual(*knot) for knot in zip(atoms[near], lam[near], risk[near], strict=True)]

    def _contrast(self, power: float) -> Array:
        """Each row's share times ``((loss - η)₊ / λ) ** power``, if wrong minus if right."""
        problem, (eta, lam) = self.problem, (self.dual.eta, self.dual.lam)
        # The cap keeps a row that is decided right with certainty from a weight near overflow.
        cap = 1e13 ** (1 / conjugate(problem.k))
        powers = ((problem.atoms - eta) / lam).clip(0.0, cap)
        if power != 1:
            powers **= power
        count = len(problem.stakes)
        return problem.weights * (powers[count:] - powers[count - 1 :: -1])

    def _dual_response(self, gradient: Array, closeness: Array) -> Array:
        """What the Hessian loses because (η, λ) move with `theta`: a Schur complement."""
        problem, power, lam = self.problem, conjugate(self.problem.k), self.dual.lam
        first = problem.atoms.searchsorted(self.dual.eta + 1e-6 * lam)
        excess = (problem.atoms[first:] - self.dual.eta) / lam
        in_eta = problem.c * float(self.mass[first:] @ np.minimum(excess, 1e8) ** (power - 2))
        rate = (power - 1) / lam
        by_lam = -rate * gradient
        by_eta = problem.c * ((self._contrast(power - 1) * closeness) @ problem.signed)
        by_eta -= by_lam / problem.c
        response = np.outer(by_lam, by_lam) / problem.c
        response += np.outer(by_eta, by_eta) / max(in_eta - 1 / problem.c, 1e-12)
        return response / rate


def decision_risk(problem: RobustProblem, margin: Array) -> float:
    """The worst case of the 0-1 loss. A score of exactly 0 means "do not treat"."""
    wrong = np.where(problem.signed[:, 0] > 0, margin <= 0, margin < 0)
    return solve_dual(problem.atoms, _atom_mass(problem, 1.0 * wrong), problem.c, problem.k).risk


def _atom_mass(problem: RobustProblem, chance_wrong: Array) -> Array:
    wrong = problem.weights * chance_wrong
    return np.concatenate([(problem.weights - wrong)[::-1], wrong])
