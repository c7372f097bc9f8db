"""Values such as -99 that stand for "not known": emptying declared ones, and noticing others."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import Array, Mask, sample_rows
from dritr_models.core.errors import InputError
from dritr_models.core.names import find_name
from dritr_models.data.cells import label_key, read_labels, read_numbers, row_name, value_labels
from dritr_models.files.numerals import as_float

Codes = tuple[float | str, ...]
MissingCodes = dict[str, Codes]
"""By column. An empty entry says that the column's values are all real."""
EVERY_COLUMN = "*"

_USUAL_CODE = re.compile(r"-[1789]|[789]|-?(9[6-9]|99+\d|77+|88+|666+|99+\.9+)")
_NINES = re.compile(r"99+(\.9+)?")
_MEANS_MISSING = re.compile(
    r"\W*((patient|subject|respondent|participant) )?(refus|declined to|prefer not|withdr[ae]w\b"
    r"|(do|did|can|could)(n?.?t|(es)? ?not) (know|apply|say|tell|answer|respond|remember|recall)"
    r"|not (applicable|answered|asked|ascertained|assessed|available|done|known|recorded|stated)"
    r"|not (evaluable|measured|reported)|inapplicable|lost to|no (answer|data|reply|information)"
    r"|(unknown|missing( data| value)?|declined|skipped|withdrawn|dk|n/?a)\W*$)",
    re.IGNORECASE,
)
"""Only a code right next to the scale needs its wording to give it away."""
_ROWS = 2_000
_OUTERMOST = 10
"""How many different values at each end are doubted, whatever they look like."""
_FEWEST_ROWS = 20
"""Among fewer values, a wide gap is no surprise."""
_MANY_VALUES = 10
_PILE = 5
"""So many equal values, beyond a gap, are no tail of a distribution."""
_FAR_PILE = 3
"""In widths of the other values: the gap beyond which a pile is a code, whatever its digits."""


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
    digits = (15,) if float(value).is_integer() else (6, 15)
    return any(_USUAL_CODE.fullmatch(f"{value:.{count}g}") for count in digits)


def refuse_codes(column: pd.Series, values: Array) -> None:
    """Refuse numbers that plainly stand for "not known". `values` has NaN for an empty cell."""
    labels = value_labels(column)
    codes = {code for code, label in labels.items() if _MEANS_MISSING.match(label)}
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    # Sorting a long column is slow, so a sample must first give cause. It may have missed the ends.
    is_short = len(values) <= _ROWS
    sample = np.append(values[sample_rows(len(values), _ROWS)], np.repeat(ends, _PILE))
    if labels or is_short or _far_codes(sample, labels):
        codes |= _far_codes(values, labels)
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


