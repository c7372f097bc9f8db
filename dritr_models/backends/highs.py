"""HiGHS, given the model's matrix form.

Every model is read into that form to be checked. Handing HiGHS the same arrays, rather than going
through Pyomo's interface and reading the model again, halves the time of a small solve.
"""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO

import highspy
import numpy as np

from dritr_models.backends.catalogue import Option
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.report import SolverReport, Termination
from dritr_models.backends.tolerances import BARRIER_GAP, ROUNDING, SEARCH_GAP
from dritr_models.core.arrays import Array
from dritr_models.core.errors import SolverError

_ONE_AT_A_TIME = threading.Lock()  # two threads inside HiGHS hang
_Status = highspy.HighsModelStatus
_CLAIMS = {
    _Status.kOptimal: Termination.OPTIMAL,
    _Status.kTimeLimit: Termination.TIME_LIMIT,
    _Status.kInfeasible: Termination.INFEASIBLE,
    _Status.kUnbounded: Termination.UNBOUNDED,
    _Status.kUnboundedOrInfeasible: Termination.UNBOUNDED,
}
# Idle threads spin, which makes a small solve several times slower on a busy machine.
_COMMON: dict[str, Option] = {"log_to_console": False, "small_matrix_value": ROUNDING, "threads": 1}
METHODS: dict[str, tuple[dict[str, Option], ...]] = {
    "LP": ({"presolve": "off"}, {"solver": "ipm"}),
    # The default QP method is slower by far, and has called wrong answers optimal.
    # Either method can also cycle for ever, within reach of the optimum.
    "QP": (
        {"solver": "hipo", "ipm_iteration_limit": 200, "ipm_optimality_tolerance": BARRIER_GAP},
        {"solver": "hipo", "ipm_iteration_limit": 200},
        {},
    ),
    "MILP": ({"mip_rel_gap": SEARCH_GAP},),
}
"""For each class, the settings to try in turn until an answer passes the checks."""
_LARGE = 100_000


def run_highs(
    form: MatrixForm,
    options: Mapping[str, Option],
    seconds: float | None,
    start: Array | None,
    stream: TextIO | None = None,
) -> SolverReport:
    """Solve once, with a new solver object: HiGHS keeps options and adds up time across solves."""
    with _ONE_AT_A_TIME, _deferred_interrupt() as pressed:
        highs, lines = highspy.Highs(), list[str]()
        is_mip, is_large = bool(form.integer.any()), form.matrix.nnz > _LARGE
        settings = {**_COMMON, "qp_iteration_limit": 1000 + 5 * sum(form.matrix.shape), **options}
        settings |= {} if seconds is None else {"time_limit": seconds}
        for name, value in settings.items():
            if highs.setOptionValue(name, value) != highspy.HighsStatus.kOk:
                raise SolverError(f"HiGHS has no option {name!r} that takes {value!r}.")
        highs.cbLogging.subscribe(lambda event: lines.append(event.message))
        if stream:
            highs.cbLogging.subscribe(
                lambda event: print(event.message, end="", file=stream, flush=True)
            )
        origin = np.zeros(len(form.cost))
        if start is not None and form.hessian is not None:
            origin = np.where(np.isinf(form.lower) & np.isinf(form.upper), np.nan_to_num(start), 0)
        _pass_model(highs, form, origin)
        if start is not None and is_mip:
            known = np.flatnonzero(form.integer & np.isfinite(start)).astype(np.int32)
            highs.setSolution(len(known), known, start[known])
        if is_mip or is_large:
            for check in (highs.cbSimplexInterrupt, highs.cbIpmInterrupt, highs.cbMipInterrupt):
                check.subscribe(lambda event: event.interrupt(pressed.is_set()))
        began = time.perf_counter()
        # HiGHS keeps one pool of threads, and fails if a solve asks for another number of them.
        highs.resetGlobalScheduler(True)
        highs.run()
        highs.resetGlobalScheduler(True)
        spent = time.perf_counter() - began
        status, info, solution = highs.getModelStatus(), highs.getInfo(), highs.getSolution()
        highs.clearCallbacks()
        return SolverReport(
            claim=_CLAIMS.get(status, Termination.OTHER),
            words=highs.modelStatusToString(status),
            x=origin + solution.col_value if solution.value_valid else None,
            seconds=spent,
            log="".join(lines),
            bound=info.mip_dual_bound if is_mip else None,
            row_duals=np.array(solution.row_dual) if solution.dual_valid else None,
        )


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold Ctrl-C until HiGHS returns. Raised in a callback, it would pass for a solver's error."""
    pressed, handler = threading.Event(), signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed.is_set():
            handler(signal.SIGINT, None)


def _pass_model(highs: highspy.Highs, form: MatrixForm, origin: Array) -> None:
    """Pass the model in ``x - origin``: near the optimum, a steep quadratic then cancels less."""
    matrix, width, moved = form.matrix, len(form.cost), form.matrix @ origin
    starts, rows, values = np.zeros(width + 1), np.zeros(0), np.zeros(0)
    if form.hessian is not None:
        columns = np.repeat(np.arange(width), np.diff(form.hessian.indptr))
        lower = form.hessian.indices >= columns
        starts = columns[lower].searchsorted(np.arange(width + 1))
        rows, values = form.hessian.indices[lower], form.hessian.data[lower]
    status = highs.passModel(
        *(width, matrix.shape[0], matrix.nnz, len(values)),
        *(highspy.MatrixFormat.kRowwise, highspy.HessianFormat.kTriangular),
        *(highspy.ObjSense.kMinimize, form.value(origin), form.gradient(origin)),
        *(form.lower, form.upper, form.row_lower - moved, form.row_upper - moved),
        *(matrix.indptr, matrix.indices, matrix.data),
        *(starts, rows, values, form.integer),
    )
    if status == highspy.HighsStatus.kError:
        raise SolverError("HiGHS refused the model. Check the edits for extreme numbers.")
