"""What the cells of a column mean: numbers, dates, labels, or nothing."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.core.names import loosely
from dritr_models.files.numerals import (
    TEXT,
    WITH_UNIT,
    CodedLabel,
    Doubtful,
    as_float,
    cast_plain,
    is_meant_as_number,
)

Kind = Literal["number", "date", "category"]

MISSING_WORDS = frozenset({"", ".", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
_TRUTH = {"true": 1.0, "false": 0.0}
_SAS_ZERO = 16.0**-65
"""What `pandas.read_sas` makes of a zero in a transport file: 5.4e-79."""
_FEW = 10
"""More different numbers than this are measurements, not codes."""
_GENOTYPE = re.compile(r"([a-z])/?\1")
_DATE = re.compile(r"\d{1,4}[-/. ]?([a-z]{3,9}|(?<=[-/.])\d{1,2}(?=[-/.]))[-/. ,]*\d{1,4}([t ].*)?")


@dataclass(frozen=True, eq=False)
class Labels:
    """A column as codes into its distinct values. Spellings of one value share a code."""

    codes: Index
    """-1 where the cell is missing."""
    keys: list[str]
    values: list[Any]
    """The first spelling of each value."""


def label_key(value: Any) -> str:
    """The same text for every spelling of a value: "No " and "no", or 1, 1.0, "1" and True."""
    spelled = loosely(_as_meant(value))
    text = spelled.casefold().replace("−", "-")
    if _GENOTYPE.fullmatch(text):
        return spelled  # AA, Aa and aa differ
    number = _TRUTH.get(text, as_float(text))
    if number is None or text in MISSING_WORDS:
        return text
    if number == _SAS_ZERO:
        return "0"
    if text.lstrip("+-").isdecimal():
        return str(int(text))  # a long ID has more digits than a float
    return str(int(number)) if number.is_integer() else text  # sites 1.1 and 1.10 differ


def match_labels(keys: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each key's place in `known`, or -1. 0.50 finds 0.5, unless either side tells them apart."""
    places = {key: j for j, key in enumerate(known)}

    def same_number(key: str) -> int:
        number = as_float(key)
        if number is None or number.is_integer():
            return -1
        ours, theirs = ([x for x in side if as_float(x) == number] for side in (keys, known))
        return places[theirs[0]] if len(ours) == len(theirs) == 1 else -1

    return [places[key] if key in places else same_number(key) for key in keys]


def code_keys(column: pd.Series, labels: Labels) -> list[str]:
    """The keys of `labels`, with each Stata or SPSS value label replaced by its code."""
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
    codes = {label_key(x): label_key(x.code) for x in values if isinstance(x, CodedLabel)}
    return [codes.get(key, key) for key in labels.keys]


def value_labels(column: pd.Series) -> dict[float, str]:
    """The Stata or SPSS labels that occur in the column, by their numeric codes."""
    cells: Any = ()
    if isinstance(column.dtype, pd.CategoricalDtype):
        cells = column.cat.remove_unused_categories().cat.categories
    elif column.dtype == object and CodedLabel in set(map(type, column.to_numpy())):
        cells = column.to_numpy()
    return {float(x.code): str(x) for x in cells if _is_labelled_number(x)}


def _is_labelled_number(cell: Any) -> bool:
    return isinstance(cell, CodedLabel) and isinstance(cell.code, Real)


def _as_meant(value: Any) -> Any:
    """A cell without the marks that `pandas.read_sas` leaves on it."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise InputError(
                f"The label {bytes(value)!r} is bytes that are not UTF-8. Read the file with "
                "read_table, or name its encoding to pandas."
            ) from error
    return 0.0 if isinstance(value, float) and value == _SAS_ZERO else value


def read_labels(column: pd.Series, known: Collection[str] = ()) -> Labels:
    """The `known` keys are values, even one such as "na" that otherwise marks a missing cell."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(f"Column {column.name!r} must hold one plain value per cell.") from error
    values: dict[str, Any] = {}
    keys = [label_key(value) for value in distinct]
    for key, value in zip(keys, map(_as_meant, distinct.tolist()), strict=True):
        if key not in MISSING_WORDS or key in known:
            values.setdefault(key, " ".join(value.split()) if isinstance(value, str) else value)
    position = {key: j for j, key in enumerate(values)}
    recode = np.array([position.get(key, -1) for key in keys] + [-1], dtype=np.intp)
    return Labels(recode[codes], list(values), list(values.values()))


