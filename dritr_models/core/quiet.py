"""Holding back the package's notes in one thread, since warning filters are shared by all."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dritr_models.core.errors import DritrWarning

_IS_QUIET = ContextVar("is_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep `warn` silent, for refits whose notes would repeat those of the whole trial."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn(note: str, stacklevel: int) -> None:
    if not _IS_QUIET.get():
        warnings.warn(note, DritrWarning, stacklevel=stacklevel + 1)
