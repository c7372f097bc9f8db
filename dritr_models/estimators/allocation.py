"""Moving a rule as little as it takes for its recommendations to meet a budget and rate gaps.

A rule is its intercept and coefficients in the user's units, as `predict` will use them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.design import Design
from dritr_models.core.errors import InfeasibleError
from dritr_models.core.problems import RuleSpace
from dritr_models.formulations.capacity import EditedRules, RateGap
from dritr_models.formulations.editing import Reach
from dritr_models.solving.engine import Engine

_ROUNDING = 1e-12
_ROWS_PER_ROUND, _ROUNDS = 100, 40
_HALVINGS, _TILTS_PER_GROUP = 14, 10
_PASSES = (0.5, 0.7, 0.7, 0.8, 0.8, 0.9, 0.9, 0.9)


@dataclass(frozen=True, eq=False)
class Patients:
    """Some patients' features, in the columns of a rule, and their weights."""

    features: Array
    weights: Array

    def share(self, treats: Mask) -> float:
        return float(self.weights @ treats / self.weights.sum())

    def cut(self, score: Array, budget: float, tie: float) -> float:
        """The lowest threshold with at most `budget` above it, clear of every score and tie."""
        order = np.argsort(-score)
        ranked, shares = score[order], np.cumsum(self.weights[order]) / self.weights.sum()
        fitting = int(shares.searchsorted(budget + _ROUNDING, side="right"))
        gaps = np.flatnonzero(-np.diff(ranked[: fitting + 1]) > 4 * tie)
        if len(gaps):
            return float(ranked[gaps[-1] : gaps[-1] + 2].mean())
        return float(ranked[0] + max(1e-3 * (ranked[0] - ranked[-1] or 1.0), 4 * tie))


@dataclass(frozen=True, eq=False)
class Grouping:
    """Patients in the groups that a rate gap compares. Code -1 is in none."""

    gap: RateGap
    patients: Patients
    codes: Index

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes + 1, self.patients.weights)[1:].astype(float)

    def rates(self, treats: Mask) -> Array:
        """The share treated in each group; NaN if it has no patient here."""
        treated = np.bincount(self.codes + 1, self.patients.weights * treats)[1:]
        return treated / np.where(self.sizes > 0, self.sizes, np.nan)

    def tilt(self, high: int, low: int, used: Mask) -> Array:
        """The score of spread 1, on the `used` features, that best tells two groups apart."""
        design, weights = Design.dense(self.patients.features), self.patients.weights
        sides = (self.codes == high) / self.sizes[high] - (self.codes == low) / self.sizes[low]
        gram = design.gram(weights / weights.sum()) * np.outer(used, used)
        theta = used * np.linalg.lstsq(gram, design.weighted_sum(weights * sides))[0]
        return theta / (abs(float(theta @ gram @ theta)) ** 0.5 or 1.0)


