"""Every solver but HiGHS, through Pyomo's own interfaces."""

import io
import math
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.env import CtypesEnviron
from pyomo.common.log import LoggingIntercept
from pyomo.common.tee import TeeStream, capture_output
from pyomo.solvers.plugins.solvers.ASL import ASL
from pyomo.solvers.plugins.solvers.IPOPT import IPOPT
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from dritr_models.backends.catalogue import Solver
from dritr_models.backends.cones import write_cones
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.report import PROCESS_LOCK, SolverReport, Termination
from dritr_models.core.arrays import Array
from dritr_models.core.errors import LicenceError, SolverError

_CLAIMS = {
    "optimal": Termination.OPTIMAL,
    "locallyOptimal": Termination.OPTIMAL,
    "globallyOptimal": Termination.OPTIMAL,
    "maxTimeLimit": Termination.TIME_LIMIT,
    "infeasible": Termination.INFEASIBLE,
    "unbounded": Termination.UNBOUNDED,
    "infeasibleOrUnbounded": Termination.UNBOUNDED,
}
NL_OPTIONS = {"export_defined_variables": False}
"""Named expressions are written out, because Ipopt's reader can crash on them."""
_LICENCE = re.compile(r"licen[cs]e|size limit|community edition|too many rows", re.IGNORECASE)


def run_external(
    solver: Solver,
    model: pyo.ConcreteModel,
    form: MatrixForm,
    seconds: float | None,
    start: Array | None,
) -> SolverReport:
    """Solve a scaled copy of `model`, so that a failure leaves the model as it was."""
    copy, variables = _scaled_copy(model, form, start)
    write_cones(copy, form.cones.values(), variables, smooth="NLP" in solver.classes)
    warm = start is not None and bool(np.isfinite(start[form.integer]).any())
    log, began = io.StringIO(), time.perf_counter()
    try:
        with (
            PROCESS_LOCK,
            LoggingIntercept(log, "pyomo"),
            capture_output(
                TeeStream(log, solver.stream) if solver.stream else log, capture_fd=True
            ),
            CtypesEnviron(**_library_path(solver)),
        ):
            results = _call(solver, copy, seconds, warm)
            spent = time.perf_counter() - began
            # CPLEX calls a node limit an error, but hands over its best point.
            solved = len(results.solution) > 0 and (
                results.solver.status != "error" or len(results.solution(0).variable) > 0
            )
            if solved:
                results.solver.status = pyo.SolverStatus.ok  # or Pyomo will not load an incumbent
                copy.solutions.load_from(results)
    except Exception as error:
        if _LICENCE.search(str(error)):
            raise LicenceError(
                f"The licence of {solver.name} does not cover this model ({len(variables):,} "
                f"variables, {len(form.constraints):,} constraints): {str(error).strip()} "
                "Use a full licence, or solver 'auto'."
            ) from error
        raise SolverError(f"{solver.name} failed: {error}\n{log.getvalue()[-500:]}") from error
    words = str(results.solver.termination_condition)
    claim = _CLAIMS.get(words, Termination.OTHER)
    if claim is Termination.OTHER and seconds is not None and spent >= seconds:
        claim = Termination.TIME_LIMIT
    x = np.array([v.value or 0.0 for v in variables], dtype=float) if solved else None
    bound = results.problem.lower_bound if form.integer.any() else None
    has_bound = isinstance(bound, float) and math.isfinite(bound)
    return SolverReport(claim, words, x, spent, log.getvalue(), bound if has_bound else None)


def _call(solver: Solver, model: pyo.ConcreteModel, seconds: float | None, warm: bool) -> Any:
    where = {"executable": solver.executable} if solver.program else {}
    interface = pyo.SolverFactory(solver.interface, **where) if solver.own is None else solver.own
    options, before = dict(solver.options), dict(interface.options.items())
    arguments: dict[str, Any] = dict(NL_OPTIONS) if isinstance(interface, ASL | IPOPT) else {}
    if seconds is not None and solver.time_option:
        options[solver.time_option] = seconds
    elif seconds is not None:
        arguments["timelimit"] = math.ceil(seconds)
    if warm and "warmstart_discrete_vars" in getattr(interface, "config", ()):
        interface.config.warmstart_discrete_vars = True
    elif warm and getattr(interface, "warm_start_capable", bool)():
        arguments["warmstart"] = True
    try:
        for name, value in options.items():
            interface.options[name] = value
        if isinstance(interface, PersistentSolver):  # it would keep its last model
            interface.set_instance(model)
        return interface.solve(model, load_solutions=False, tee=True, **arguments)
    finally:  # the user's own object keeps the options that it came with
        for name in options:
            if name in before:
                interface.options[name] = before[name]
            elif name in interface.options:
                del interface.options[name]


def _scaled_copy(
    model: pyo.ConcreteModel, form: MatrixForm, start: Array | None
) -> tuple[pyo.ConcreteModel, list[Any]]:
    """The model that `form` describes: the same rows, scaling, bounds and integers."""
    memo: dict[Any, Any] = {}
    copy = model.clone(memo)
    variables = [memo[id(variable)] for variable in form.variables]
    rows = [*form.constraints, *form.nonlinear_constraints]
    wanted = {id(memo[id(row)]) for row in rows if id(row) not in form.cones}
    for row in copy.component_data_objects((pyo.Constraint, pyo.SOSConstraint), active=True):
        if id(row) not in wanted:
            row.deactivate()
    for suffix in list(copy.component_objects(pyo.Suffix)):
        if suffix.import_enabled():  # shadow prices are worked out alike for every solver
            suffix.parent_block().del_component(suffix)
    copy.scaling_factor = factors = pyo.Suffix(direction=pyo.Suffix.LOCAL)
    for variable, size in zip(variables, form.column_scale.tolist(), strict=True):
        if size != 1:
            factors[variable] = 1 / size
    for row, factor in zip(rows, form.row_scale.tolist() + form.nonlinear_scale, strict=True):
        if factor != 1:
            factors[memo[id(row)]] = factor
    if len(factors):
        pyo.TransformationFactory("core.scale_model").apply_to(copy, rename=False)
    copy.del_component("scaling_factor")
    objective = memo[id(form.objective)]
    objective.set_value(form.objective_scale * objective.expr)
    objective.sense = pyo.minimize
    values = np.full(len(variables), np.nan) if start is None else start
    for j, variable in enumerate(variables):
        if variable.fixed:
            continue
        if not form.integer[j]:
            variable.domain = pyo.Reals
        variable.bounds = float(form.lower[j]), float(form.upper[j])
        variable.set_value(None if np.isnan(values[j]) else float(values[j]), skip_validation=True)
    return copy, variables


def _library_path(solver: Solver) -> dict[str, str]:
    """The IDAES build of Ipopt loads libraries that lie beside it."""
    if not solver.executable:
        return {}
    folder = str(Path(solver.executable).parent)
    names = ("PATH",) if os.name == "nt" else ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {name: os.pathsep.join(filter(None, [os.environ.get(name), folder])) for name in names}
