"""Long loops: a progress bar on a terminal, and worker processes when asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import TypeVar

from tqdm import tqdm

from dritr_models.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Iterate, with a bar on standard error if that is a terminal and the loop takes a while."""
    yield from tqdm(items, description, total, leave=False, delay=1.5, disable=None)


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], description: str, n_jobs: int | None
) -> list[Result]:
    """`function` of each item, in order. Each item must carry its own seed."""
    from joblib import Parallel, delayed

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            f"n_jobs must be a number of workers, or -1 for all cores; got {n_jobs!r}."
        )
    results = Parallel(n_jobs, return_as="generator")(delayed(function)(item) for item in items)
    return list(progress(results, description, len(items)))
