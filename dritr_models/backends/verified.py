"""Solve one model, and check the answer before believing it."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyomo.environ as pyo

from dritr_models.backends.catalogue import KNOWN, Option, Solver, choose_solvers
from dritr_models.backends.conflicts import is_infeasible, raise_if_infeasible
from dritr_models.backends.duals import shadow_prices
from dritr_models.backends.external import run_external
from dritr_models.backends.highs import METHODS, run_highs
from dritr_models.backends.lagrangian import lagrangian
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.report import SolverReport, Termination
from dritr_models.backends.tolerances import (
    CLEARLY_WORSE,
    FEASIBILITY,
    NOISE,
    OPTIMALITY,
    PROVEN,
    ROUNDED_FEASIBILITY,
)
from dritr_models.core.arrays import Array
from dritr_models.core.errors import (
    DritrWarning,
    InfeasibleError,
    SolverError,
    TimeLimitError,
    UnboundedError,
)
from dritr_models.core.solution import Status
from dritr_models.formulations.expressions import has_abs

SEARCH_SECONDS = 300.0
"""The limit on one integer, non-convex or SCIP solve, when none is given: it might never end."""
_SETTLING_SECONDS = 10.0
_FALLBACK_SECONDS = 1.0
"""What the next solver gets, even if a failed one has used up the time."""
_LEAST_SECONDS = 0.01
"""A retry needs some time, or it would return before it has read the model."""
_CONIC_GAPS = ("BarQCPConvTol", "barrier_qcpconvergetol")
"""A barrier can diverge as it strains for a narrow gap. It then gets a second try at its own."""
_STEEP = 100.0
"""Above this curvature, interior points lose accuracy unless the objective is scaled down."""
_RUNAWAY = 1e9
"""A failed answer this large, in standardised units, was chasing an unbounded objective."""


@dataclass(frozen=True, eq=False)
class CheckedResult:
    """A solver's answer that has passed the checks, and is loaded in its model."""

    solver: str
    status: Status
    objective: float
    bound: float | None
    violation: float
    model_class: str
    is_convex: bool
    seconds: float
    log: str
    duals: dict[str, float] = field(default_factory=dict)


def solve_form(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    solver: Solver | None,
    seconds: float | None,
    *,
    warm: bool = True,
    priced: bool = True,
) -> CheckedResult:
    """Solve `form` and load the answer into its model, or raise and leave that as it was.

    With `warm`, a solver that can start from the variables' values does so. With `priced`, the
    answer has shadow prices.
    """
    before = form.read_values()
    try:
        chosen, reply = _first_able_solver(model, form, solver, seconds, before if warm else None)
        assert reply.x is not None
        x = _settle_integers(model, form, chosen, reply.x) if form.integer.any() else reply.x
    except BaseException:
        form.load_values(before)
        raise
    x = x.clip(form.lower, form.upper)
    form.load_values(x)
    nonlinear = form.continuous_class == "NLP"
    value = form.objective_scale * pyo.value(form.objective) if nonlinear else form.value(x)
    bound = reply.bound if reply.bound is not None and math.isfinite(reply.bound) else None
    if nonlinear and not chosen.is_global:
        bound = None  # a local solver bounds only the region that it searched
    if bound is not None and value - bound <= PROVEN * _size(model, form, value):
        status = Status.OPTIMAL
    elif reply.claim is Termination.TIME_LIMIT:
        status = Status.TIME_LIMIT
    elif reply.claim is Termination.OPTIMAL and form.model_class == "NLP" and bound is None:
        status = Status.STATIONARY
    else:
        status = Status.FEASIBLE
    if status is Status.TIME_LIMIT and seconds is None:
        warnings.warn(
            f"{chosen.name} reached a time limit before it proved its answer optimal. Give a "
            "time_limit to search for longer.",
            DritrWarning,
            stacklevel=2,
        )
    return CheckedResult(
        solver=chosen.name,
        status=status,
        objective=value / form.objective_scale,
        bound=None if bound is None else bound / form.objective_scale,
        violation=form.violation(x),
        model_class=form.model_class,
        is_convex=form.is_convex,
        seconds=reply.seconds,
        log=reply.log,
        duals=shadow_prices(model, form, x, reply.row_duals) if priced else {},
    )


def solve_quietly(model: pyo.ConcreteModel, form: MatrixForm) -> Array | None:
    """The checked optimum of an LP or QP by HiGHS, or None. Nothing is loaded or explained."""
    highs = KNOWN["highs"]
    for reply in _replies(model, form, highs, None, None):
        if _find_fault(model, form, highs, reply, None)[0] is None:
            return reply.x
    return None


