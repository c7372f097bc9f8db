"""A covariate's coarse range, and pointing out new patients who lie far outside it."""

import math

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.data.cells import row_name
from dritr_models.data.missing_codes import is_usual_code

Range = tuple[float, float]

_MARGIN = 0.5
"""In widths of the range. New patients often lie a little beyond those of a trial."""


def coarse_range(smallest: float, largest: float) -> Range | None:
    """Round numbers strictly outside the two, so that a rule holds no patient's own value."""
    if not largest - smallest > max(1e-14 * abs(largest), 1e-300):
        return None
    power = math.floor(math.log10((largest - smallest) / 2))
    step = 10.0**power
    low = round((math.ceil(round(smallest / step, 6)) - 1) * step, -power)
    high = round((math.floor(round(largest / step, 6)) + 1) * step, -power)
    return max(low, -1.0) if smallest >= 0 else low, high  # so that -99 is outside 0 to 1,200


def note_outside(
    column: pd.Series, values: Array | Index, known: Range, is_date: bool
) -> list[str]:
    """A note on values far outside the range, or outside it and like a code for "not known"."""
    (low, high), values = known, np.ascontiguousarray(values, dtype=float)
    rows = np.flatnonzero((values < low) | (values > high))
    outside, margin = values[rows], _MARGIN * (high - low)
    codes = [x for x in np.unique(outside[outside % 1 == 0]) if is_usual_code(x)]
    rows = rows[(outside < low - margin) | (outside > high + margin) | np.isin(outside, codes)]
    if not len(rows):
        return []
    ends = [np.datetime64(round(x), "D") if is_date else f"{x:.15g}" for x in known]
    more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    return [
        f"{column.name!r} is far outside the fitting rows' range of about {ends[0]} to {ends[1]} "
        f"in {row_name(column, int(rows[0]))} ({column.iloc[rows[0]]}){more}. Check for a typo, "
        "other units or a code for 'not known': the trial says nothing of such patients."
    ]