@dataclass(frozen=True, eq=False)
class Allocator:
    """The limits on a rule's recommendations, and the edits that must go on holding."""

    space: RuleSpace
    budget: float | None
    capped: Sequence[Patients]
    """The budget holds on each of these."""
    groupings: Sequence[Grouping]
    engine: Engine
    rules: EditedRules

    def allows(self, rule: Array) -> bool:
        return self.is_within_budget(rule) and self._widest_gap(rule) is None

    def is_within_budget(self, rule: Array) -> bool:
        return self.budget is None or self.share(rule) <= self.budget + _ROUNDING

    def share(self, rule: Array) -> float:
        return max(patients.share(self.treats(rule, patients)) for patients in self.capped)

    def treats(self, rule: Array, patients: Patients) -> Mask:
        """A score within rounding of 0 counts as treated, unless no intercept can round it up."""
        return patients.features @ self.scaled(rule) > self._tie(rule) * (-1 if rule[0] else 1)

    def scaled(self, rule: Array) -> Array:
        return self.space.to_scaled(rule[0], rule[1:])

    def settle(self, rule: Array) -> Array:
        """A rule near `rule` that meets every limit, treating those whom it scores highest."""
        capped = self._within_budget(rule)
        if self._widest_gap(capped) is None:
            return capped
        options = list(self._tilted(rule, capped, np.ones(len(rule), dtype=bool)))
        used = np.append(True, rule[1:] != 0)
        if not used.all() and not (self.allows(options[0]) and options[0][used].all()):
            options += self._tilted(rule, capped, used)  # edits may keep the others out
        allowed = list(filter(self.allows, options)) or list(filter(self.allows, self._blunt(rule)))
        if not allowed:
            self.give_up()
        patients = self.groupings[0].patients
        gains = patients.weights * (patients.features @ self.scaled(rule))
        return max(allowed, key=lambda option: gains @ self.treats(option, patients))

    def _tilted(self, rule: Array, capped: Array, used: Mask) -> Iterator[Array]:
        """Tilt the score from the group treated most to the one treated least, again and again.

        The optimum under a rate gap puts a price on each group: the limit's Lagrange multipliers.
        Each tilt raises one of them just far enough. With several, later tilts can make earlier
        ones needless, so each further pass takes a share of them all back and tilts again.
        """
        theta = start = self.scaled(rule)
        groups = sum(len(grouping.sizes) for grouping in self.groupings)
        for kept in _PASSES[: 2 if self.rules.edits else None]:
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
        """The first grouping past its limit, with the groups treated most and least."""
        for grouping in self.groupings:
            rates = grouping.rates(self.treats(rule, grouping.patients))
            if np.nanmax(rates) - np.nanmin(rates) > grouping.gap.limit + _ROUNDING:
                return grouping, int(np.nanargmax(rates)), int(np.nanargmin(rates))
        return None

    def _narrow(
        self, theta: Array, grouping: Grouping, high: int, low: int, used: Mask
    ) -> tuple[Array, Array] | None:
        """The least tilt of `theta` that brings two groups within the limit, and its rule."""
        tilt = grouping.tilt(high, low, used) * (np.linalg.norm(theta[1:]) or 1.0)
        too_little, enough, found = 0.0, np.inf, None
        limit, overshoots = grouping.gap.limit + _ROUNDING, False
        for _ in range(_HALVINGS):
            step = (too_little + enough) / 2 if found else 4 * too_little or 0.25
            rule = self._within_budget(self.nearest(theta - step * tilt))
            rates = grouping.rates(self.treats(rule, grouping.patients))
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
        patients, theta = self.groupings[0].patients, self.scaled(rule)
        ones = np.eye(len(rule))[0]
        if self._intercept_is_free:
            cuts = np.quantile(patients.features @ theta, np.linspace(0, 1, 41))
            cuts += (1e-6 * (np.ptp(cuts) or 1.0)) * np.append(-1, np.ones(40))
            yield from (rule - cut * self.space.unit * ones for cut in cuts)
        yield from (self.nearest(sign * ones) for sign in (-1, 1))

    def _within_budget(self, rule: Array) -> Array:
        if self.budget is None or self.is_within_budget(rule):
            return rule
        theta, tie, lowered = self.scaled(rule), self._tie(rule), rule.copy()
        scores = [patients.features @ theta for patients in self.capped]
        cut = max(
            patients.cut(score, self.budget, tie)
            for patients, score in zip(self.capped, scores, strict=True)
            if patients.share(score > -tie) > self.budget
        )
        lowered[0] -= cut * self.space.unit
        return lowered if self._intercept_is_free else self._hold_out(self.scaled(lowered))

    def _hold_out(self, target: Array) -> Array:
        """The budget by constraints: hold the lowest-ranked patients out, a few more each round."""
        assert self.budget is not None
        held = np.empty((0, len(target)))
        for _ in range(_ROUNDS):
            rule = self.nearest(target, held)
            if self.is_within_budget(rule):
                return rule
            theta, tie = self.scaled(rule), self._tie(rule)
            patients = max(self.capped, key=lambda some: some.share(self.treats(rule, some)))
            score = patients.features @ theta
            # Those whom the edits keep in, though they are held out, go first in the queue.
            stuck = held[held @ theta > -tie]
            rank = score.copy()
            for row in stuck:
                rank[np.abs(score - row @ theta) <= tie] += 2 * np.ptp(score) + 1
            extra = self.treats(rule, patients) & (rank < patients.cut(rank, self.budget, tie))
            if (rank[extra] > score[extra]).any():
                break
            distinct = np.flatnonzero(extra)[np.unique(-score[extra], return_index=True)[1]]
            held = np.vstack([held, patients.features[distinct[:_ROWS_PER_ROUND]]])
        return self.give_up()

    def nearest(self, theta: Array, held: Array | None = None) -> Array:
        """The rule closest to the scaled `theta` that meets the edits, with `held` untreated."""
        if not self.rules.edits:
            return np.append(*self.space.to_original(theta))
        model = self.rules.nearest(theta, np.empty((0, len(theta))) if held is None else held)
        original = replace(self.engine.up_to(Reach.SCORES), solver=None).solve(model).original
        assert original is not None
        return original

    @cached_property
    def _intercept_is_free(self) -> bool:
        return not self.rules.edits or self.rules.intercept_is_free()

    def _tie(self, rule: Array) -> float:
        """Scores this close may change places when `predict` adds them up in original units."""
        sizes = np.append(1.0, np.abs(self.space.center) + 1e3 * self.space.spread)
        return float(1e-14 * (np.abs(rule) @ sizes) / self.space.unit)

    def give_up(self) -> NoReturn:
        limits = [f"budget={self.budget:g}"] if self.budget is not None else []
        limits += dict.fromkeys(str(grouping.gap) for grouping in self.groupings)
        raise InfeasibleError(
            f"No rule was found that meets both the edits and {' and '.join(limits)}. Loosen the "
            "limit, or the edits: above all any on the intercept or on patients' scores.",
            tuple(limits),
        )
