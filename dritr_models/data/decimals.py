"""Numbers written with a decimal comma, or with marks between their thousands."""

import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import sample_rows
from dritr_models.core.errors import InputError
from dritr_models.data.cells import TEXT, is_plain_numbers

HOW = "Say which mark is the decimal one, with --decimal point or --decimal comma."
_MARKS = {"point": ".", "comma": ","}
_THOUSANDS = {"point": "[,'’ \u00a0\u202f]", "comma": "[.'’ \u00a0\u202f]"}
_NUMBER = {
    name: rf"\s*[-+]?(?:[1-9]\d{{0,2}}(?:{_THOUSANDS[name]}\d{{3}})+|\d*)"
    rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?\s*"
    for name, mark in _MARKS.items()
}
_ROWS_READ = 2000


def with_plain_numbers(cells: pd.DataFrame, decimal: str | None, separator: str) -> pd.DataFrame:
    """`cells` with numbers in text spelled as 1234.5.

    1,234 and 1.234 can each be read in two ways, so other cells must show which the file means:
    12,5 and 1.234,5 have only one reading. Cells left in doubt are refused when they are used.
    """
    samples = _numeric_samples(cells.iloc[sample_rows(len(cells), _ROWS_READ)])
    mark = decimal or _proven_mark(list(samples.values()), separator)
    if mark is None:
        return cells
    plain = cells.copy(deep=False)
    for j, sample in samples.items():
        # Most files are plain already, and then their rows need not be read again.
        if decimal or mark == "comma" or sample.str.contains(_THOUSANDS[mark]).any():
            plain.isetitem(j, _respell(cells.iloc[:, j], mark))
    return plain


def _numeric_samples(cells: pd.DataFrame) -> dict[int, pd.Series]:
    """The cells that are numbers in text, for each column in which most cells with digits are."""
    samples = {}
    for j, (_, column) in enumerate(cells.items()):
        texts = _texts(column)
        texts = texts[texts.str.contains(r"\d", na=False)]
        numbers = texts[texts.str.fullmatch("(?:{point}|{comma})".format(**_NUMBER))]
        if 2 * len(numbers) > len(texts):
            samples[j] = numbers
    return samples


def _proven_mark(samples: list[pd.Series], separator: str) -> str | None:
    if not samples:
        return None
    numbers = pd.concat(samples)
    fits = [mark for mark, pattern in _NUMBER.items() if numbers.str.fullmatch(pattern).all()]
    if len(fits) == 2 and separator == ";":  # the separator of countries with a decimal comma
        doubtful = numbers[numbers.str.contains(".", regex=False)]
        if len(doubtful):
            raise InputError(
                f"{doubtful.iloc[0]!r} in line {doubtful.index[0]} may hold a decimal point or a "
                f"mark between thousands. {HOW}"
            )
    return fits[0] if len(fits) == 1 else None


def _respell(column: pd.Series, mark: str) -> pd.Series:
    texts = _texts(column)
    if texts is column and not (mark == "comma" and texts.str.contains(".", regex=False).any()):
        plain = texts.str.replace(_MARKS[mark], ".")
        if is_plain_numbers(plain):
            return plain
    plain = texts.str.replace(_THOUSANDS[mark], "", regex=True).str.replace(_MARKS[mark], ".")
    return column.mask(texts.str.fullmatch(_NUMBER[mark], na=False), plain)


def _texts(column: pd.Series) -> pd.Series:
    """The cells that hold text. A spreadsheet's true numbers are never in doubt."""
    if isinstance(column.dtype, pd.StringDtype):
        return column
    is_text = [isinstance(x, str) for x in column] if types.is_object_dtype(column) else []
    return column.astype(TEXT).where(is_text) if any(is_text) else pd.Series(dtype=TEXT)
