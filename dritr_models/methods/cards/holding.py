"""Taking the integers out of a model: leaving them free to be fractional, or holding them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, sparse

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.steps import Limits
from dritr_models.backends.conflicts import raise_if_infeasible
from dritr_models.core.arrays import Array
from dritr_models.core.errors import EditError, SolverError
from dritr_models.core.problems import ConvexProblem, RobustProblem
from dritr_models.core.risk import RampRisk
from dritr_models.core.space import RuleSpace
from dritr_models.formulations.editing import Edit, Scope
from dritr_models.formulations.edits import AtMost
from dritr_models.formulations.held import CardEdit, Held

_REPAIR_SECONDS = 10.0


def changed(engine: Engine, change: Callable[[Any], Edit | None], space: RuleSpace) -> Engine:
    """The engine with `change(edit)` in place of each edit that adds a card's integers."""
    edits = [change(edit) if isinstance(edit, CardEdit) else edit for edit in engine.edits]
    return engine.with_edits([edit for edit in edits if edit is not None], space)


def without(engine: Engine, kind: Any, space: RuleSpace) -> Engine:
    """The engine without the edits of a kind. If another edit builds on them, they are relaxed."""
    try:
        return changed(engine, lambda edit: None if isinstance(edit, kind) else edit, space)
    except EditError:
        return changed(engine, lambda edit: Held(edit) if isinstance(edit, kind) else edit, space)


@dataclass(frozen=True, eq=False)
class Choices:
    """The integers of an engine's edits, in the model that has every edit and no rows."""

    engine: Engine
    limits: Limits
    variables: Sequence[Mapping[Any, Any]]
    """Those of each AtMost or IntegerPoints, in the order of the edits."""

    @classmethod
    def of(cls, problem: ConvexProblem | RobustProblem, engine: Engine) -> "Choices":
        if isinstance(problem, RobustProblem):
            problem = RampRisk.at(problem.tuned(c=1.0), np.zeros(problem.space.width)).majorant()
        variables: dict[int, Any] = {}

        def noting(edit: CardEdit) -> Edit:
            return lambda model: variables.update({id(edit): edit.add_to(model)})

        limits = Limits.of(problem, changed(engine, noting, problem.space).up_to(Scope.SCORES))
        cards = [edit for edit in engine.edits if isinstance(edit, CardEdit)]
        return cls(engine, limits, [variables[id(edit)] for edit in cards])

    def nearest(self, wanted: Callable[[int, Any], float | None]) -> list[dict[Any, int]]:
        """The values closest to `wanted(edit's number, index)` that the linear edits allow."""
        form = self.limits.form
        column = {id(variable): j for j, variable in enumerate(form.variables)}
        targets = {
            column[id(variable)]: target
            for number, variables in enumerate(self.variables)
            for key, variable in variables.items()
            if id(variable) in column and (target := wanted(number, key)) is not None
        }
        width, count = len(form.cost), len(targets)
        # Each target is its variable, plus a shortfall, less an excess.
        picked, slack = sparse.eye_array(width).tocsr()[list(targets)], sparse.eye_array(count)
        matrix = sparse.block_array([[form.matrix, None, None], [picked, slack, -slack]])
        sides = [np.append(x, list(targets.values())) for x in (form.row_lower, form.row_upper)]
        found = optimize.milp(
            np.append(np.zeros(width), np.ones(2 * count)),
            integrality=np.pad(form.integer, (0, 2 * count)),
            bounds=optimize.Bounds(
                np.pad(form.lower, (0, 2 * count)),
                np.pad(form.upper, (0, 2 * count), constant_values=np.inf),
            ),
            constraints=optimize.LinearConstraint(matrix, *sides),
            options={"time_limit": _REPAIR_SECONDS},
        )
        if found.x is None:
            raise_if_infeasible(self.limits.model, form)
            raise SolverError("No whole numbers were found that satisfy every edit.")
        return [
            {
                key: round(found.x[column[id(x)]] if id(x) in column else x.value or 0)
                for key, x in variables.items()
            }
            for variables in self.variables
        ]

    def holding(self, values: Sequence[Mapping[Any, int]]) -> Engine:
        """The engine whose models have these integers in place, and so need no integer solver."""
        remaining, space = iter(values), self.limits.model.origin.space
        return changed(self.engine, lambda edit: Held(edit, next(remaining)), space)

    def within(self, support: frozenset[str]) -> Limits:
        """The limits with no covariate switched on outside `support`."""
        form = self.limits.form
        cards = [edit for edit in self.engine.edits if isinstance(edit, CardEdit)]
        off = {
            id(variable)
            for edit, variables in zip(cards, self.variables, strict=True)
            for name, variable in variables.items()
            if isinstance(edit, AtMost) and name not in support
        }
        upper: Array = np.where([id(x) in off for x in form.variables], 0.0, form.upper)
        return replace(self.limits, form=replace(form, upper=upper))
