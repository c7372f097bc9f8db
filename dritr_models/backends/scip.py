"""SCIP, given the model's matrix form.

Pyomo's interface reads SCIP's log through a pipe while SCIP holds Python's lock, so a long log
stops both for good. It also passes a quadratic objective whole, which SCIP approximates slowly.
"""

import tempfile
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyscipopt as scip
from pyomo.common.tee import redirect_fd

from dritr_models.backends.catalogue import Option
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.report import PROCESS_LOCK, SolverReport, Termination
from dritr_models.backends.tolerances import ROUNDING
from dritr_models.core.arrays import Array
from dritr_models.core.errors import SolverError
from dritr_models.formulations.expressions import ARITHMETIC, flatten, rebuild

_CLAIMS = {
    "optimal": Termination.OPTIMAL,
    "gaplimit": Termination.OPTIMAL,
    "timelimit": Termination.TIME_LIMIT,
    "infeasible": Termination.INFEASIBLE,
    "unbounded": Termination.UNBOUNDED,
    "inforunbd": Termination.UNBOUNDED,
}
_PLAIN_SEARCH = {
    "branching/mostinf/priority": 100_000,
    "conflict/enable": False,
    "constraints/nonlinear/sepafreq": 1,
    "constraints/nonlinear/propfreq": -1,
}
"""With tangents added at every node, a scorecard solves about 15 times faster."""
_LARGEST_SHIFT = 1e3
"""The square of a larger shift would swamp the objective, at SCIP's tolerance of 1e-6."""
_OPERATIONS = {
    **ARITHMETIC,
    **{name: getattr(scip, name) for name in ("exp", "log", "sqrt", "sin", "cos")},
    "sum": lambda *terms: scip.quicksum(terms),
    "log10": lambda x: scip.log(x) / np.log(10),
    "tanh": lambda x: 1 - 2 / (scip.exp(2 * x) + 1),
}


def run_scip(
    form: MatrixForm,
    options: Mapping[str, Option],
    seconds: float | None,
    start: Array | None,
    stream: TextIO | None = None,
) -> SolverReport:
    """Solve once."""
    model = scip.Model()
    if stream:
        model.redirectOutput()
    else:
        model.hideOutput()
    columns = _pass_model(model, form)
    tries_the_root = form.model_class == "NLP" and "limits/nodes" not in options
    limits: dict[str, Option] = {"limits/nodes": 1} if tries_the_root else {}
    _configure(model, form, {**options, **limits, **({"limits/time": seconds} if seconds else {})})
    if start is not None:
        _suggest(model, columns, form, start)
    began = time.perf_counter()
    log = _optimise(model, stream)
    # With a point but no bound at the root, as in the joint model, a proof is out of reach.
    is_hopeless = model.getNSols() and model.isInfinity(-model.getDualbound())
    if tries_the_root and model.getStatus() == "nodelimit" and not is_hopeless:
        model.setParam("limits/nodes", -1)
        log += _optimise(model, stream)
    spent, status = time.perf_counter() - began, model.getStatus()
    if status == "userinterrupt":
        raise KeyboardInterrupt
    x = np.array([model.getVal(column) for column in columns]) if model.getNSols() else None
    bound = None if model.isInfinity(abs(model.getDualbound())) else model.getDualbound()
    return SolverReport(_CLAIMS.get(status, Termination.OTHER), status, x, spent, log, bound)


def _configure(model: scip.Model, form: MatrixForm, options: Mapping[str, Option]) -> None:
    if form.continuous_class == "QP":  # these models branch on few variables: searching is cheapest
        model.setHeuristics(scip.SCIP_PARAMSETTING.OFF)
        model.setPresolve(scip.SCIP_PARAMSETTING.FAST)
        model.setSeparating(scip.SCIP_PARAMSETTING.OFF)
        model.setParams(_PLAIN_SEARCH)
    if form.model_class == "LP":  # after presolve, an unbounded one can cycle for ever
        model.setPresolve(scip.SCIP_PARAMSETTING.OFF)
    for name, value in options.items():
        try:
            model.setParam(name, value)
        except (KeyError, TypeError, ValueError) as error:
            raise SolverError(f"SCIP has no option {name!r} that takes {value!r}.") from error


def _optimise(model: scip.Model, stream: TextIO | None) -> str:
    """Run the search, and return its log."""
    search = model.optimize if stream else model.optimizeNogil  # printing needs Python's lock
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scip.log")
        model.setLogfile(str(path))
        try:
            # SCIP's LP solver prints to standard error, unasked.
            output = redirect_stdout(stream) if stream else redirect_fd(2, synchronize=False)
            with PROCESS_LOCK, output:
                search()
        except Exception as error:
            raise SolverError(f"SCIP failed: {error} Try another solver.") from error
        finally:
            model.setLogfile(None)
        return path.read_text(errors="replace")


