"""Noticing a covariate that is the outcome under another name."""

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.errors import InputError
from dritr_models.data.cells import infer_kind, read_labels, read_numbers
from dritr_models.data.encoding import Encoding

_ROWS = 1_000
"""A covariate that ranks so many patients as the outcome does is no baseline."""
_FEWEST_ROWS = 20
_FEWEST_UNUSUAL = 5
"""With fewer rows, or fewer away from the commonest value, two columns may agree by chance."""
_FEW_VALUES, _ROWS_FOR_FEW_VALUES = 3, 100
_SHORT_SCALE = 11
"""The steps of a scale as long as 0 to 10 may be recoded in any way."""
_FINE_ROUNDING = 0.01
"""In SDs: room for rounding to significant digits, which leaves no even grid."""
_WIDE_GAP = 10
"""One gap in a thousand between neighbouring values is this many times the median one."""


def refuse_outcome_copies(
    frame: pd.DataFrame, encoding: Encoding, outcome: Array, name: object
) -> None:
    """A copy never ranks two patients against the outcome. The closest baseline does."""
    rows = _telling_rows(outcome)
    y, kinds = outcome[rows], {c.name: c.kind for c in encoding.covariates}
    for covariate, column in frame.iloc[rows].items():
        kind = kinds.get(str(covariate)) or infer_kind(frame[covariate])
        if kind == "category":
            codes = read_labels(column).codes + 1
            x = (np.bincount(codes, y) / np.bincount(codes).clip(min=1))[codes]
            is_copy = _is_copy(x, y) or _is_copy(np.where(codes > 0, x, np.nan), y)
        else:
            is_copy = kind == "number" and _is_copy(read_numbers(column), y)
        if is_copy:
            raise InputError(
                f"The covariate {covariate!r} is a copy of the outcome {name!r}, perhaps rescaled, "
                "rounded or recoded: it puts the patients in the same order. Covariates must be "
                "known before treatment, so leave it out."
            )


def _telling_rows(outcome: Array) -> Index:
    """A sample in which a rare event is not rare, in the order of the outcome."""
    rows = sample_rows(len(outcome), _ROWS)
    unusual = np.flatnonzero(outcome != np.median(outcome[rows]))
    rows = np.union1d(rows, unusual[sample_rows(len(unusual), _ROWS)])
    return rows[np.argsort(outcome[rows])]


def _is_rounded_line(x: Array, y: Array) -> bool:
    slope, intercept = np.polyfit(y - y.mean(), x, 1)
    x_step, y_step = (np.diff(np.unique(values)).min() for values in (x, y))
    allowed = x_step + abs(slope) * y_step + _FINE_ROUNDING * x.std()
    return bool(np.abs(x - intercept - slope * (y - y.mean())).max() <= allowed)


def _is_copy(x: Array, y: Array) -> bool:
    """`y` is sorted. Rows where `x` is missing do not count."""
    present = ~np.isnan(x)
    x, y = x[present], y[present]
    if len(x) < _FEWEST_ROWS:
        return False
    starts = np.append(0, np.flatnonzero(np.diff(y)) + 1)
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    if not ((high[:-1] <= low[1:]).all() or (low[:-1] >= high[1:]).all()):
        return False
    (xs, x_counts), (ys, y_counts) = (np.unique(values, return_counts=True) for values in (x, y))
    if len(x) - max(x_counts.max(), y_counts.max()) < _FEWEST_UNUSUAL:
        return False
    if (low == high).all() and len(xs) == len(ys) <= _SHORT_SCALE:
        return True
    # Two trends also rise together, as the year and the population do, but not along a line.
    scales = [(x, y)]
    if xs[0] > 0:
        scales.append((np.log(x), y))
    if ys[0] > 0:
        scales.append((x, np.log(y)))
    if not any(_is_rounded_line(*pair) for pair in scales):
        return False
    # Rounding cuts through a spread of values. A strong baseline, such as sex for a hormone, also
    # sorts the patients, but leaves a gap; and a few groups of few patients may do so by luck.
    if min(len(xs), len(ys)) <= _FEW_VALUES and (
        max(len(xs), len(ys)) < _FEWEST_ROWS or len(x) < _ROWS_FOR_FEW_VALUES
    ):
        return False
    fine, coarse = (y, x) if len(ys) > len(xs) else (x, y)
    order = np.lexsort((coarse, fine))
    gaps, is_cut = np.diff(fine[order]), np.diff(coarse[order]) != 0
    if min(len(xs), len(ys)) <= _FEW_VALUES and gaps[is_cut].min() == 0:
        return False  # such as a flag that occurs only where the outcome is 0
    return bool(gaps[is_cut].min() <= _WIDE_GAP * np.median(gaps[gaps > 0]))
