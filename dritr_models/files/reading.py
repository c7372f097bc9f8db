"""Reading the user's data files: text, spreadsheets, Parquet, Stata, SAS and SPSS."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrWarning, InputError
from dritr_models.core.names import find_name
from dritr_models.files.decimals import with_plain_numbers
from dritr_models.files.delimited import HEADER_ROWS, find_header, read_delimited
from dritr_models.files.documents import FilePath
from dritr_models.files.numerals import Mark
from dritr_models.files.statistical import with_dates, with_labels

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".dta": ("stata", "read_dta"),
    ".sas7bdat": ("sas", "read_sas7bdat"),
    ".xpt": ("sas", "read_xport"),
    ".sav": ("spss", "read_sav"),
    ".zsav": ("spss", "read_sav"),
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
        return *_read_statistical(path, *STATISTICAL[suffix], reading.encoding), separator
    if suffix in SPREADSHEETS:
        cells = _read_spreadsheet(path, reading.sheet)
    elif suffix in PARQUET:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
        cells = _numbered(frame.reset_index(drop=not any(frame.index.names)))
    else:
        cells, separator = read_delimited(_decode(path.read_bytes(), path, reading.encoding))
    return cells, cells, separator


def _decode(content: bytes, path: Path, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    if not content:
        raise InputError("it is empty.")
    named = [encoding] if encoding else []
    decoded = UnicodeDammit(content, named, user_encodings=["utf-8", "windows-1252"])
    used = decoded.original_encoding or "utf-8"
    if used != (encoding or used).lower() or not (encoding or used.startswith("utf")):
        _note(f"Read {path} as {used}. If its letters look wrong, name another with --encoding.")
    return decoded.unicode_markup or ""


def _read_spreadsheet(path: Path, name: str | None) -> pd.DataFrame:
    from python_calamine import SheetVisibleEnum

    with pd.ExcelFile(path, engine="calamine") as book:
        shown = {x.name for x in book.book.sheets_metadata if x.visible == SheetVisibleEnum.Visible}
        names = [key for key in book.sheet_names if key in shown] or book.sheet_names
        if name is not None:
            names = [find_name(name, book.sheet_names, "Sheet")]
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    tables = [key for key, sheet in sheets.items() if min(sheet.shape) > 1] or names[:1]
    if len(tables) > 1:
        _note(f"Read the first of the sheets {listing(tables)}. Choose another with --sheet.")
    sheet = sheets[tables[0]]
    header = find_header(sheet.head(HEADER_ROWS).to_numpy().tolist())
    body = _numbered(sheet.mask(sheet == ""))[header + 1 :].convert_dtypes()
    return body.set_axis(list(map(str, sheet.iloc[header])), axis=1)


def _read_statistical(
    path: Path, program: str, reader: str, encoding: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The codes; and the values, with labels applied and SPSS's user-missing codes left empty."""
    import pyreadstat

    # A transport file names no encoding. Latin-1 hands its bytes over unchanged, to decode here.
    is_raw = bool(encoding) or reader == "read_xport"

    def read(**options: bool) -> tuple[pd.DataFrame, Any]:
        frame, about = getattr(pyreadstat, reader)(
            str(path),
            encoding="ISO-8859-1" if is_raw else None,
            disable_datetime_conversion=True,  # it misses many formats, and misreads DTDATE
            **options,
        )
        frame = frame.convert_dtypes()
        for name, display_format in about.original_variable_types.items():
            frame[name] = with_dates(frame[name], display_format, program)
        return frame, about

    codes, about = read(user_missing=True) if program == "spss" else read()
    values = read()[0] if about.missing_ranges else codes.copy()
    labels = about.variable_value_labels
    if is_raw:
        codes, values, labels = _decode_parts(codes, values, labels, path, encoding)
    for name in labels:
        values[name] = with_labels(values[name], labels[name])
    return _numbered(codes), _numbered(values)


def _decode_parts(
    codes: pd.DataFrame,
    values: pd.DataFrame,
    labels: dict[str, dict[Any, str]],
    path: Path,
    encoding: str | None,
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, dict[Any, str]]]:
    """Decode names, cells and labels together, so that one encoding holds for them all."""
    worded = codes.select_dtypes("string").columns
    found = [*codes, *(x for name in worded for x in codes[name].unique())]
    found += [x for pairs in labels.values() for pair in pairs.items() for x in pair]
    raw = [x for x in found if isinstance(x, str) and not x.isascii()]
    if not raw:
        return codes, values, labels
    decoded = _decode("\0".join(raw).encode("latin-1"), path, encoding).split("\0")
    spelling = dict(zip(raw, decoded, strict=True))

    def spell(x: Any) -> Any:
        return spelling.get(x, x)

    for frame in (codes, values):
        frame[worded] = frame[worded].map(spell).astype("string")
    labels = {spell(name): {spell(x): spell(y) for x, y in labels[name].items()} for name in labels}
    return codes.rename(columns=spell), values.rename(columns=spell), labels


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
