"""Deciding which rows of a table and of its Series belong together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.errors import InputError

_ROWS, _COLUMNS, _MOST_ARMS = 5_000, 200, 10
_BEYOND_CHANCE = 4.5
"""A z-score that unrelated columns reach about once in 150,000 tries."""


def pairing_index(X: Any, frame: pd.DataFrame, given: Mapping[str, Any]) -> pd.Index:
    """The labels by which to pair the `given` Series with the rows of X.

    The index 0, 1, 2, ... may be the rows' labels, or all that is left after a reset. So it is
    never put in another order unchecked, and no Series is trusted to reorder an array.
    """
    labelled, index = pd.Series | pd.DataFrame, frame.index
    indexes = {role: x.index for role, x in given.items() if isinstance(x, labelled)}
    indexes = {role: other for role, other in indexes.items() if len(other) == len(index)}
    if not indexes:
        return index
    (first, shared), has_labels = next(iter(indexes.items())), isinstance(X, labelled)
    for role, other in indexes.items():
        if not other.equals(shared) and (not has_labels or _counts(shared) or _counts(other)):
            raise _unpaired(first, role) if other.equals(index) else _unpaired(role, first)
    if not has_labels:
        return shared
    if not shared.equals(index) and (
        _counts(index) or (_counts(shared) and _fits_by_position(frame, given, shared))
    ):
        raise _unpaired(first, "X")
    return index


def _counts(index: pd.Index) -> bool:
    """Whether the index only counts the rows. From 1 and with a name, it holds patients' IDs."""
    starts = (0, 1) if index.name is None else (0,)
    return any(index.equals(pd.RangeIndex(start, start + len(index))) for start in starts)


def _fits_by_position(frame: pd.DataFrame, given: Mapping[str, Any], labels: pd.Index) -> bool:
    """Whether the covariates explain the Series by position, and better than by label."""
    rows = sample_rows(len(frame), _ROWS)
    covariates = _ranks(frame.iloc[rows, :_COLUMNS])
    series = {role: x for role, x in given.items() if isinstance(x, pd.Series)}
    table = pd.DataFrame({role: x for role, x in series.items() if x.index.equals(labels)})
    arms = given.get("treatment")
    if table.empty:
        return False

    def strength(places: Index) -> float:
        values, groups = _ranks(table.iloc[places]), [np.arange(len(rows))]
        # An effect may show in each arm, and cancel in all.
        if arms is not None and np.shape(arms) == (len(frame),):
            own = np.asarray(arms)[places if "treatment" in table else rows]
            codes = pd.factorize(own)[0]
            groups += [np.flatnonzero(codes == j) for j in range(min(codes.max() + 1, _MOST_ARMS))]
        return max(_largest_z(covariates[group], values[group]) for group in groups)

    return strength(rows) > max(_BEYOND_CHANCE, strength(labels.get_indexer(frame.index[rows])))


def _ranks(table: pd.DataFrame) -> Array:
    columns = [pd.Series(pd.factorize(x, sort=x.dtype != object)[0]) for _, x in table.items()]
    return np.array([column.rank() for column in columns]).T


def _largest_z(first: Array, second: Array) -> float:
    first, second = ((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1.0) for x in (first, second))
    return float(np.abs(first.T @ second).max() / np.sqrt(len(first)))


def _unpaired(role: str, other: str) -> InputError:
    return InputError(
        f"The index of {role} differs from that of {other}, and an index may have been reset or "
        "dropped, so it is unclear which rows belong together. To pair them by position, pass "
        "each Series as .to_numpy(). To pair them by label, put all in one order with .loc."
    )
