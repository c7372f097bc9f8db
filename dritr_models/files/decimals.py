"""Settling a file's decimal mark, and spelling its numbers plainly.

12,5 and 1.234,5 have one reading, and so prove a mark. 1.234 and 1,234 have two.
"""

import warnings
from dataclasses import dataclass

import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import sample_rows
from dritr_models.core.errors import DritrWarning
from dritr_models.files.numerals import (
    MARKS,
    NUMBER,
    TEXT,
    THOUSANDS,
    TWO_READINGS,
    Doubtful,
    Mark,
    is_plain_numbers,
)

_USUAL_WITH: dict[str, Mark] = {",": "point", ";": "comma"}
_ROWS_READ = 2000


@dataclass(frozen=True, eq=False)
class Respelled:
    table: pd.DataFrame
    mark: Mark | None
    """The file's decimal mark, if it was given or proven."""
    has_doubts: bool


def with_plain_numbers(cells: pd.DataFrame, given: Mark | None, separator: str) -> Respelled:
    """`cells` with numbers in text spelled as 1234.5. Any left in doubt are refused when used."""
    samples = _numeric_samples(cells.iloc[sample_rows(len(cells), _ROWS_READ)])
    proofs = {j: _proven_marks(sample) for j, sample in samples.items()}
    proven: set[Mark] = set().union(*proofs.values())
    file_mark = given or (next(iter(proven)) if len(proven) == 1 else None)
    # The separator can contradict the other columns, but alone it settles only 1.234 in a CSV.
    is_agreed = file_mark and _USUAL_WITH.get(separator, file_mark) == file_mark
    is_plain_csv = separator == "," and "comma" not in proven
    plain, has_doubts = cells.copy(deep=False), False
    for j, sample in samples.items():
        column = cells.iloc[:, j]
        mark = "point" if proofs[j] == {"point"} else file_mark
        is_settled = given or proofs[j] or (is_plain_csv and not sample.str.contains(",").any())
        if not is_settled and len(doubtful := _two_readings(column)):
            if not is_agreed:
                plain.isetitem(j, _in_doubt(column, doubtful))
                has_doubts = True
                continue
            note = (
                f"Read {doubtful.iloc[0]!r} in column {column.name!r} as from a file with a "
                f"decimal {mark}, which other columns have. If that is wrong, give --decimal."
            )
            warnings.warn(note, DritrWarning, stacklevel=2)
        # Most files are plain already, and then their rows need not be read again.
        if mark and (given or mark == "comma" or sample.str.contains(THOUSANDS[mark]).any()):
            plain.isetitem(j, _respell(column, mark))
    return Respelled(plain, file_mark, has_doubts)


def _numeric_samples(cells: pd.DataFrame) -> dict[int, pd.Series]:
    """The cells that are numbers in text, for each column in which most cells with digits are."""
    samples = {}
    for j, (_, column) in enumerate(cells.items()):
        texts = _texts(column)
        texts = texts[texts.str.contains(r"\d", na=False)]
        numbers = texts[texts.str.fullmatch(f"(?:{'|'.join(NUMBER.values())})")]
        if 2 * len(numbers) > len(texts):
            samples[j] = numbers
    return samples


def _proven_marks(numbers: pd.Series) -> set[Mark]:
    """Each mark without which some of these would be no number."""
    others: dict[Mark, Mark] = {"point": "comma", "comma": "point"}
    return {mark for mark in MARKS if not numbers.str.fullmatch(NUMBER[others[mark]]).all()}


def _two_readings(column: pd.Series) -> pd.Series:
    texts = _texts(column)
    return texts[texts.str.fullmatch(TWO_READINGS, na=False)]


def _in_doubt(column: pd.Series, doubtful: pd.Series) -> pd.Series:
    marked = column.astype(object)
    marked[doubtful.index] = pd.Series(list(map(Doubtful, doubtful)), doubtful.index, object)
    return marked


def _respell(column: pd.Series, mark: Mark) -> pd.Series:
    texts = _texts(column)
    if texts is column and not (mark == "comma" and texts.str.contains(".", regex=False).any()):
        plain = texts.str.replace(MARKS[mark], ".")
        if is_plain_numbers(plain):
            return plain
    plain = texts.str.replace(THOUSANDS[mark], "", regex=True).str.replace(MARKS[mark], ".")
    return column.mask(texts.str.fullmatch(NUMBER[mark], na=False), plain)


def _texts(column: pd.Series) -> pd.Series:
    """The cells that hold text. True numbers and value labels are never in doubt."""
    if isinstance(column.dtype, pd.StringDtype):
        return column
    is_text = [type(x) is str for x in column] if types.is_object_dtype(column) else []
    return column.astype(TEXT).where(is_text) if any(is_text) else pd.Series(dtype=TEXT)
