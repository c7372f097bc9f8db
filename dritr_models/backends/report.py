"""What a solver said, before any of it is believed."""

import threading
from dataclasses import dataclass
from enum import Enum, auto

from dritr_models.core.arrays import Array

PROCESS_LOCK = threading.RLock()
"""Held while output, logging or the environment is changed.

Each change restores what it found, so two that overlapped would leave one in place for good.
"""


class Termination(Enum):
    OPTIMAL = auto()
    TIME_LIMIT = auto()
    INFEASIBLE = auto()
    UNBOUNDED = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class SolverReport:
    """A solver's claim and point, in the scaled units of the matrix form."""

    claim: Termination
    words: str
    """The claim as the solver put it."""
    x: Array | None
    seconds: float
    log: str
    bound: float | None = None
    row_duals: Array | None = None