def _first_able_solver(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    wanted: Solver | None,
    seconds: float | None,
    start: Array | None,
) -> tuple[Solver, SolverReport]:
    """The first solver whose reply passes the checks. If none does, the first one's error."""
    began, errors = time.perf_counter(), list[SolverError]()
    for solver in choose_solvers(wanted, form.model_class, kinked=_is_kinked(model, form)):
        is_search = not form.is_convex or solver.interface == "scip"
        limit = SEARCH_SECONDS if seconds is None and is_search else seconds
        if errors and limit is not None:
            limit = max(limit - (time.perf_counter() - began), min(limit, _FALLBACK_SECONDS))
        try:
            return solver, _first_sound_reply(model, form, solver, limit, start)
        except (TimeLimitError, UnboundedError):
            raise
        except InfeasibleError as error:
            # A local solver's word on a non-convex model proves nothing.
            if form.model_class != "NLP" or solver.is_global or is_infeasible(form):
                raise
            errors.append(error)
        except SolverError as error:
            errors.append(error)
    raise errors[0]


def _is_kinked(model: pyo.ConcreteModel, form: MatrixForm) -> bool:
    """Whether an edit uses abs. The joint model's own uses of it add up to a smooth ramp."""
    if form.model_class != "NLP" or "wrong" in vars(model):
        return False
    return any(map(has_abs, [form.objective, *(row.body for row in form.nonlinear_constraints)]))


def _first_sound_reply(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    solver: Solver,
    seconds: float | None,
    start: Array | None,
) -> SolverReport:
    if (form.lower > form.upper).any() or (form.row_lower > form.row_upper).any():
        raise_if_infeasible(model, form)
    faults, claims = [], set()
    for reply in _replies(model, form, solver, seconds, start):
        fault, proven = _find_fault(model, form, solver, reply, start)
        if fault is None:
            return proven
        faults.append(fault)
        ran_away = reply.x is not None and abs(reply.x).max(initial=0) > _RUNAWAY
        claims.add(Termination.UNBOUNDED if ran_away else reply.claim)
        if reply.claim is Termination.TIME_LIMIT:
            raise TimeLimitError(f"{solver.name} found no rule in time. Raise time_limit.")
        if len(faults) == 1:
            raise_if_infeasible(model, form, claimed=reply.claim is Termination.INFEASIBLE)
    if Termination.UNBOUNDED in claims:
        raise UnboundedError(
            "The objective falls without limit. Check the sign of any term that an edit adds."
        )
    raise SolverError(f"{solver.name} gave no usable answer: {faults[0]}. Try another solver.")


def _replies(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    solver: Solver,
    seconds: float | None,
    start: Array | None,
) -> Iterator[SolverReport]:
    if solver.interface == "scip":
        from dritr_models.backends.scip import run_scip  # an optional dependency

        yield run_scip(form, solver.options, seconds, start, solver.stream)
        return
    if solver.interface != "highs":
        yield run_external(solver, model, form, seconds, start)
        usual = {key: x for key, x in solver.options.items() if key not in _CONIC_GAPS}
        if form.model_class == "QCQP" and usual != solver.options:
            yield run_external(replace(solver, options=usual), model, form, seconds, start)
        return
    began = time.perf_counter()
    for method, factor in _highs_attempts(form):
        left = (
            None
            if seconds is None
            else max(seconds - (time.perf_counter() - began), _LEAST_SECONDS)
        )
        options = {**method, **solver.options}
        if factor == 1:
            yield run_highs(form, options, left, start, solver.stream)
            continue
        assert form.hessian is not None
        milder = replace(form, cost=factor * form.cost, hessian=form.hessian * factor)
        milder = replace(milder, offset=factor * form.offset)
        reply = run_highs(milder, options, left, start, solver.stream)
        yield (
            reply if reply.row_duals is None else replace(reply, row_duals=reply.row_duals / factor)
        )


def _highs_attempts(form: MatrixForm) -> list[tuple[dict[str, Option], float]]:
    """Settings, and a factor on the objective: a steep penalty costs interior points accuracy."""
    first, *others = METHODS[form.model_class]
    steepest = 0.0 if form.hessian is None else float(form.hessian.diagonal().max())
    milder = [(first, steepest**-power) for power in (0.5, 1.0) if steepest > _STEEP]
    return [(first, 1.0), *milder, *((method, 1.0) for method in others)]


