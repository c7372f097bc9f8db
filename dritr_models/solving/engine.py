"""One fit's edits, solver and clock, applied to every model that the fit builds."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_flag, check_number
from dritr_models.core.errors import EditError
from dritr_models.core.problems import ConvexProblem, RuleSpace
from dritr_models.formulations.convex import build_convex, start_convex
from dritr_models.formulations.editing import Edit, Reach, apply_edits, as_edits, reach_of
from dritr_models.formulations.rule_block import rule_variables
from dritr_models.solving.catalogue import Solver, find_solver
from dritr_models.solving.matrix import MatrixForm, read_model
from dritr_models.solving.verified import Answer, solve_form

_LAST_CHANCE_SECONDS = 1.0
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients that satisfy every edit, or a mere start if `penalty` is infinite."""

    theta: Array
    penalty: float = math.inf
    """The model's whole penalty, the user's terms included, before the problem's `unit`."""
    original: Array | None = None
    """The intercept and coefficients in the user's units, exactly as a model holds them."""
    answer: Answer | None = None


@dataclass
class Clock:
    """The time that a fit has used, and has left."""

    limit: float | None = None
    began: float = field(default_factory=time.perf_counter)
    in_solvers: float = 0.0

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def has_used(self, share: float = 1.0) -> bool:
        return self.limit is not None and self.elapsed >= share * self.limit

    def for_solver(self) -> float | None:
        """The limit for one solve. Even after the deadline, one model must give the rule."""
        return None if self.limit is None else max(self.limit - self.elapsed, _LAST_CHANCE_SECONDS)


@dataclass(frozen=True, eq=False)
class Engine:
    """Builds, edits and solves models on behalf of one fit."""

    edits: tuple[Edit, ...] = ()
    reaches: tuple[Reach, ...] = ()
    solver: Solver | None = None
    condense: bool = True
    clock: Clock = field(default_factory=Clock)

    @classmethod
    def configure(
        cls,
        solver: "str | os.PathLike[str] | Solver" = "auto",
        time_limit: float | None = None,
        condense: bool = True,
    ) -> "Engine":
        """An engine with no edits, whose clock starts now."""
        limit = None if time_limit is None else check_number("time_limit", time_limit, above=0)
        return cls(
            solver=find_solver(solver),
            condense=check_flag("condense", condense),
            clock=Clock(limit),
        )

    def with_edits(
        self, edits: Edit | Iterable[Edit] | None, space: RuleSpace, extra_names: Sequence[str] = ()
    ) -> "Engine":
        """This engine with `edits` in place of its own."""
        listed = as_edits(edits)
        return replace(self, edits=listed, reaches=tuple(reach_of(listed, space, extra_names)))

    def up_to(self, reach: Reach) -> "Engine":
        """This engine with only the edits that need no more than `reach`, to find a start."""
        kept = [pair for pair in zip(self.edits, self.reaches, strict=True) if pair[1] <= reach]
        return replace(self, edits=tuple(e for e, _ in kept), reaches=tuple(r for _, r in kept))

    @property
    def reach(self) -> Reach:
        return max(self.reaches, default=Reach.RULE)

    def edited(self, model: pyo.ConcreteModel) -> pyo.ConcreteModel:
        if self.reach is Reach.FORM and model.origin.form in ("convex", "majorant"):
            raise EditError(
                "An edit uses eta, lam or another variable that this model does not have: in "
                "BSUM's majorant they are constants. Use DRITR(algorithm='joint'), or "
                "algorithm='exact' for an edit on treat."
            )
        apply_edits(model, self.edits)
        return model

    def solve(
        self, model: pyo.ConcreteModel, form: MatrixForm | None = None, *, is_step: bool = False
    ) -> Point:
        """Solve an edited model with the user's solver. A Newton step may overshoot a big-M."""
        form = form or read_model(model)
        answer = solve_form(model, form, self.solver, self.clock.for_solver())
        self.clock.in_solvers += answer.seconds
        point = read_point(model, form, answer, whole_objective=self.reach >= Reach.ROWS)
        if not is_step:
            check_big_m(model, point.theta[1 : model.origin.space.size])
        return point

    def write(self, problem: ConvexProblem, start: Array | None) -> pyo.ConcreteModel:
        """The edited model of `problem`, with its variables at `start`."""
        model = build_convex(problem, scores=self.reach > Reach.RULE)
        if start is not None:
            start_convex(model, start)
        return self.edited(model)

    def write_whole(self, problem: ConvexProblem) -> pyo.ConcreteModel:
        """The edited model of `problem` with every documented component, for a user."""
        return self.edited(build_convex(problem))


def read_point(
    model: pyo.ConcreteModel, form: MatrixForm, answer: Answer, *, whole_objective: bool = False
) -> Point:
    """The rule in a solved model. With `whole_objective`, changes to the loss count as penalty."""
    origin, solved = model.origin, set(map(id, form.variables))
    space = origin.space
    theta = np.array([v.value if id(v) in solved or v.fixed else 0.0 for v in model.theta.values()])
    theta[abs(theta) < _NEGLIGIBLE] = 0.0
    original = np.append(*space.to_original(theta))
    sizes = space.unit / np.append(1.0, space.spread)
    for j, variable in enumerate(rule_variables(model)):
        if id(variable) in solved or variable.fixed:
            original[j] = _tidy(variable, sizes[j], rounded=bool(form.integer.any()))
    if "score" in vars(model) and original[1:].any() and not _is_held(model.intercept, original[0]):
        # A score that an edit holds at 0 means "do not treat", and rounding must not lift it.
        scores = space.features @ theta[: space.size]
        if len(on_zero := scores[abs(scores) < 10 * _NEGLIGIBLE]):
            original[0] -= space.unit * (max(on_zero.max(), 0.0) + _NEGLIGIBLE)
    for variable, value in zip(rule_variables(model), original.tolist(), strict=True):
        if not variable.fixed:
            variable.set_value(value, skip_validation=True)
    for variable, value in zip(model.theta.values(), theta.tolist(), strict=True):
        if id(variable) not in solved and not variable.fixed:
            variable.set_value(value, skip_validation=True)
    if whole_objective and isinstance(origin.problem, ConvexProblem):
        penalty = answer.objective / origin.unit - origin.problem.fit_value(theta)
    else:
        penalty = pyo.value(model.penalty) / origin.unit
    return Point(theta, penalty, original, answer)


def _is_held(variable: pyo.Var, value: float) -> bool:
    return variable.fixed or variable.is_integer() or value == variable.lb


def _tidy(variable: pyo.Var, size: float, *, rounded: bool) -> float:
    """Interior-point solvers stop just short of a bound, and users expect to see the bound."""
    value = variable.value
    if variable.fixed:
        return value
    for bound in variable.bounds:
        if bound is not None and abs(value - bound) <= 10 * _NEGLIGIBLE * size:
            return float(bound)
    if abs(value) < _NEGLIGIBLE * size:
        return 0.0
    return (
        float(f"{value:.10g}") if rounded and variable is not variable.model().intercept else value
    )


def check_big_m(model: pyo.ConcreteModel, slopes: Array) -> None:
    for block in model.component_map(pyo.Block).values():
        if "big_m" in vars(block) and (abs(slopes) >= 0.999 * block.big_m.value).any():
            raise EditError(
                f"A standardised slope reached {block.big_m.value:g}, the limit that AtMost needs "
                "for its switches. Give AtMost a larger limit."
            )
