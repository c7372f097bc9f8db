"""The natural size of a nonlinear constraint, by which solvers and checks measure its breach."""

from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.visitor import identify_variables

_PROBES = 6
_PROBE_RANGE = (0.1, 1.5)
"""In natural sizes. It is positive, so that logarithms and roots have a value."""
_FINEST = 1e-6
"""A side below this share of the body's variation counts as that share."""


def natural_size(row: Any, units: dict[int, float]) -> float:
    """The smaller of the row's side and its body's variation, and at most 1.

    `units` holds a natural size for variables, by id. Any other variable's is 1.
    """
    variation = _variation(row.body, units) or 1.0
    side = min((abs(side) for side in (row.lb, row.ub) if side), default=variation)
    return min(max(side, _FINEST * variation), variation, 1.0)


def _variation(body: Any, units: dict[int, float]) -> float:
    """The range of `body` over a few points of natural size, where it has a value."""
    variables = list(identify_variables(body, include_fixed=False))
    sizes = np.array([units.get(id(variable), 1.0) for variable in variables])
    points = sizes * np.random.default_rng(0).uniform(*_PROBE_RANGE, (_PROBES, len(sizes)))
    before, heights = [variable.value for variable in variables], []
    for point in [*points.tolist(), before]:
        for variable, value in zip(variables, point, strict=True):
            variable.set_value(value, skip_validation=True)
        if point is not before:
            heights.append(_height(body))
    finite = [height for height in heights if np.isfinite(height)]
    return float(np.ptp(finite)) if finite else 0.0


def _height(body: Any) -> float:
    try:
        return float(pyo.value(body, exception=False))
    except (ArithmeticError, TypeError, ValueError):  # the point is outside a function's domain
        return np.nan
