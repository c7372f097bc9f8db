"""What a number looks like in text."""

import re
from typing import Any, Literal, Self

import pandas as pd

from dritr_models.core.arrays import Array

Mark = Literal["point", "comma"]

try:
    TEXT = pd.StringDtype("pyarrow")
except ImportError:  # applying a rule to a DataFrame needs no Arrow
    TEXT = pd.StringDtype("python")
MARKS: dict[Mark, str] = {"point": ".", "comma": ","}
THOUSANDS: dict[Mark, str] = {"point": "[,'’ \u00a0\u202f]", "comma": "[.'’ \u00a0\u202f]"}
NUMBER = {
    name: rf"\s*[-+]?(?:[1-9]\d{{0,2}}(?:{THOUSANDS[name]}\d{{3}})+|\d*)"
    rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?\s*"
    for name, mark in MARKS.items()
}
"""A well-formed number, under each decimal mark."""
TWO_READINGS = r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*"
DIGITS = re.compile(r"[-+]?\d[\d.,]*")
"""Digits and marks, whether or not they are well formed."""
WITH_UNIT = re.compile(rf"{DIGITS.pattern} ?[^\W\d][\w/]{{0,9}}")
_DRESSED = re.compile(r"[-+−]?[$€£]?\s*\d[\d\s.,']*(%|[$€£])?")


class CodedLabel(str):
    """A Stata or SPSS value label. Where a number is needed, it stands for its code."""

    code: Any

    def __new__(cls, label: str, code: Any = None) -> Self:
        self = super().__new__(cls, label)
        self.code = code
        return self


class Doubtful(str):
    """A number such as 1.234, in a file that does not settle which mark is the decimal one."""


def as_float(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def is_meant_as_number(text: str) -> bool:
    """Whether it is a number, or would be without its currency, percent sign or marks."""
    return as_float(text) is not None or _DRESSED.fullmatch(text) is not None


def is_plain_numbers(text: pd.Series) -> bool:
    """Whether every cell is empty or a plain number. It is far quicker than a pattern."""
    try:
        cast_plain(text)
    except ValueError:
        return False
    return True


def cast_plain(column: pd.Series) -> Array:
    """The quick way to floats, for cells that are all plain numbers."""
    if isinstance(column.dtype, pd.StringDtype) and column.dtype.storage != "python":
        import pyarrow as pa

        return pa.array(column).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return column.astype(float).to_numpy()
