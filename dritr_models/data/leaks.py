"""Noticing a covariate that is the outcome under another name."""

import math
from bisect import bisect_right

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
_FEW_VALUES, _MANY_ROWS = 3, 100
_STRAYS, _STRAYS_ON_SHORT_SCALE = 0.03, 0.01
"""The share of a copy's cells that may differ, as after a correction to one of the two columns."""
_TREND = 0.8
"""An outcome that moves the same way so often, from one row to the next, is a series in time."""
_SHORT_SCALE = 11
"""The steps of a scale as long as 0 to 10 may be recoded in any way."""
_FINE_ROUNDING = 0.01
"""In SDs: room for rounding to significant digits, which leaves no even grid."""
_WIDE_GAP = 10
"""One gap in a thousand between neighbouring values is this many times the median one."""


def refuse_outcome_copies(
    frame: pd.DataFrame, encoding: Encoding, outcome: Array, name: object
) -> None:
    """A copy ranks hardly a patient against the outcome. The closest baseline ranks many."""
    rows = _telling_rows(outcome)
    y, kinds = outcome[rows], {c.name: c.kind for c in encoding.covariates}
    moves = np.sign(np.diff(outcome[:_ROWS]))
    is_trend = max(np.sum(moves > 0), np.sum(moves < 0)) > _TREND * np.count_nonzero(moves)
    is_short = len(np.unique(y)) <= _SHORT_SCALE
    for covariate, column in frame.iloc[rows].items():
        kind = kinds.get(str(covariate)) or infer_kind(frame[covariate])
        if kind == "category":
            codes = read_labels(column).codes + 1
            x = (np.bincount(codes, y) / np.bincount(codes).clip(min=1))[codes]
            readings = [x, np.where(codes > 0, x, np.nan)]
        else:
            readings = [read_numbers(column)] if kind == "number" else []
        readings = [x for x in readings if is_short or _may_be_in_order(x, y)]
        if any(_is_copy(x, y, bool(is_trend)) for x in readings):
            raise InputError(
                f"The covariate {covariate!r} is a copy of the outcome {name!r}, perhaps rescaled, "
                "rounded or recoded: it puts the patients in the same order. Covariates must be "
                "known before treatment, so leave it out."
            )


def _telling_rows(outcome: Array) -> Index:
    """A sample in which a rare event is not rare."""
    rows = sample_rows(len(outcome), _ROWS)
    unusual = np.flatnonzero(outcome != np.median(outcome[rows]))
    return np.union1d(rows, unusual[sample_rows(len(unusual), _ROWS)])


def _may_be_in_order(x: Array, y: Array) -> bool:
    """A quick screen, on pairs that share no row: a stray cell can spoil only one of them."""
    half = len(x) // 2
    agreement = (x[:half] - x[len(x) - half :]) * (y[:half] - y[len(y) - half :])
    against = min(np.count_nonzero(agreement > 0), np.count_nonzero(agreement < 0))
    return bool(against <= math.ceil(_STRAYS * len(x)))


def _is_rounded_line(x: Array, y: Array) -> bool:
    slope, intercept = np.polyfit(y - y.mean(), x, 1)
    x_step, y_step = (np.diff(np.unique(values)).min() for values in (x, y))
    allowed = x_step + abs(slope) * y_step + _FINE_ROUNDING * x.std()
    return bool(np.abs(x - intercept - slope * (y - y.mean())).max() <= allowed)


def _in_order(x: Array, y: Array, most_strays: int) -> Index | None:
    """The most rows in which x never falls as y rises, unless that leaves out too many."""
    order, tails, lengths = np.lexsort((x, y)), list[float](), []
    for seen, value in enumerate(x[order].tolist()):  # the longest rising subsequence
        if seen - len(tails) > most_strays:
            return None
        lengths.append(place := bisect_right(tails, value))
        tails[place : place + 1] = [value]
    kept: list[int] = []
    for row, length in zip(order[::-1], lengths[::-1], strict=True):
        if length == len(tails) - len(kept) - 1:
            kept.append(row)
    return np.array(kept) if len(x) - len(kept) <= most_strays else None


def _scales(values: Array, with_roots_and_ranks: bool) -> list[Array]:
    scales = [values, np.log(values)] if values.min() > 0 else [values]
    if with_roots_and_ranks:
        scales += [np.sqrt(np.abs(values)), pd.Series(values).rank().to_numpy()]
    return scales


def _unusual(values: Array) -> int:
    return int(len(values) - np.unique(values, return_counts=True)[1].max(initial=0))


def _is_recoded(x: Array, y: Array, most_strays: int) -> bool:
    """Whether each step of a short scale has a value of x to itself."""
    (x_codes, xs), (y_codes, ys) = pd.factorize(x), pd.factorize(y)
    if len(ys) > _SHORT_SCALE or len(xs) > len(ys) + most_strays:
        return False
    table = np.zeros((len(ys), len(xs)))
    np.add.at(table, (y_codes, x_codes), 1)
    is_one_to_one = len(set(table.argmax(axis=1))) == len(ys)
    return bool(is_one_to_one and len(x) - table.max(axis=1).sum() <= most_strays)


def _is_copy(x: Array, y: Array, is_trend: bool) -> bool:
    """Rows where `x` is missing do not count."""
    present = ~np.isnan(x)
    x, y = x[present], y[present]
    unusual = min(_unusual(x), _unusual(y))
    if len(x) < _FEWEST_ROWS or unusual < _FEWEST_UNUSUAL:
        return False
    if _is_recoded(x, y, round(_STRAYS_ON_SHORT_SCALE * unusual)):
        return True
    most = math.ceil(_STRAYS * unusual)
    if (kept := _in_order(x, y, most)) is None and (kept := _in_order(-x, y, most)) is None:
        return False
    strays, x, y = len(x) - len(kept), x[kept], y[kept]
    xs, ys = np.unique(x), np.unique(y)
    is_short = min(len(xs), len(ys)) <= _SHORT_SCALE
    if strays and (is_short or is_trend):
        return False
    # Two trends also rise together, as the year and the population do, but not along a line.
    is_order_enough = not (is_short or is_trend)
    if is_order_enough and len(x) >= _MANY_ROWS:
        return True
    pairs = [(x, scale) for scale in _scales(y, is_order_enough)]
    pairs += [(scale, y) for scale in _scales(x, is_order_enough)[1:]]
    if not any(_is_rounded_line(*pair) for pair in pairs):
        return False
    # Rounding cuts through a spread of values. A strong baseline, such as sex for a hormone, also
    # sorts the patients, but leaves a gap; and a few groups of few patients may do so by luck.
    if min(len(xs), len(ys)) <= _FEW_VALUES and (
        max(len(xs), len(ys)) < _FEWEST_ROWS or len(x) < _MANY_ROWS
    ):
        return False
    fine, coarse = (y, x) if len(ys) > len(xs) else (x, y)
    order = np.lexsort((coarse, fine))
    gaps, is_cut = np.diff(fine[order]), np.diff(coarse[order]) != 0
    if min(len(xs), len(ys)) <= _FEW_VALUES and gaps[is_cut].min() == 0:
        return False  # such as a flag that occurs only where the outcome is 0
    return bool(gaps[is_cut].min() <= _WIDE_GAP * np.median(gaps[gaps > 0]))
