"""Running jobs here, in joblib's processes or on a Dask cluster, with the same numbers."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache, partial

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from dritr_models.core.errors import DritrError, DritrWarning, InputError
from dritr_models.core.quiet import quietly
from dritr_models.studies.study import Job, Row

Replicate = Callable[[Job], Iterable[Row]]
_CONNECT_SECONDS = 10
_ONE_AT_A_TIME = threading.Lock()
"""Dask workers have threads, but Pyomo's solver interfaces keep state for the whole process."""


@dataclass(frozen=True)
class Outcome:
    """A job's rows, or why it has none."""

    key: str
    rows: list[Row]
    failure: str | None = None


def run_jobs(
    replicate: Replicate, jobs: Sequence[Job], n_jobs: int | None, scheduler: str | None
) -> Iterator[Outcome]:
    """Each job's outcome, as soon as it is known."""
    run = partial(_run, replicate)
    if scheduler is None:
        yield from Parallel(n_jobs, return_as="generator_unordered")(map(delayed(run), jobs))
    elif jobs:
        yield from _on_dask(run, jobs, scheduler)


def _on_dask(run: Callable[[Job], Outcome], jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError("A scheduler needs Dask: pip install 'dritr-models[dask]'.") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with 'dask scheduler', "
            "and give the address that it prints."
        ) from error
    with client:
        if not client.nthreads():
            message = f"The scheduler has no workers yet. Start some with 'dask worker {address}'."
            warnings.warn(message, DritrWarning, stacklevel=2)
        futures = client.map(run, jobs, key="replication", pure=False)
        try:
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        except (CancelledError, KilledWorker, OSError) as error:
            raise DritrError(
                f"The cluster at {address} failed ({error}). Finished replications are kept: "
                "run the study again to resume."
            ) from error


def _run(replicate: Replicate, job: Job) -> Outcome:
    # One BLAS thread everywhere: the order of a threaded sum depends on the number of threads.
    with _ONE_AT_A_TIME, _thread_pools().limit(limits=1), quietly():
        try:
            return Outcome(job.key, list(replicate(job)))
        except DritrError as error:
            return Outcome(job.key, [], str(error))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
