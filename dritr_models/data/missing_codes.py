"""Values such as -99 that stand for "not known": emptying declared ones, and noticing others."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import Array, Mask
from dritr_models.core.errors import InputError
from dritr_models.core.names import find_name
from dritr_models.data.cells import label_key, read_labels, read_numbers, row_name, value_labels
from dritr_models.files.numerals import as_float

Codes = tuple[float | str, ...]
MissingCodes = dict[str, Codes]
"""By column. An empty entry says that the column's values are all real."""
EVERY_COLUMN = "*"

_USUAL_CODE = re.compile(r"-[1789]|[789]|-?(9+[6-9]|77+|88+|666+|99+\.9+)")
_NINES = re.compile(r"99+(\.9+)?")
_MEANS_MISSING = re.compile(
    r"\W*(refus|declined to|prefer not|do(n.?t| not|es not) (know|apply)|inapplicable"
    r"|not (applicable|answered|asked|ascertained|assessed|available|done|known|recorded|stated)"
    r"|no (answer|data)|(unknown|missing( data| value)?|declined|skipped|dk|n/?a)\W*$)",
    re.IGNORECASE,
)
_FEWEST_ROWS = 20
"""Among fewer values, a wide gap is no surprise."""
_MANY_VALUES = 10
_PILE = 5
"""So many equal values, beyond a gap, are no tail of a distribution."""


def read_missing_codes(given: Any, names: Sequence[str] | None = None) -> MissingCodes:
    """The user's mapping or list, keyed by the table's own `names` if those are given."""
    if given is None:
        return {}
    declared: MissingCodes = {}
    for key, values in given.items() if isinstance(given, Mapping) else [(EVERY_COLUMN, given)]:
        name = str(key)
        if names is not None and name != EVERY_COLUMN:
            name = find_name(name, list(dict.fromkeys(names)), "In missing_codes, column")
        listed = values if np.iterable(values) and not isinstance(values, str) else [values]
        declared[name] = (*declared.get(name, ()), *map(_read_code, listed))
    return declared


def codes_of(declared: MissingCodes, name: object) -> Codes | None:
    """A column's codes: empty if its values are declared real, and None if nothing is declared."""
    own, shared = declared.get(str(name)), declared.get(EVERY_COLUMN)
    return own + (shared or ()) if own else shared if own is None else own


def empty_codes(column: pd.Series, codes: Codes | None) -> pd.Series:
    """The column with its codes as missing cells."""
    if not codes or types.is_bool_dtype(column):
        return column
    found = _find(column, codes)
    return column.mask(found) if found.any() else column


def empty_table(frame: pd.DataFrame, declared: MissingCodes) -> pd.DataFrame:
    """The table with its codes as missing cells. Names match as loosely as covariates' do."""
    if not any(declared.values()):
        return frame
    names, own = frame.columns.tolist(), {EVERY_COLUMN: declared.get(EVERY_COLUMN, ())}
    for name, codes in declared.items():
        with suppress(InputError):  # new patients need not have every column of the fit
            own[find_name(name, names)] = codes
    columns = [empty_codes(column, codes_of(own, name)) for name, column in frame.items()]
    return pd.concat(columns, axis=1) if columns else frame


def is_usual_code(value: float) -> bool:
    # Six digits, since a file of single precision holds 99.9 as 99.900002.
    text = f"{value:.0f}" if float(value).is_integer() else f"{value:.6g}"
    return _USUAL_CODE.fullmatch(text) is not None


def refuse_codes(column: pd.Series, values: Array) -> None:
    """Refuse numbers that plainly stand for "not known". `values` has NaN for an empty cell."""
    labels = value_labels(column)
    codes = {code for code, label in labels.items() if _MEANS_MISSING.match(label)}
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if labels or any(map(is_usual_code, ends)):
        codes |= _far_codes(values[~np.isnan(values)], labels)
    if not codes:
        return
    name, found = str(column.name), np.isin(values, list(codes))
    numbers = [f"{code:.15g}" for code in sorted(codes)]
    shown = [f"{x} ({labels[float(x)]!r})" if float(x) in labels else x for x in numbers]
    rest = values[~found & ~np.isnan(values)]
    others = (
        f", while its other values run from {rest.min():g} to {rest.max():g}" if len(rest) else ""
    )
    raise InputError(
        f"Column {name!r} has {' and '.join(shown)} in {found.sum():,} of {len(found):,} rows, "
        f"first in {row_name(column, int(found.argmax()))}{others}. If that means 'not known', "
        f"give missing_codes={{{name!r}: [{', '.join(numbers)}]}}, or "
        f"{' '.join(f'--missing-code {name!r} {x}' for x in numbers)}. If the values are real, "
        f"give missing_codes={{{name!r}: []}}, or --missing-code {name!r} ''."
    )


