"""Reading the user's data files: text, spreadsheets, Parquet, Stata, SAS and SPSS."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrWarning, InputError
from dritr_models.data.cells import CodedLabel
from dritr_models.data.decimals import with_plain_numbers
from dritr_models.data.delimited import HEADER_ROWS, find_header, read_delimited
from dritr_models.data.documents import FilePath
from dritr_models.data.numerals import Mark
from dritr_models.data.tables import find_name

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
}


@dataclass(frozen=True)
class Reading:
    """What a file may leave open. None lets the file speak for itself."""

    decimal: Mark | None = None
    sheet: str | None = None
    encoding: str | None = None


@dataclass(frozen=True, eq=False)
class DataFile:
    """A file's rows, indexed by their place in it."""

    cells: pd.DataFrame
    """As they were written."""
    table: pd.DataFrame
    """With names trimmed, numbers spelled plainly, and value labels in place of codes."""
    decimal: Mark
    separator: str
    """With `decimal`, how to write `cells` as CSV so that they keep their meaning."""


def read_table(path: FilePath, reading: Reading | None = None) -> pd.DataFrame:
    """The file's rows, ready for `fit` or `predict`. A text file's cells stay text."""
    return read_file(path, reading).table


def read_file(path: FilePath, reading: Reading | None = None) -> DataFile:
    """Read the file in the format that its extension names; any other extension means text."""
    reading = reading or Reading()
    try:
        cells, values, separator = _read_cells(Path(path), reading)
        kept = _without_blanks(cells)
        values = kept if values is cells else values.loc[kept.index]
        plain = with_plain_numbers(values, reading.decimal, separator)
    except (InputError, ImportError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    except Exception as error:  # each library has errors of its own for a damaged file
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. Check it, or save it again.") from error
    # In a comma-separated file 1.234 is taken at face value, so other text must not become one.
    is_foreign = separator not in ("", ",")
    decimal: Mark = "comma" if is_foreign and plain.mark == "comma" else "point"
    semicolons = is_foreign and (decimal == "comma" or plain.has_doubts)
    return DataFile(
        kept, plain.table.rename(columns=str.strip), decimal, ";" if semicolons else ","
    )


def _read_cells(path: Path, reading: Reading) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """The cells as written, the values that they stand for, and a text file's separator."""
    suffix, separator = path.suffix.lower(), ""
    if reading.sheet is not None and suffix not in SPREADSHEETS:
        _note(f"--sheet does not apply to {path}, which is no workbook.")
    if suffix in STATISTICAL:
        return *_read_statistical(path, STATISTICAL[suffix], reading.encoding), separator
    if suffix in SPREADSHEETS:
        cells = _read_spreadsheet(path, reading.sheet)
    elif suffix in PARQUET:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
        cells = _numbered(frame.reset_index(drop=not any(frame.index.names)))
    else:
        cells, separator = read_delimited(_decode(path, reading.encoding))
    return cells, cells, separator


def _decode(path: Path, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    if not (content := path.read_bytes()):
        raise InputError("it is empty.")
    named = [encoding] if encoding else []
    decoded = UnicodeDammit(content, named, user_encodings=["utf-8", "windows-1252"])
    used = decoded.original_encoding or "utf-8"
    if used != (encoding or used).lower() or not (encoding or used.startswith("utf")):
        _note(f"Read {path} as {used}. If its letters look wrong, name another with --encoding.")
    return decoded.unicode_markup or ""


def _read_spreadsheet(path: Path, name: str | None) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="calamine") as book:
        names = book.sheet_names if name is None else [find_name(name, book.sheet_names, "Sheet")]
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    tables = [key for key, sheet in sheets.items() if min(sheet.shape) > 1] or names[:1]
    if len(tables) > 1:
        _note(f"Read the first of the sheets {listing(tables)}. Choose another with --sheet.")
    sheet = sheets[tables[0]]
    header = find_header(sheet.head(HEADER_ROWS).to_numpy().tolist())
    body = _numbered(sheet.mask(sheet == ""))[header + 1 :].convert_dtypes()
    return body.set_axis(list(map(str, sheet.iloc[header])), axis=1)


def _read_statistical(
    path: Path, reader: str, encoding: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The codes; and the values, with labels applied and SPSS's user-missing codes left empty."""
    import pyreadstat

    read = partial(getattr(pyreadstat, reader), str(path), encoding=encoding)
    codes, about = read(user_missing=True) if reader == "read_sav" else read()
    values = read()[0] if about.missing_ranges else codes.copy()
    for name, labels in about.variable_value_labels.items():
        values[name] = _labelled(values[name], labels)
    return _numbered(codes.convert_dtypes()), _numbered(values.convert_dtypes())


def _labelled(codes: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """Codes as their labels. Among plain numbers, a label such as "refused" is no number."""
    if not codes.dropna().isin(list(labels)).all() or len(set(labels.values())) < len(labels):
        return codes.astype(object).replace(labels)
    coded = pd.Index([CodedLabel(label, code) for code, label in labels.items()], dtype=object)
    return pd.Series(pd.Categorical.from_codes(pd.Index(list(labels)).get_indexer(codes), coded))


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _without_blanks(cells: pd.DataFrame) -> pd.DataFrame:
    """Without empty rows, and without columns that have neither a name nor a value."""
    blank = np.arange(len(cells))
    for _, column in cells.items():
        blank = blank[_is_blank(column.iloc[blank] if len(blank) < len(cells) else column)]
    if len(blank) == len(cells):
        raise InputError("it has no rows of data below a header.")
    kept = [bool(str(name).strip()) or not _is_blank(c).all() for name, c in cells.items()]
    cells = cells if all(kept) else cells.loc[:, kept]
    return cells.drop(cells.index[blank]) if len(blank) else cells


def _is_blank(column: pd.Series) -> Any:
    spaces = column.str.isspace() if isinstance(column.dtype, pd.StringDtype) else False
    return (column.isna() | spaces).to_numpy(dtype=bool)


def _note(text: str) -> None:
    warnings.warn(text, DritrWarning, stacklevel=2)