def _find_fault(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    solver: Solver,
    reply: SolverReport,
    start: Array | None,
) -> tuple[str | None, SolverReport]:
    """What is wrong with a reply, if anything, and the reply with a bound that is vouched for."""
    if reply.x is None or reply.claim in (Termination.INFEASIBLE, Termination.UNBOUNDED):
        return f"it reports '{reply.words}'", reply
    if form.nonlinear_constraints:
        form.load_values(reply.x)
    if (violation := form.violation(reply.x)) > FEASIBILITY:
        return f"it reports '{reply.words}', but breaks a constraint by {violation:.2g}", reply
    if reply.claim is Termination.TIME_LIMIT or not form.is_convex:
        return _beaten_by_start(form, reply, start), reply
    if form.model_class == "QCQP":
        bound = _bound_by_prices(model, form, reply.x) if reply.bound is None else reply.bound
        return _beaten_by_start(form, reply, start), replace(reply, bound=bound)
    proof = reply
    if solver.interface != "highs":  # its multipliers are not at hand, so HiGHS supplies a bound
        proof = _first_sound_reply(model, form, KNOWN["highs"], None, None)
    bound = _dual_bound(form, proof) if proof is reply else proof.bound
    assert bound is not None
    value = form.value(reply.x)
    if not value - bound <= OPTIMALITY * _size(model, form, value):
        excess = (value - bound) / abs(form.objective_scale)
        return f"it reports '{reply.words}', but may be {excess:.2g} from the optimum", reply
    return None, replace(reply, bound=min(bound, value), row_duals=proof.row_duals)


def _bound_by_prices(model: pyo.ConcreteModel, form: MatrixForm, x: Array) -> float | None:
    priced, highs = lagrangian(form, x), KNOWN["highs"]
    for reply in _replies(model, priced, highs, None, None):
        fault, proven = _find_fault(model, priced, highs, reply, None)
        if fault is None:
            return proven.bound
    return None


def _size(model: pyo.ConcreteModel, form: MatrixForm, value: float) -> float:
    unit = model.origin.unit if hasattr(model, "origin") else 1.0
    return abs(value) + unit * abs(form.objective_scale)


def _beaten_by_start(form: MatrixForm, reply: SolverReport, start: Array | None) -> str | None:
    """Without a dual certificate, a claimed optimum must at least match a feasible start."""
    assert reply.x is not None
    checkable = (
        start is not None and reply.claim is Termination.OPTIMAL and form.model_class != "NLP"
    )
    if not checkable or start is None or np.isnan(start).any():
        return None
    values = []
    for point in (start, reply.x):
        form.load_values(point)
        feasible = form.violation(point) <= NOISE or point is reply.x
        values.append(form.objective_scale * pyo.value(form.objective) if feasible else math.inf)
    beaten = values[0] < values[1] - CLEARLY_WORSE * (1 + abs(values[1]))
    return f"it reports '{reply.words}', but its own start is better" if beaten else None


def _dual_bound(form: MatrixForm, reply: SolverReport) -> float:
    """A lower bound from the multipliers, valid within ``1 + abs(x)`` of the point.

    For a convex model, no better point nearby means none anywhere.
    """
    assert reply.x is not None
    x, y = reply.x, reply.row_duals
    if y is None:
        y = np.zeros(len(form.row_lower))
    activity = form.matrix @ x
    reduced = form.gradient(x) - form.transposed @ y
    gap = 0.0
    for price, at, low, high in (
        (y, activity, form.row_lower, form.row_upper),
        (reduced, x, form.lower, form.upper),
    ):
        room = np.minimum(np.where(price > 0, at - low, high - at), 1 + abs(at))
        gap += float(abs(price) @ room)
    return form.value(x) - max(gap, 0.0)


def _settle_integers(model: pyo.ConcreteModel, form: MatrixForm, solver: Solver, x: Array) -> Array:
    """Round the integers and solve for the rest, which a big-M times a tolerance may have bent."""
    whole = np.where(form.integer, x.round(), x)
    fixed = replace(
        form,
        lower=np.where(form.integer, whole, form.lower),
        upper=np.where(form.integer, whole, form.upper),
        integer=np.zeros_like(form.integer),
    )
    if fixed.model_class in METHODS and (settled := solve_quietly(model, fixed)) is not None:
        return settled
    if fixed.model_class not in METHODS and (whole != x).any():
        reply = next(_replies(model, fixed, solver, _SETTLING_SECONDS, whole))
        if (
            reply.claim is Termination.OPTIMAL
            and not _find_fault(model, fixed, solver, reply, None)[0]
        ):
            assert reply.x is not None
            return reply.x
    form.load_values(whole)
    if form.violation(whole) > ROUNDED_FEASIBILITY:
        raise SolverError(
            f"The answer of {solver.name} holds only while its integers are slightly fractional. "
            "Make any big-M constant in the edits smaller."
        )
    return whole
