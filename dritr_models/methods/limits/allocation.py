"""Moving a rule as little as it takes for its recommendations to meet budgets and rate gaps.

A rule is a row of coefficients for each arm, in the user's units, as `predict` will use them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from dritr_models.algorithms.engine import Engine
from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.errors import InfeasibleError
from dritr_models.core.space import RuleSpace
from dritr_models.data.by_arm import Cap
from dritr_models.formulations.capacity import build_nearest
from dritr_models.formulations.editing import Scope
from dritr_models.methods.limits.shares import ROUNDING, Grouping, Patients, lead_of

_ROWS_PER_ROUND, _ROUNDS = 100, 40
_HALVINGS, _TILTS_PER_GROUP = 14, 10
_PASSES = (0.5, 0.7, 0.7, 0.8, 0.8, 0.9, 0.9, 0.9)
"""The share of the earlier tilts that each further pass keeps."""
_BIDS = 2_000
"""Patients whom one full arm turns away can overfill another, and so on back and forth."""


@dataclass(frozen=True, eq=False)
class Allocator:
    """The limits on a rule's recommendations, and the engine whose edits must go on holding."""

    space: RuleSpace
    rows: Index
    """The fitting rows, for edits that read scores."""
    caps: Sequence[Cap]
    capped: Sequence[Patients]
    """Every cap holds on each of these."""
    groupings: Sequence[Grouping]
    engine: Engine

    def allows(self, rule: Array) -> bool:
        return self.exceeded(rule) is None and self._widest_gap(rule) is None

    def exceeded(self, rule: Array) -> Cap | None:
        """The first cap that the rule breaks."""
        return next(
            (cap for cap in self.caps if self.share(rule, cap) > cap.limit + ROUNDING), None
        )

    def share(self, rule: Array, cap: Cap) -> float:
        return max(some.share(self._gets(rule, cap.arms, some)) for some in self.capped)

    def scores(self, rule: Array, patients: Patients) -> Array:
        return self.space.scores(patients.features, self.space.to_scaled(rule))

    def settle(self, rule: Array) -> Array:
        """A rule near `rule` that meets every limit, and keeps best to its scores."""
        capped = self._within_budget(rule)
        if self._widest_gap(capped) is None:
            return capped
        options = list(self._tilted(rule, capped, np.ones(self.space.size, dtype=bool)))
        used = np.append(True, rule[:, 1:].any(axis=0))
        if not used.all() and not (self.allows(options[0]) and options[0][1:, used].all()):
            options += self._tilted(rule, capped, used)  # edits may keep the others out
        allowed = list(filter(self.allows, options)) or list(filter(self.allows, self._blunt(rule)))
        if not allowed:
            self.give_up()
        patients = self.groupings[0].patients
        gains, everyone = self.scores(rule, patients), np.arange(len(patients.weights))
        return max(
            allowed,
            key=lambda x: patients.weights @ gains[everyone, self.scores(x, patients).argmax(1)],
        )

    def nearest(self, theta: Array, held: Array | None = None) -> Array:
        """The rule closest to `theta` that meets the edits, with ``held @ theta`` below 0."""
        engine = replace(self.engine.up_to(Scope.SCORES), solver=None)
        if not engine.edits:
            return self.space.to_original(theta)
        rows = self.rows if engine.scope is Scope.SCORES else None
        edits = (engine.give_data, *engine.edits)
        original = engine.solve(build_nearest(self.space, edits, rows, theta, held)).original
        assert original is not None
        return original

    def give_up(self) -> NoReturn:
        limits = [*map(str, self.caps), *dict.fromkeys(str(x.gap) for x in self.groupings)]
        edits = "the edits and " if self.engine.edits else ""
        raise InfeasibleError(
            f"No rule was found that meets {edits}{' and '.join(limits)}. Loosen the limit, or any "
            "edits: above all those on the intercept or on patients' scores.",
            tuple(limits),
        )

    def _gets(self, rule: Array, arms: Mask, patients: Patients) -> Mask:
        """Who may get one of `arms`. A near-tie counts, unless no intercept can round it up."""
        can_round_up = rule[:, 0].any() or arms[0]
        margin = -self._tie(rule) if can_round_up else self._tie(rule)
        return lead_of(arms, self.scores(rule, patients)) > margin

    def _rates(self, rule: Array, grouping: Grouping) -> Array:
        return grouping.rates(self._gets(rule, grouping.arms, grouping.patients))

    def _lowered(self, rule: Array, arms: Mask, cut: float) -> Array:
        lowered = rule.copy()
        lowered[arms, 0] -= cut * self.space.unit
        return lowered - lowered[0]

    def _tilted(self, rule: Array, capped: Array, used: Mask) -> Iterator[Array]:
        """Tilt the score from the group treated most to the one treated least, again and again.

        The optimum under a rate gap puts a price on each group: the limit's Lagrange multipliers.
        Each tilt raises one of them just far enough. With several, later tilts can make earlier
        ones needless, so each further pass takes a share of them all back and tilts again.
        """
        theta = start = self.space.to_scaled(rule)
        groups = sum(len(grouping.sizes) for grouping in self.groupings)
        for kept in _PASSES[: 2 if self.engine.edits else None]:
            tilts = 0
            while tilts < _TILTS_PER_GROUP * groups and (widest := self._widest_gap(capped)):
                if (narrowed := self._narrow(theta, *widest, used)) is None:
                    break
                (theta, capped), tilts = narrowed, tilts + 1
            yield capped
            if (tilts <= 1 and kept == _PASSES[0]) or self.engine.clock.has_used():
                return
            theta = start + kept * (theta - start)
            capped = self._within_budget(self.nearest(theta))

    def _widest_gap(self, rule: Array) -> tuple[Grouping, int, int] | None:
        """The grouping furthest past its limit, with the groups treated most and least."""
        widest, found = ROUNDING, None
        for grouping in self.groupings:
            rates = self._rates(rule, grouping)
            high, low = int(np.nanargmax(rates)), int(np.nanargmin(rates))
            if (excess := rates[high] - rates[low] - grouping.gap.limit) > widest:
                widest, found = excess, (grouping, high, low)
        return found

    def _narrow(
        self, theta: Array, grouping: Grouping, high: int, low: int, used: Mask
    ) -> tuple[Array, Array] | None:
        """The least tilt of `theta` that brings two groups within the limit, and its rule."""
        tilt = self.space.from_arms(np.outer(grouping.arms, grouping.tilt(high, low, used)))
        tilt *= np.linalg.norm(theta[self.space.slopes]) or 1.0
        too_little, enough, found = 0.0, np.inf, None
        limit, overshoots = grouping.gap.limit + ROUNDING, False
        for _ in range(_HALVINGS):
            step = (too_little + enough) / 2 if found else 4 * too_little or 0.25
            rule = self._within_budget(self.nearest(theta - step * tilt))
            rates = self._rates(rule, grouping)
            if rates[high] - rates[low] <= limit:
                enough, found = step, (theta - step * tilt, rule)
                overshoots = rates[low] - rates[high] > limit
            else:
                too_little = step
            if too_little > 100 or (found and self.engine.clock.has_used()):
                break
        return None if overshoots else found

    def _blunt(self, rule: Array) -> Iterator[Array]:
        """The last resort: other thresholds, as far as one arm for everyone, which has no gap."""
        arms, space = self.groupings[0].arms, self.space
        lead = lead_of(arms, self.scores(rule, self.groupings[0].patients))
        cuts = np.quantile(lead, np.linspace(0, 1, 41))
        cuts += (1e-6 * (np.ptp(cuts) or 1.0)) * np.append(-1, np.ones(40))
        yield from (self.nearest(space.to_scaled(self._lowered(rule, arms, cut))) for cut in cuts)
        for arm in np.eye(len(space.arms)):
            yield self.nearest(space.from_arms(np.outer(arm, np.eye(space.size)[0])))

    def _within_budget(self, rule: Array) -> Array:
        """Lower the intercepts of each arm that is over its cap, as if its price rose."""
        lowered = rule
        for _ in range(_BIDS):
            if (cap := self.exceeded(lowered)) is None:
                if lowered is rule or not self.engine.edits:
                    return lowered
                return self._hold_out(self.space.to_scaled(lowered))
            tie = self._tie(lowered)
            leads = [(some, lead_of(cap.arms, self.scores(lowered, some))) for some in self.capped]
            cut = max(
                some.cut(lead, cap.limit, tie)
                for some, lead in leads
                if some.share(lead > -tie) > cap.limit
            )
            lowered = self._lowered(lowered, cap.arms, cut)
        return self.give_up()

    def _hold_out(self, target: Array) -> Array:
        """The budget by constraints: hold the lowest-ranked patients out, a few more each round."""
        held = np.empty((0, len(target)))
        for _ in range(_ROUNDS):
            rule = self.nearest(target, held)
            if (cap := self.exceeded(rule)) is None:
                return rule
            patients = max(self.capped, key=lambda x: x.share(self._gets(rule, cap.arms, x)))
            scores, tie = self.scores(rule, patients), self._tie(rule)
            lead = lead_of(cap.arms, scores)
            # Those whom the edits keep in, though they are held out, go first in the queue.
            rank, stuck = lead.copy(), held @ self.space.to_scaled(rule)
            for height in stuck[stuck > -tie]:
                rank[np.abs(lead - height) <= tie] += 2 * np.ptp(lead) + 1
            extra = self._gets(rule, cap.arms, patients) & (
                rank < patients.cut(rank, cap.limit, tie)
            )
            if (rank[extra] > lead[extra]).any():
                break
            distinct = np.flatnonzero(extra)[np.unique(-lead[extra], return_index=True)[1]]
            rows = distinct[:_ROWS_PER_ROUND]
            inside, outside = (
                np.where(arms, scores[rows], -np.inf).argmax(axis=1)
                for arms in (cap.arms, ~cap.arms)
            )
            held = np.vstack([held, self.space.leads(patients.features[rows], inside, outside)])
        return self.give_up()

    def _tie(self, rule: Array) -> float:
        """Scores this close may change places when `predict` adds them up in original units."""
        sizes = np.append(1.0, np.abs(self.space.center) + 1e3 * self.space.spread)
        return float(1e-14 * (np.abs(rule) @ sizes).sum() / self.space.unit)
