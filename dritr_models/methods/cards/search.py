"""Proposals for a short rule or a scorecard, each an engine with the integers held in place."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.supports import (
    Bowl,
    Support,
    best_for_ramp,
    objective_of,
    rank_supports,
    ranks_all,
)
from dritr_models.algorithms.whole_points import round_to_points
from dritr_models.backends.tolerances import FEASIBILITY
from dritr_models.core.arrays import Array
from dritr_models.core.errors import InfeasibleError
from dritr_models.core.problems import ConvexProblem, RobustProblem
from dritr_models.core.round_numbers import tidy
from dritr_models.formulations.edits import AtMost, Fix, IntegerPoints, round_amounts
from dritr_models.formulations.held import CardEdit
from dritr_models.methods.cards.holding import Choices, changed, without

_SUPPORTS_ROUNDED = 3
_SUPPORTS_JUDGED = 40
"""How many of the leading sets are ranked again, by the real loss or under the other edits."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """Steps and integers that satisfy the linear edits, with a `theta` to start from."""

    stepped: Engine
    """With a number for each automatic step, and the integers still to be chosen."""
    held: Engine
    theta: Array
    worth: float


@dataclass(frozen=True, eq=False)
class CardSearch:
    """The search that starts from `theta`, the rule of `problem` with no integer edit."""

    problem: ConvexProblem | RobustProblem
    theta: Array
    engine: Engine

    def proposals(self) -> Iterator[Proposal]:
        """The most promising first. If the edits allow none, the first conflict is raised."""
        conflicts, seen = list[InfeasibleError](), set[str]()
        for support, theta, worth in self._candidates():
            try:
                choices = self._choices(worth)
                values = choices.nearest(partial(self._wanted, choices, support, theta))
            except InfeasibleError as conflict:
                conflicts.append(conflict)
                continue
            if (key := repr((values, worth))) not in seen:
                seen.add(key)
                yield Proposal(choices.engine, choices.holding(values), theta, worth)
        if not seen:
            raise conflicts[0]

    def _candidates(self) -> list[tuple[Support, Array, float]]:
        space, supports = self.problem.space, self._supports()
        if not (edits := self._edits(IntegerPoints)):
            return [(support, theta, 1.0) for support, theta in supports]
        edit = edits[0]
        if edit.step == "auto":
            per = round_amounts(space)
            worths = self._worths_for_fixed(per, edit.limit)
        else:
            per, worths = 1 / np.array(list(edit.steps(space).values())), [1.0]
        cards = []
        for support, theta in supports[:_SUPPORTS_ROUNDED]:
            allowed = np.array([support.issuperset(names) for names in space.covariates])
            allowed |= np.abs(space.by_arm(theta)[:, 1:]).max(axis=0) > FEASIBILITY  # a free arm's
            found = round_to_points(self.problem, theta, per, edit.limit, worths, allowed)
            cards += [(card, support) for card in found]
        cards.sort(key=lambda pair: pair[0].objective)
        return [(support, card.theta, card.worth) for card, support in cards]

    def _worths_for_fixed(self, per: Array, limit: int) -> list[float] | None:
        """A fixed coefficient must be a whole number of points."""
        amounts = dict(zip(self.problem.space.names, per.tolist(), strict=True))
        for fix in self._edits(Fix):
            if fix.value and fix.name in amounts:
                return [tidy(abs(fix.value) * amounts[fix.name] / n) for n in range(1, limit + 1)]
        return None

    def _supports(self) -> list[tuple[Support, Array]]:
        problem, edits = self.problem, self._edits(AtMost)
        if not edits:
            return [(frozenset().union(*problem.space.covariates), self.theta)]
        count = min(edit.count for edit in edits)
        if isinstance(problem, RobustProblem):
            if self.is_alone:
                return best_for_ramp(problem, self.theta, count, self.engine)
            bowl = Bowl.at_boundary(problem, self.theta)
        else:
            bowl = Bowl.of(problem, self.theta)
        if self.is_alone:
            leaders = [(x, bowl.lowest(x)) for x in rank_supports(bowl, count)[:_SUPPORTS_JUDGED]]
            return sorted(leaders, key=lambda pair: objective_of(problem)(pair[1]))
        choices = self._switches()
        fewest = choices.nearest(lambda *_: 0)
        needed = frozenset(name for values in fewest for name, used in values.items() if used)
        rankings = (rank_supports(bowl, count, x) for x in dict.fromkeys((needed, Support())))
        edited = {}
        for support in (x for ranking in rankings for x in islice(ranking, _SUPPORTS_JUDGED // 2)):
            limits = choices.within(support)
            if (answer := limits.minimise(bowl.quadratic)) is not None:
                point = limits.point(answer)
                height = bowl.quadratic.value_and_gradient(point.theta)[0] + point.penalty
                edited[support] = height, point.theta
        ranked = sorted(edited, key=lambda x: edited[x][0])
        return [(x, edited[x][1]) for x in ranked] or [(needed, bowl.lowest(needed))]

    @cached_property
    def is_alone(self) -> bool:
        """Whether the search sees all that the model will: no other edit, and arms all alike."""
        has_two_arms = len(self.problem.space.arms) == 2
        return all(
            isinstance(edit, CardEdit) and (edit.arm is None or has_two_arms)
            for edit in self.engine.edits
        )

    @property
    def is_exhaustive(self) -> bool:
        """Whether the first proposal is the optimum: least squares, ranked on every set."""
        problem, edits = self.problem, self.engine.edits
        if isinstance(problem, RobustProblem) or not problem.loss.is_quadratic:
            return False
        if problem.penalty.lasso.any() or problem.penalty.ridge.any() or not self.is_alone:
            return False
        count = len(set().union(*problem.space.covariates))
        return all(isinstance(x, AtMost) and ranks_all(count, x.count) for x in edits)

    def _switches(self) -> Choices:
        """The edits but for the points, whose steps depend on the covariates that are chosen."""
        problem = self.problem
        if isinstance(problem, RobustProblem):
            problem = problem.tuned(alpha=0.0)  # the bowl's centre has had the penalty already
        engine = without(self.engine, IntegerPoints, problem.space)
        return Choices.of(problem, engine)

    def _choices(self, worth: float) -> Choices:
        def with_steps(edit: CardEdit) -> CardEdit:
            if isinstance(edit, IntegerPoints) and edit.step == "auto":
                return replace(edit, step=edit.steps(self.problem.space, worth))
            return edit

        return Choices.of(self.problem, changed(self.engine, with_steps, self.problem.space))

    def _wanted(
        self, choices: Choices, support: Support, theta: Array, number: int, key: Any
    ) -> float:
        space = self.problem.space
        edit = [x for x in choices.engine.edits if isinstance(x, CardEdit)][number]
        if isinstance(edit, AtMost):
            return float(key in support)
        arm, name = (space.arms.index(key[0]), key[1]) if len(space.arms) > 2 else (1, key)
        coefficient = space.to_original(theta)[arm, space.names.index(name) + 1]
        return round(coefficient / edit.steps(space)[name])

    def _edits(self, kind: type) -> list[Any]:
        return [edit for edit in self.engine.edits if isinstance(edit, kind)]
