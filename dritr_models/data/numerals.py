"""What a number looks like in text."""

import re
from contextlib import suppress
from typing import Literal

import pandas as pd
import pyarrow as pa

from dritr_models.core.arrays import Array

Mark = Literal["point", "comma"]

TEXT = pd.StringDtype("pyarrow")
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
    with suppress(ValueError):
        cast_plain(text)
        return True
    return False


def cast_plain(column: pd.Series) -> Array:
    """The quick way to floats, for cells that are all plain numbers."""
    if isinstance(column.dtype, pd.StringDtype):
        return pa.array(column).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return column.astype(float).to_numpy()
