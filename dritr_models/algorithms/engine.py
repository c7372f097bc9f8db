"""One fit's edits, solver and clock, applied to every model that the fit builds."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.backends.catalogue import Option, Solver, find_solver
from dritr_models.backends.matrix import MatrixForm, read_model
from dritr_models.backends.verified import CheckedResult, solve_form
from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_flag, check_number
from dritr_models.core.errors import EditError
from dritr_models.core.problems import ConvexProblem
from dritr_models.core.solution import Step
from dritr_models.core.space import RuleSpace
from dritr_models.formulations.convex import build_convex, start_convex
from dritr_models.formulations.editing import Edit, Scope, apply_edits, as_edits, scopes_of
from dritr_models.formulations.history import has_edited_loss
from dritr_models.formulations.ordered_sets import check_switches
from dritr_models.formulations.patient_data import PatientData, add_data
from dritr_models.formulations.rule_block import named_arms, rule_sizes, rule_variables

_LAST_CHANCE_SECONDS = 1.0
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True, eq=False)
class Iterate:
    """Coefficients that satisfy every edit, or a mere start if `penalty` is infinite."""

    theta: Array
    penalty: float = math.inf
    """The model's whole penalty, the user's terms included, before the problem's `unit`."""
    original: Array | None = None
    """Each arm's intercept and coefficients in the user's units, exactly as a model holds them."""
    answer: CheckedResult | None = None
    steps: tuple[Step, ...] = ()
    """The models that were solved on the way here."""
    is_loss_edited: bool = False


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
    scopes: tuple[Scope, ...] = ()
    solver: Solver | None = None
    condense: bool = True
    clock: Clock = field(default_factory=Clock)
    data: Callable[[], PatientData] | None = None
    """It is called only for a model that names its patients, which a condensed one does not."""

    @classmethod
    def configure(
        cls,
        solver: Any = "auto",
        time_limit: float | None = None,
        condense: bool = True,
        solver_options: Mapping[str, Option] | None = None,
        verbose: bool = False,
    ) -> "Engine":
        """An engine with no edits, whose clock starts now."""
        limit = None if time_limit is None else check_number("time_limit", time_limit, above=0)
        return cls(
            solver=find_solver(solver, solver_options, verbose),
            condense=check_flag("condense", condense),
            clock=Clock(limit),
        )

    def with_edits(self, edits: Edit | Iterable[Edit] | None, space: RuleSpace) -> "Engine":
        """This engine with `edits` in place of its own."""
        listed = as_edits(edits)
        return replace(self, edits=listed, scopes=tuple(scopes_of(listed, space, self.data)))

    def plus(self, edit: Edit, space: RuleSpace) -> "Engine":
        return self.with_edits((*self.edits, edit), space)

    def up_to(self, scope: Scope) -> "Engine":
        """This engine with only the edits that need no more than `scope`, to find a start."""
        kept = [pair for pair in zip(self.edits, self.scopes, strict=True) if pair[1] <= scope]
        return replace(self, edits=tuple(e for e, _ in kept), scopes=tuple(r for _, r in kept))

    @property
    def scope(self) -> Scope:
        return max(self.scopes, default=Scope.RULE)

    def edited(self, model: pyo.ConcreteModel) -> pyo.ConcreteModel:
        if self.scope is Scope.FORM and model.origin.form in ("convex", "majorant"):
            raise EditError(
                "An edit uses eta, lam or another variable that this model does not have: in "
                "BSUM's majorant they are constants. Use DRITR(algorithm='joint'), or "
                "algorithm='exact' for an edit on treat."
            )
        self.give_data(model)
        apply_edits(model, self.edits)
        return model

    def give_data(self, model: pyo.ConcreteModel) -> None:
        if self.data is not None and _has_patients(model):
            add_data(model, self.data())

    def solve(
        self, model: pyo.ConcreteModel, form: MatrixForm | None = None, *, is_step: bool = False
    ) -> Iterate:
        """Solve an edited model with the user's solver. A Newton step may overshoot a big-M."""
        form = form or read_model(model)
        answer = solve_form(model, form, self.solver, self.clock.for_solver(), priced=not is_step)
        self.clock.in_solvers += answer.seconds
        point = read_point(model, form, answer, whole_objective=self.scope >= Scope.ROWS)
        if not is_step:
            check_big_m(model, point.theta)
        return point

    def write(self, problem: ConvexProblem, start: Array | None) -> pyo.ConcreteModel:
        """The edited model of `problem`, with its variables at `start`."""
        model = build_convex(problem, scores=self.scope > Scope.RULE)
        if start is not None:
            start_convex(model, start)
        return self.edited(model)

    def write_whole(self, problem: ConvexProblem) -> pyo.ConcreteModel:
        """The edited model of `problem` with every documented component, for a user."""
        return self.edited(build_convex(problem))


