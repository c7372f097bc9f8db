"""Settling a file's decimal mark, and spelling its numbers plainly.

12,5 and 1.234,5 have one reading, and so prove a mark. 1.234 and 1,234 have two.
"""

import warnings
from dataclasses import dataclass

import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import sample_rows
from dritr_models.core.errors import DritrWarning
from dritr_models.data.numerals import (
    MARKS,
    NUMBER,
    TEXT,
    THOUSANDS,
    TWO_READINGS,
    Doubtful,
    Mark,
    is_plain_numbers,
)

_USUAL_WITH: dict[str, set[Mark]] = {",": {"point"}, ";": {"comma"}}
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
    file_mark = given or _only(proven)
    # The separator is evidence too, though a semicolon alone is not enough.
    evidence = proven | _USUAL_WITH.get(separator, set())
    agreed = given or (_only(evidence) if proven or separator == "," else None)
    plain, has_doubts = cells.copy(deep=False), False
    for j, sample in samples.items():
        column, mark = cells.iloc[:, j], file_mark
        if proofs[j] == {"point"}:
            mark = "point"
        elif not proofs[j] and not given:
            is_usual = agreed == "point" and separator == ","
            if not is_usual or sample.str.contains(",", regex=False).any():
                doubtful = _two_readings(column)
                if len(doubtful) and not (agreed and proven):
                    plain.isetitem(j, _in_doubt(column, doubtful))
                    has_doubts = True
                    continue
                if len(doubtful):
                    _note_borrowed(doubtful, agreed)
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


def _only(marks: set[Mark]) -> Mark | None:
    return next(iter(marks)) if len(marks) == 1 else None


def _two_readings(column: pd.Series) -> pd.Series:
    texts = _texts(column)
    return texts[texts.str.fullmatch(TWO_READINGS, na=False)]


def _in_doubt(column: pd.Series, doubtful: pd.Series) -> pd.Series:
    marked = column.astype(object)
    marked[doubtful.index] = pd.Series(list(map(Doubtful, doubtful)), doubtful.index, object)
    return marked


def _note_borrowed(doubtful: pd.Series, mark: Mark | None) -> None:
    note = (
        f"Read {doubtful.iloc[0]!r} in column {doubtful.name!r} as from a file with a decimal "
        f"{mark}, which other columns have. If that is wrong, give --decimal."
    )
    warnings.warn(note, DritrWarning, stacklevel=2)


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