def _far_codes(values: Array, labels: Mapping[float, str]) -> set[float]:
    """The labelled codes, usual codes and piles of equal values that a gap sets apart."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 3 or (counts.sum() < _FEWEST_ROWS and not labels):
        return set()
    # Peel every doubtful value off both ends, then take them back, nearest first.
    doubted = min(_OUTERMOST, len(distinct) // 4)
    first, last = doubted if len(distinct) > _MANY_VALUES else 0, len(distinct) - 1 - doubted
    while first < last and distinct[first] < 0 and _may_be_code(distinct[first], labels):
        first += 1
    while first + 1 < last and _may_be_code(distinct[last], labels):
        last -= 1
    if first >= last:
        return set()
    outer = np.r_[:first, last + 1 : len(distinct)]
    distances = np.maximum(distinct[first] - distinct[outer], distinct[outer] - distinct[last])
    is_near = distances.max(initial=0.0) <= distinct[last] - distinct[first]
    if is_near and not labels and not any(map(is_usual_code, distinct[outer].tolist())):
        return set()  # as for nearly every column, so it pays to stop here
    is_real, codes = np.ones(len(distinct), dtype=bool), set[float]()
    is_real[outer] = False
    # A site's size is a pile at every value. A patient's measurements are not, or lie on a grid.
    gaps = np.diff(distinct[first : last + 1])
    are_piles_rare = np.mean(counts <= 2) > 0.25
    are_piles_telling = len(distinct) > _MANY_VALUES and (
        are_piles_rare or np.mean(np.isclose(gaps, gaps.min())) > 0.75
    )
    for j in outer[np.argsort(distances, kind="stable")]:
        value, rest = float(distinct[j]), distinct[is_real]
        beyond = slice(j, None) if j > last else slice(j, None, -1)
        gap, span = max(value - rest[-1], rest[0] - value), rest[-1] - rest[0]
        is_pile = are_piles_telling and counts[j] >= _PILE and value != 0
        if is_pile:  # and not one of a second group of real values
            near = distinct[np.abs(distinct - value) < gap / 10]
            is_pile = all(x == value or is_usual_code(x) for x in near)
        if (
            (value in labels and _is_off_scale(distinct[beyond], rest, labels))
            or (is_usual_code(value) and _is_far(distinct[beyond], counts[beyond], rest))
            or (is_pile and gap > (span if value < 0 <= rest[0] else _FAR_PILE * span))
        ):
            codes.add(value)
        else:  # a stray, such as a year among ages, must not make the codes beyond it seem near
            is_real[j] = gap <= _FAR_PILE * span or len(rest) < 3
    return codes


def _may_be_code(value: float, labels: Mapping[float, str]) -> bool:
    return value in labels or is_usual_code(value)


def _is_off_scale(outer: Array, rest: Array, labels: Mapping[float, str]) -> bool:
    """Whether the first of the `outer` values, which has a label, is no step of the scale."""
    value, span = outer[0], rest[-1] - rest[0]
    inward = rest if value < rest[0] else rest[::-1]
    gap, step = abs(value - inward[0]), np.abs(np.diff(inward[:_MANY_VALUES])).max()
    if gap > max(2 * span, 4):
        return True
    if value < 0 <= rest[0] and rest[-1] > 1 - value and not np.isin(value - 1, outer):
        return True  # unlike a scale from -2 to 2
    if inward[0] not in labels and (
        (value == 0 and gap <= 3 * step) or (value > 0 and inward[-1] in labels and gap <= span)
    ):
        return False  # a scale labelled at its ends, with a step that nobody chose
    return bool(len(outer) < len(rest) and gap > (1.5 if len(rest) <= _MANY_VALUES else 3) * step)


def _is_far(outer: Array, counts: Any, rest: Array) -> bool:
    """Whether the first of the `outer` values, a usual code, is one here. The likelier a real value
    is to look like it, the wider the gap or the larger the pile must be."""
    value, span = outer[0], rest[-1] - rest[0]
    count = sum(n for x, n in zip(outer, counts, strict=True) if is_usual_code(x))
    gap, is_measured = max(value - rest[-1], rest[0] - value), len(rest) > _MANY_VALUES
    if value == -1:  # as often a step on a scale
        return bool(is_measured and count >= _PILE and gap > max(rest[_MANY_VALUES] - rest[0], 2))
    if value < 0:  # in a column that cannot be negative, the sign is gap enough
        is_plain = value < -9 or count >= _PILE or (count > 1 and gap > span / 3)
        return bool((rest[0] >= 0 and is_plain) or gap > max(span, 4))
    if value < rest[0]:  # 999 among birth weights in grams may be real
        return False
    if value <= 9:
        is_short_scale = rest[0] in (0, 1) and (np.diff(rest) == 1).all() and rest[-1] <= 5
        is_last = 9 in outer and count > counts.sum() - _PILE
        return bool(is_short_scale and is_last and gap >= span and count >= _PILE)
    if gap < value / 6:  # a saturation of 99 among 95s
        return False
    is_nines = _NINES.fullmatch(f"{value:.15g}") is not None
    if count == 1 and value < 100:  # a count's long tail may well end in 88 or 99
        return bool(is_nines and gap > 3 * span)
    return bool(gap > span or (is_nines and is_measured and count >= _PILE and gap > span / 4))
