"""Edits of a tree, as plain records. Each can edit the full model, and most guide the search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from dritr_models.core.arrays import Mask
from dritr_models.core.checks import check_count, check_number, listing
from dritr_models.core.errors import EditError, InfeasibleError
from dritr_models.core.names import find_name
from dritr_models.core.space import Label
from dritr_models.core.trees import Axis, Question, TreeProblem
from dritr_models.data.arms import find_arm
from dritr_models.data.cells import label_key, match_labels, read_dates
from dritr_models.formulations.editing import new_block
from dritr_models.formulations.tree import weighted_sum
from dritr_models.rules.tree import LAST_DIGITS


@dataclass(frozen=True, eq=False)
class ReadAxis(Axis):
    """An axis, with what is known of the cells that it was read from."""

    is_date: bool = False
    filled: int | None = None
    """The code that missing cells were given, if there were any."""
    is_only_filled: bool = False
    """Whether no known value has that code."""


class TreeEdit:
    """An edit that only a tree can take."""

    def __call__(self, model: pyo.ConcreteModel) -> None:
        if "tree" not in vars(model):
            raise EditError(f"{self} edits a tree. Give it to PolicyTree, or leave it out.")
        self.write(model, model.tree.problem)

    def write(self, model: pyo.ConcreteModel, problem: TreeProblem) -> None:
        raise NotImplementedError

    def narrow(self, problem: TreeProblem) -> TreeProblem | None:
        """The problem with this edit in it; None if only the full model can hold it."""
        raise NotImplementedError

    def axis_of(self, problem: TreeProblem, name: str) -> int:
        names = [axis.name for axis in problem.axes]
        return names.index(find_name(str(name), names, f"In {self}, covariate"))

    def _matches(self, axis: Axis, wanted: Any) -> Mask:
        """Which codes have one of some labels, or else a value or a range of them."""
        if axis.levels:
            labels = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
            known = [(label, code) for code, names in enumerate(axis.levels) for label in names]
            places = match_labels(list(map(label_key, labels)), [label_key(x) for x, _ in known])
            if -1 in places:
                raise EditError(
                    f"In {self}, {axis.name!r} has only {listing(x for x, _ in known)}."
                )
            return np.isin(range(len(axis.levels)), [known[place][1] for place in places])
        if isinstance(wanted, list | tuple | set) and len(wanted) == 1:
            (wanted,) = wanted
        ends = wanted if isinstance(wanted, list | tuple) else (wanted, wanted)
        if all(isinstance(end, bool | np.bool_) for end in ends):
            ends = sorted(ends)
        if len(ends) != 2:
            raise EditError(f"In {self}, {axis.name!r} needs one number, or (lowest, highest).")
        matches, slack = np.ones(len(axis.values), dtype=bool), LAST_DIGITS * abs(axis.values).max()
        for sign, end in zip((1, -1), ends, strict=True):
            if end is not None:
                matches &= sign * (axis.values - self._number(axis, end)) >= -slack
        return matches

    def _number(self, axis: Axis, value: Any) -> float:
        if isinstance(value, bool | np.bool_):
            return float(value)
        is_date = isinstance(axis, ReadAxis) and axis.is_date
        if is_date and isinstance(value, str | date | np.datetime64):
            value = float(read_dates(pd.Series([value], name=axis.name))[0])
        return check_number(f"In {self}, a value of {axis.name!r}", value)


@dataclass(frozen=True)
class ForbidSplit(TreeEdit):
    """No question is about this covariate. It still helps to estimate the rewards."""

    name: str

    def write(self, model: pyo.ConcreteModel, problem: TreeProblem) -> None:
        name = problem.axes[self.axis_of(problem, self.name)].name
        new_block(model, "forbid_split").never = pyo.Constraint(
            model.branches, rule=lambda _, t: model.asks[t, name] == 0
        )

    def narrow(self, problem: TreeProblem) -> TreeProblem:
        return replace(problem, forbidden=problem.forbidden | {self.axis_of(problem, self.name)})


@dataclass(frozen=True)
class RequireSplit(TreeEdit):
    """The first question, or that of another `node`, is about this covariate.

    `at` is its threshold or, for a category, the levels that answer yes. By default it is chosen.
    """

    name: str
    at: float | Sequence[Label] | str | date | None = None
    node: int = 1

    def __post_init__(self) -> None:
        check_count("RequireSplit's node", self.node)

    def write(self, model: pyo.ConcreteModel, problem: TreeProblem) -> None:
        if self.node not in model.branches:
            raise EditError(f"{self} needs a depth of at least {int(self.node).bit_length()}.")
        axis, block = (
            problem.axes[self.axis_of(problem, self.name)],
            new_block(model, "require_split"),
        )
        block.asked = pyo.Constraint(expr=model.asks[self.node, axis.name] == 1)
        if (question := self.question(problem)) is not None:
            said = question.holds(np.arange(len(axis.values))).tolist()
            block.at = pyo.Constraint(
                range(len(said)),
                rule=lambda _, r: model.yes[self.node, axis.name, r] == int(said[r]),
            )

    def narrow(self, problem: TreeProblem) -> TreeProblem | None:
        j, question = self.axis_of(problem, self.name), self.question(problem)
        if self.node > 1 or problem.first is not None:
            return None
        return replace(problem, first=j if question is None else question)

    def question(self, problem: TreeProblem) -> Question | None:
        if self.at is None:
            return None
        axis = problem.axes[j := self.axis_of(problem, self.name)]
        said = self._matches(axis, self.at if axis.levels else (None, self.at))
        if said.all() or not said.any():
            raise EditError(f"{self} would send every patient the same way. Choose another value.")
        if axis.levels:
            return Question(j, frozenset(np.flatnonzero(said).tolist()))
        return Question(j, int(said.sum()) - 1, self._number(axis, self.at))


def check_requirements(edits: Sequence[Any], problem: TreeProblem) -> None:
    """Refuse two different questions at one node."""
    required = [edit for edit in edits if isinstance(edit, RequireSplit)]
    for one, other in combinations(required, 2):
        axes = {edit.axis_of(problem, edit.name) for edit in (one, other)}
        questions = {edit.question(problem) for edit in (one, other)} - {None}
        if one.node == other.node and max(len(axes), len(questions)) > 1:
            raise InfeasibleError(
                f"{one} and {other} ask different questions at one node. Remove one, or give it "
                "another node.",
                (repr(one), repr(other)),
            )


@dataclass(frozen=True)
class MaxLeaves(TreeEdit):
    """The tree has at most `count` leaves."""

    count: int

    def __post_init__(self) -> None:
        check_count("MaxLeaves' count", self.count)

    def write(self, model: pyo.ConcreteModel, problem: TreeProblem) -> None:
        leaves = pyo.quicksum(model.leaf.values())
        new_block(model, "max_leaves").count = pyo.Constraint(expr=leaves <= self.count)

    def narrow(self, problem: TreeProblem) -> TreeProblem:
        return replace(problem, max_leaves=int(min(self.count, problem.max_leaves or self.count)))


@dataclass(frozen=True)
class FixArm(TreeEdit):
    """Every fitting patient who meets all of `where` gets `arm`.

    For a category, `where` gives a level or a list of them. For a number, it gives one value or
    ``(lowest, highest)``, ends included, with None for an open end.
    """

    arm: Label
    where: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.where, Mapping):
            raise EditError(
                f"FixArm needs a group such as {{'age': (80, None)}}; got {self.where!r}."
            )

    def write(self, model: pyo.ConcreteModel, problem: TreeProblem) -> None:
        others = weighted_sum(model, self._barred(problem).astype(float))
        new_block(model, "fix_arm").no_other = pyo.Constraint(expr=others <= 0)

    def narrow(self, problem: TreeProblem) -> TreeProblem:
        barred = self._barred(problem)
        return replace(
            problem, barred=barred if problem.barred is None else barred | problem.barred
        )

    def _barred(self, problem: TreeProblem) -> Mask:
        group = np.ones(len(problem.weights), dtype=bool)
        for name, wanted in self.where.items():
            axis = problem.axes[self.axis_of(problem, name)]
            matches = self._matches(axis, wanted)
            if isinstance(axis, ReadAxis) and axis.is_only_filled:
                matches[axis.filled] = False
            group &= matches[axis.codes]
        if not group.any():
            raise EditError(f"No patient is in the group of {self}, so it would have no effect.")
        arm = find_arm(self.arm, problem.arms, repr(self))
        return np.outer(group, np.arange(len(problem.arms)) != arm)