def infer_kind(column: pd.Series) -> Kind:
    """Text is a number if most cells or many values look so: typos must not make categories."""
    if types.is_datetime64_any_dtype(column):
        return "date"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return "number"
    if value_labels(column) and not all(map(_is_labelled_number, column.dropna().to_numpy())):
        return "number"  # a scale that is labelled here and there
    labels = read_labels(column.iloc[:: max(len(column) // 5000, 1)])
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.keys))
    dates = [_DATE.fullmatch(key) is not None for key in labels.keys]
    if 2 * counts[dates].sum() > counts.sum():
        return "date"
    numbers = list(map(is_meant_as_number, labels.keys))
    with_units = [WITH_UNIT.fullmatch(key) is not None for key in labels.keys]
    if max(sum(numbers), sum(with_units)) > _FEW:
        return "number"
    return "number" if 2 * counts[numbers].sum() >= counts.sum() else "category"


def read_numbers(column: pd.Series, remedy: str = "Correct it or leave the cell empty.") -> Array:
    """The column as floats, with NaN where it is missing. It may share the column's memory."""
    values = _read_floats(column, remedy)
    if _SAS_ZERO in values[:: max(len(values) // 5000, 1)]:
        return np.where(values == _SAS_ZERO, 0.0, values)
    return values


def _read_floats(column: pd.Series, remedy: str) -> Array:
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if column.dtype == np.float64:
        return column.to_numpy()
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(column.dtype, pd.CategoricalDtype):
        with suppress(AttributeError, TypeError, ValueError):
            codes = [float(label.code) for label in column.cat.categories]
            return np.array([*codes, np.nan])[column.cat.codes]
        column = column.astype(object)
    if column.dtype == object:
        kinds = set(map(type, column.to_numpy()))
        if Doubtful in kinds:
            _refuse_doubtful(column)
        if CodedLabel in kinds:
            cells = [x.code if _is_labelled_number(x) else x for x in column.to_numpy()]
            column = pd.Series(cells, column.index, object, column.name)
    with suppress(TypeError, ValueError):
        return cast_plain(column)
    with suppress(TypeError, ValueError):
        text = column.astype(TEXT).str.strip()
        return cast_plain(text.mask(text.str.lower().isin(MISSING_WORDS)))
    labels = read_labels(column)
    numbers = [as_float(key) for key in labels.keys]
    if None in numbers:
        bad = numbers.index(None)
        if "," in labels.keys[bad] and is_meant_as_number(labels.keys[bad]):
            remedy = "Write it as 1234.5, or give a file's decimal mark: --decimal point or comma."
        raise InputError(
            f"Column {column.name!r} must hold numbers, but has {labels.values[bad]!r} in "
            f"{row_name(column, int(np.argmax(labels.codes == bad)))}. {remedy}"
        )
    return np.array([*numbers, np.nan], dtype=float)[labels.codes]


def _refuse_doubtful(column: pd.Series) -> None:
    first = list(map(type, column.to_numpy())).index(Doubtful)
    raise InputError(
        f"Column {column.name!r} has {column.iloc[first]!r} in {row_name(column, first)}, and "
        "the file does not settle whether that mark is a decimal one or stands between "
        "thousands. Name the decimal mark, with --decimal point or --decimal comma."
    )


def read_dates(column: pd.Series) -> Array:
    """The column as days since 1970. A spelling that could be two dates is refused."""
    if not types.is_datetime64_any_dtype(column):
        labels = read_labels(column)
        parsed = _parse_dates(pd.Series(labels.values, dtype=str), column.name)
        return np.append(read_dates(parsed), np.nan)[labels.codes]
    since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return read_numbers(since)


def check_finite(values: Array, column: pd.Series) -> None:
    """Refuse infinite values, and ones whose squares would be."""
    huge = np.abs(values) > 1e150
    if huge.any():
        raise InputError(
            f"Column {column.name!r} has an infinite or impossibly large value in "
            f"{row_name(column, int(huge.argmax()))}. Correct it or leave the cell empty."
        )


def read_complete(column: pd.Series) -> Array:
    values = read_numbers(column, "Correct it.")
    check_finite(values, column)
    if (missing := np.isnan(values)).any():
        raise InputError(
            f"{column.name!r} is missing in {row_name(column, int(missing.argmax()))}, but every "
            "patient needs one. Fill it in or remove the row."
        )
    return np.array(values)


def row_name(column: pd.Series, position: int) -> str:
    """A row as its owner knows it: by the index, whose name a file reader sets to "line"."""
    return f"{column.index.name or 'row'} {column.index[position]}"


def _parse_dates(texts: pd.Series, name: object) -> pd.Series:
    if texts.str.match(r"\d{4}\D").all():
        readings = [pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)]
    else:
        first, second = (
            texts.str.extract(r"^(\d{1,2})\D(\d{1,2})\D")[side].astype(float).max()
            for side in (0, 1)
        )
        if first > 12 and second > 12:
            raise InputError(f"Column {name!r} mixes date orders. Write dates as 2024-01-31.")
        orders = [True] if first > 12 else [False] if second > 12 else [True, False]
        readings = [
            pd.to_datetime(texts, format="mixed", dayfirst=order, errors="coerce", utc=True)
            for order in orders
        ]
    doubtful = ~texts.str.contains(r"(?:^|\D)\d{4}(?:\D|$)") | texts.str.isdecimal()
    doubtful |= readings[0].isna() | (readings[0] != readings[-1])
    if doubtful.any():
        raise InputError(
            f"Column {name!r} holds dates, but {texts[doubtful].iloc[0]!r} is not one date for "
            "certain. Write dates as 2024-01-31."
        )
    return readings[0]


def plain_label(value: Any) -> bool | int | float | str:
    """A label as JSON can hold it."""
    value = str(value) if isinstance(value, str) else _as_meant(value)
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, bool | int | float | str) else str(value)
