"""The levels of a category, with its missing cells and its strays."""

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import listing
from dritr_models.data.cells import Labels, label_key, read_labels, row_name
from dritr_models.data.features import MISSING_LEVEL, Covariate

_COMMON_COUNT, _COMMON_SHARE = 10, 0.05
"""Cells that reach either are enough to have a coefficient, or to be the reference level."""
_MOST_STRAYS = 2
"""More levels with one row each are small groups, such as sites, and not slips."""


def is_common(count: float, rows: int) -> bool:
    return count >= min(_COMMON_COUNT, max(_COMMON_SHARE * rows, 2))


def is_flag(values: Array, missing: int) -> bool:
    """Whether the numbers are all the same or empty, as when 1 marks a smoker."""
    return is_common(missing, len(values)) and np.fmin.reduce(values) == np.fmax.reduce(values)


def read_levels(column: pd.Series) -> Labels:
    """The labels, among which NA is a name if it is common and the rest are like EU and APAC."""
    labels = read_labels(column, known=["na"])
    if "na" not in labels.keys:
        return labels
    names = list(map(str, labels.values))
    are_codes = all(x.isalpha() and x.isupper() and len(x) > 1 and x != "YES" for x in names)
    count = int(np.sum(labels.codes == labels.keys.index("na")))
    return labels if are_codes and is_common(count, len(column)) else read_labels(column)


def settle_levels(name: str, labels: Labels, order: list[int], commonest: int) -> Covariate:
    """The covariate with these labels in this order, and a level for missing cells if common."""
    missing, *counts = np.bincount(labels.codes + 1, minlength=len(order) + 1)
    rows = len(labels.codes)
    reference = next((j for j in order if is_common(counts[j], rows)), order[0])
    levels = [str(labels.values[j]) for j in sorted(order, key=lambda j: j != reference)]
    fill = str(labels.values[commonest])
    if is_common(missing, rows):
        fill = next((x for x in levels if label_key(x) == MISSING_LEVEL), MISSING_LEVEL)
        if fill not in levels:  # a flag's coefficient belongs to its mark, not to its blanks
            levels = [fill, *levels] if len(levels) == 1 else [*levels, fill]
    elif "na" in labels.keys and not missing:
        fill = "NA"  # pandas reads that name as a missing cell
    return Covariate(name, "category", fill, tuple(levels))


def note_levels(covariate: Covariate, column: pd.Series, codes: Array | Index) -> list[str]:
    """Notes on a level made of missing cells, and on values that look like slips."""
    if len(covariate.levels) < 2:
        return []
    counts = dict(zip(covariate.levels, np.bincount(codes.astype(np.intp)), strict=True))
    notes = []
    if covariate.fill == MISSING_LEVEL:
        notes.append(
            f"The {counts[MISSING_LEVEL]:,} missing cells of {covariate.name!r} are a category of "
            f"their own, {MISSING_LEVEL!r}."
        )
    rare = [level for level, count in counts.items() if not is_common(count, len(codes))]
    lone = [level for level in rare if counts[level] == 1]
    strays = [level for level in rare if not any(map(str.isalnum, level))]
    if strays := strays or (lone if len(lone) <= _MOST_STRAYS else []):
        first = int(np.argmax(codes == covariate.levels.index(strays[0])))
        notes.append(
            f"Column {covariate.name!r} has a stray {listing(strays)}, as in "
            f"{row_name(column, first)}, with too few rows to learn from. Correct it, or leave the "
            "cell empty."
        )
    return notes
