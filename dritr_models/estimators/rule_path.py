"""The parameters of a calibration's path: its radii and penalties."""

from typing import Any

import numpy as np

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.checks import check_number, listing
from dritr_models.core.errors import InputError
from dritr_models.methods.calibration.path import Grid, RulePath

PAPER_RADII = tuple(round(1 + 0.19 * j, 2) for j in range(101))
"""The grid of Mo, Qi and Liu (2021)."""
RADII = tuple(PAPER_RADII[j] for j in (0, 1, 2, 4, 6, 9, 14, 21, 35, 60, 100))
"""That grid, thinned where neighbouring rules are nearly the same. Both are for k = 2."""
ALPHAS = (0.003, 0.03, 0.3, 3.0)


def default_radii(k: float) -> tuple[float, ...]:
    """Radii that reach equally small subgroups at any k: c covers a share of ``c ** -k*``."""
    return tuple(round(c ** (2 / Ambiguity(k=k).power), 4) for c in RADII)


def read_grid(name: str, values: Any, at_least: float) -> tuple[float, ...]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(f"{name} needs at least one value.")
    return tuple(sorted({check_number(f"Each of {name}", x, at_least=at_least) for x in listed}))


def check_path(path: RulePath, grid: Grid) -> None:
    if not isinstance(path, RulePath):
        raise InputError(f"path must come from fit_path or path_; got {type(path).__name__}.")
    if changed := grid.differences(path.grid):
        raise InputError(
            f"The path was traced with other values of {listing(changed)}. Use the same "
            "parameters, or call fit_path again."
        )
