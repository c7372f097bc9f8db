"""What a study is: a grid of cells, and one function that runs one replication of one cell."""

import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dritr_models.core.checks import check_choice
from dritr_models.core.errors import InputError
from dritr_models.files.documents import FilePath

Cell = Mapping[str, Any]
Row = dict[str, Any]
"""Labels, such as the method, and a number for each metric."""
Where = Mapping[str, Any]
"""For some factors, the level or list of levels to keep."""


@dataclass(frozen=True, eq=False)
class Job:
    """One replication of one cell."""

    cell: Cell
    replication: int
    seed: int
    data: pd.DataFrame | None = None

    @property
    def key(self) -> str:
        return json.dumps([dict(self.cell), self.replication], sort_keys=True)

    def rng(self, *purpose: object) -> np.random.Generator:
        """A stream set by the seed, the replication and `purpose`, and not by who runs it when."""
        stream = zlib.crc32("|".join(map(label, purpose)).encode())
        return np.random.default_rng([self.seed, self.replication, stream])


@dataclass(frozen=True, eq=False)
class Study:
    """A published experiment."""

    name: str
    title: str
    cells: Sequence[Cell]
    replicate: Callable[[Job], Iterable[Row]]
    labels: tuple[str, ...]
    """The keys of cells and rows that say what was measured. A row's other keys are metrics."""
    draw: Callable[[pd.DataFrame], dict[str, Figure]]
    """Plots of the summary, by file name."""
    replications: int
    """As many as the paper ran."""
    quick_replications: int
    quick_where: Where = field(default_factory=dict)
    once: Callable[[Cell], bool] = lambda cell: False
    """Whether a cell has nothing random in it, so that one replication is all."""
    read_data: Callable[[FilePath], pd.DataFrame] | None = None

    def select(self, where: Where) -> list[Cell]:
        """The cells that match. A cell that lacks a factor is not limited by it."""
        cells = list(self.cells)
        factors = dict.fromkeys(name for cell in cells for name in cell)
        for name, wanted in where.items():
            check_choice(f"A factor of {self.name}", name, factors)
            known = dict.fromkeys(label(cell[name]) for cell in self.cells if name in cell)
            levels = wanted if isinstance(wanted, list | tuple) else [wanted]
            kept = [check_choice(name, label(level), known) for level in levels]
            cells = [cell for cell in cells if name not in cell or label(cell[name]) in kept]
        if not cells:
            raise InputError(f"No cell of {self.name} has all of {dict(where)}. Ask for less.")
        return cells


def grid(**factors: Sequence[Any]) -> list[Cell]:
    """Every combination of the factors' levels."""
    return [dict(zip(factors, row, strict=True)) for row in itertools.product(*factors.values())]


def label(level: object) -> str:
    """A level as text, so that 5, 5.0 and "5" are one level."""
    return f"{level:g}" if isinstance(level, float) else str(level)