def _read_code(value: Any) -> float | str:
    number = float(value) if isinstance(value, Real) else None
    if isinstance(value, str):
        number = as_float(label_key(value))
    if number is not None and np.isfinite(number):
        return number
    if not isinstance(value, str):
        raise InputError(
            "missing_codes must be a list of numbers or labels, or a mapping from columns to such "
            f"lists, like {{'age': [-99]}}; got {value!r} among them."
        )
    return value


def _find(column: pd.Series, codes: Codes) -> Mask:
    numbers = np.array([code for code in codes if not isinstance(code, str)])
    numbers = np.append(numbers, numbers.astype(np.float32))  # as a Stata float holds them
    if types.is_numeric_dtype(column) or not any(isinstance(code, str) for code in codes):
        with suppress(InputError):  # far quicker than labels, for a column of measurements
            return np.isin(read_numbers(column), numbers)
    words = {label_key(code) for code in codes if isinstance(code, str)}
    words |= {label_key(label) for code, label in value_labels(column).items() if code in numbers}
    labels, wanted = read_labels(column, known=words), set(numbers.tolist())
    is_code = [key in words or as_float(key) in wanted for key in labels.keys]
    return np.array([*is_code, False])[labels.codes]


def _far_codes(values: Array, labelled: Collection[float]) -> set[float]:
    """The usual or labelled codes at either end of the values that a wide gap sets apart."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < _FEWEST_ROWS and not labelled:
        return set()
    # Peel every possible code off both ends, then take back those that lie near the rest.
    first, last = 0, len(distinct) - 1
    while first < last and is_usual_code(distinct[first]) and distinct[first] < 0:
        first += 1
    while first + 1 < last and (is_usual_code(distinct[last]) or distinct[last] in labelled):
        last -= 1
    while first + 1 < last and distinct[first] in labelled and distinct[first] < -1:
        first += 1
    if first >= last:
        return set()
    while last + 1 < len(distinct) and not _is_far(
        distinct[last + 1 :], counts[last + 1 :], distinct[first : last + 1], labelled
    ):
        last += 1
    while first > 0 and not _is_far(
        distinct[first - 1 :: -1], counts[first - 1 :: -1], distinct[first : last + 1], labelled
    ):
        first -= 1
    return {*distinct[:first].tolist(), *distinct[last + 1 :].tolist()}


def _is_far(outer: Array, counts: Any, rest: Array, labelled: Collection[float]) -> bool:
    """Whether the `outer` values, nearest first, are codes. The likelier a real value is to look
    like one, the wider the gap or the larger the pile must be."""
    value, count, span = outer[0], counts.sum(), rest[-1] - rest[0]
    gap, is_measured = max(value - rest[-1], rest[0] - value), len(rest) > _MANY_VALUES
    if value in labelled and gap > max(2 * span, 4):
        return True
    if not is_usual_code(value):
        return False
    if value == -1:  # as often a step on a scale
        return bool(is_measured and count >= _PILE and gap > max(rest[_MANY_VALUES] - rest[0], 2))
    if value < 0:  # in a column that cannot be negative, the sign is gap enough
        return bool((rest[0] >= 0 and (value < -9 or count > 1)) or gap > max(span, 4))
    if value <= 9:
        is_short_scale = rest[0] in (0, 1) and (np.diff(rest) == 1).all() and rest[-1] <= 5
        return bool(is_short_scale and 9 in outer and gap >= span and count >= _PILE)
    if gap < value / 6:  # a saturation of 99 among 95s
        return False
    is_nines = _NINES.fullmatch(f"{value:.15g}") is not None
    if count == 1 and value < 100:  # a count's long tail may well end in 88 or 99
        return bool(is_nines and gap > 3 * span)
    return bool(gap > span or (is_nines and is_measured and count >= _PILE and gap > span / 4))