def read_point(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    answer: CheckedResult,
    *,
    whole_objective: bool = False,
) -> Iterate:
    """The rule in a solved model. With `whole_objective`, changes to the loss count as penalty."""
    origin, solved = model.origin, set(map(id, form.variables))
    space = origin.space
    theta = np.array([v.value if id(v) in solved or v.fixed else 0.0 for v in model.theta.values()])
    theta[abs(theta) < _NEGLIGIBLE] = 0.0
    original, variables = space.to_original(theta), rule_variables(model)
    named = original[named_arms(space)].reshape(-1)  # a view
    for j, (variable, size) in enumerate(zip(variables, rule_sizes(space), strict=True)):
        if id(variable) in solved or variable.fixed:
            named[j] = _tidy(variable, size, rounded=bool(form.integer.any() and j % space.size))
    if _has_patients(model):
        _clear_of_zero(model, theta, original)
    for variable, value in zip(variables, named.tolist(), strict=True):
        if not variable.fixed:
            variable.set_value(value, skip_validation=True)
    for variable, value in zip(model.theta.values(), theta.tolist(), strict=True):
        if id(variable) not in solved and not variable.fixed:
            variable.set_value(value, skip_validation=True)
    if whole_objective and isinstance(origin.problem, ConvexProblem):
        penalty = answer.objective / origin.unit - origin.problem.fit_value(theta)
    else:
        penalty = pyo.value(model.penalty) / origin.unit
    rows = len(vars(model).get("rows", ()))
    step = Step(0, origin.form, rows, answer.solver, answer.objective, answer.seconds)
    is_loss_edited = _has_patients(model) and has_edited_loss(model)
    return Iterate(theta, penalty, original, answer, (step,), is_loss_edited)


def _has_patients(model: pyo.ConcreteModel) -> bool:
    """Whether the model names its patients and their scores, as a condensed one does not."""
    return "score" in vars(model)


def _clear_of_zero(model: pyo.ConcreteModel, theta: Array, original: Array) -> None:
    """A score that an edit holds at 0 means "not this arm", and rounding must not lift it."""
    space = model.origin.space
    intercepts = list(model.intercept.values())[1 - len(space.arms) :]
    scores = space.scores(space.features, theta).T
    for intercept, row, score in zip(intercepts, original[1:], scores[1:], strict=True):
        is_held = intercept.fixed or intercept.is_integer() or row[0] == intercept.lb
        on_zero = score[abs(score) < 10 * _NEGLIGIBLE]
        if len(on_zero) and row[1:].any() and not is_held:
            row[0] -= space.unit * (max(on_zero.max(), 0.0) + _NEGLIGIBLE)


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
    return float(f"{value:.10g}") if rounded else value


def check_big_m(model: pyo.ConcreteModel, theta: Array) -> None:
    check_switches(model)
    slopes = model.origin.space.by_arm(theta)[:, 1:]
    for block in model.component_map(pyo.Block).values():
        if "big_m" in vars(block) and (abs(slopes) >= 0.999 * block.big_m.value).any():
            raise EditError(
                f"A standardised slope reached {block.big_m.value:g}, the limit that AtMost needs "
                "for its switches. Give AtMost a larger limit."
            )
