"""Numbers that are easy to read and to work with by hand."""

import math
from collections.abc import Iterator

_DIGITS = 12
"""Fewer than a float holds, so that 3 * 0.1 comes out as 0.3."""


def tidy(value: float) -> float:
    """`value` without the error of floating point."""
    return float(f"{value:.{_DIGITS}g}") + 0.0


def written(value: float) -> str:
    return f"{tidy(value):.{_DIGITS}g}"


def round_unit(size: float) -> float:
    """The nearest of ..., 0.5, 1, 2, 5, 10, ... to a positive `size`, by ratio."""
    decade = 10.0 ** math.floor(math.log10(size))
    return tidy(min((decade * x for x in (1, 2, 5, 10)), key=lambda x: abs(math.log(x / size))))


def roundings(value: float, size: float) -> Iterator[float]:
    """The neighbours of `value` on ever finer round grids, from about `size` down."""
    top = math.ceil(math.log10(size))
    for power in range(top, top - _DIGITS, -1):
        for grid in (10.0**power, 10.0**power / 2):
            around = {tidy(grid * side(value / grid)) for side in (math.floor, math.ceil)}
            yield from sorted(around, key=lambda x: (abs(x - value), x))