def _pass_model(model: scip.Model, form: MatrixForm) -> list[Any]:
    columns = [
        model.addVar(vtype="I" if whole else "C", lb=_side(low), ub=_side(high))
        for whole, low, high in zip(form.integer, form.lower, form.upper, strict=True)
    ]
    matrix = form.matrix
    for i, (low, high) in enumerate(zip(form.row_lower, form.row_upper, strict=True)):
        span = slice(*matrix.indptr[i : i + 2])
        body = _dot(matrix.data[span], matrix.indices[span], columns)
        if np.isfinite(low) or np.isfinite(high):
            model.addCons(scip.ExprCons(body, lhs=_side(low), rhs=_side(high)))
    sizes = form.column_scale.tolist()
    scaled = {id(v): size * x for v, size, x in zip(form.variables, sizes, columns, strict=True)}

    def restate(expression: Any) -> Any:
        def refer(part: Any) -> Any:
            return scaled.get(id(part), part.value) if part.is_variable_type() else None

        return rebuild(flatten(expression, refer), _OPERATIONS)

    for row, scale in zip(form.nonlinear_constraints, form.nonlinear_scale, strict=True):
        if (cone := form.cones.get(id(row))) is not None:
            sides = [model.addVar(lb=None) for _ in cone.offset]
            for side, (weights, where, offset) in zip(sides, cone.rows(), strict=True):
                model.addCons(_dot(np.array(weights), where, columns) + offset == side)
            model.addCons(scip.sqrt(scip.quicksum(x * x for x in sides[1:])) <= sides[0])
            continue
        low, high = (None if side is None else scale * side for side in (row.lb, row.ub))
        model.addCons(scip.ExprCons(scale * restate(row.body), lhs=low, rhs=high))
    if form.continuous_class == "NLP":
        height = model.addVar(lb=None, obj=1.0)
        model.addCons(form.objective_scale * restate(form.objective.expr) <= height)
    else:
        model.setObjective(_separable_objective(model, form, columns))
    return columns


def _separable_objective(model: scip.Model, form: MatrixForm, columns: list[Any]) -> Any:
    """The objective, with each square under a variable of its own: tangents then fit far better."""
    cost, offset, heights = form.cost.copy(), form.offset, []
    for weights, where in _squares(form):
        # Completing the square keeps the linear part from pulling an early LP to infinity.
        shift = float(cost[where] @ weights / (weights @ weights))
        if abs(shift) >= _LARGEST_SHIFT:
            shift = 0.0
        cost[where] -= shift * weights
        offset -= shift**2 / 2
        root, height = model.addVar(lb=None), model.addVar()
        model.addCons(_dot(weights, where, columns) + shift == root)
        model.markDoNotMultaggrVar(root)
        model.addCons(root * root <= 2 * height)
        heights.append(height)
    return _dot(cost, np.arange(len(cost)), columns) + scip.quicksum(heights) + offset


def _squares(form: MatrixForm) -> list[tuple[Array, Any]]:
    """Orthogonal pairs (w, columns), with ``x @ hessian @ x = sum((w @ x[columns]) ** 2)``."""
    if form.hessian is None:
        return []
    diagonal = form.hessian.diagonal()
    is_coupled = np.diff(form.hessian.indptr) > (diagonal != 0)
    alone, coupled = np.flatnonzero(~is_coupled & (diagonal > 0)), np.flatnonzero(is_coupled)
    values, vectors = np.linalg.eigh(form.hessian[:, coupled].toarray()[coupled])
    kept = np.flatnonzero(values > ROUNDING * values.max(initial=0))
    return [(np.sqrt(diagonal[[j]]), [j]) for j in alone] + [
        (np.sqrt(values[j]) * vectors[:, j], coupled) for j in kept
    ]


def _suggest(model: scip.Model, columns: list[Any], form: MatrixForm, start: Array) -> None:
    """Offer the start's integers, or all of an NLP's start, for SCIP to complete."""
    wanted = form.integer if form.integer.any() else form.continuous_class == "NLP"
    known = np.flatnonzero(wanted & np.isfinite(start))
    if len(known):
        solution = model.createPartialSol()
        for j in known:
            model.setSolVal(solution, columns[j], start[j])
        completing = {"freq": 0, "maxunknownrate": 1.0, "solutions": 1, "maxnodes": 50}
        model.setParams({f"heuristics/completesol/{key}": x for key, x in completing.items()})
        model.addSol(solution)


def _dot(weights: Array, where: Any, columns: list[Any]) -> Any:
    return scip.quicksum(w * columns[j] for w, j in zip(weights.tolist(), where, strict=True) if w)


def _side(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
