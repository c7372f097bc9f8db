"""Writing a table, so that a spreadsheet shows its text as text."""

import csv
import io
import warnings
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pandas.api import types
from pyarrow import csv as arrow_csv

from dritr_models.core.errors import DritrWarning, InputError
from dritr_models.core.names import check_unique_names
from dritr_models.files.documents import FilePath, replacing
from dritr_models.files.numerals import MARKS, TEXT, Mark, is_plain_numbers
from dritr_models.files.reading import PARQUET, SPREADSHEETS, STATISTICAL

_FORMULA = r"\s*[-+=@]"
_HARMLESS = r"\s*(?:[-+][\d.,'\s]*(?:[eE][-+]?\d+)?%?|[-+=]+|-[iI]nf)\s*"


def write_table(
    frame: pd.DataFrame, path: FilePath, separator: str = ",", decimal: Mark = "point"
) -> None:
    """Write Parquet or TSV if the extension says so, and otherwise CSV: whole, or not at all."""
    suffix = Path(path).suffix.lower()
    if suffix in (*SPREADSHEETS, *STATISTICAL):
        raise InputError(f"Cannot write {suffix} files. Name a .csv, .tsv or .parquet file.")
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix in PARQUET:
            check_unique_names(frame.columns.tolist())
            mixed = [name for name in frame if "mixed" in types.infer_dtype(frame[name])]
            frame.astype(dict.fromkeys(mixed, TEXT)).to_parquet(file, index=False)
        else:
            write_csv(frame, file, "\t" if suffix in (".tsv", ".tab") else separator, decimal)


def write_csv(
    frame: pd.DataFrame, file: BinaryIO, separator: str = ",", decimal: Mark = "point"
) -> None:
    """Write UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    header = io.StringIO()
    names = _as_text(pd.Series(frame.columns))
    csv.writer(header, delimiter=separator, lineterminator="\r\n").writerow(names)
    columns, needs_quotes = [], False
    for _, column in frame.items():
        if column.dtype.kind == "f" and decimal != "point":
            columns.append(column.astype(TEXT).str.replace(".", MARKS[decimal], regex=False))
        elif column.dtype.kind in "iuf" or (column.dtype == TEXT and is_plain_numbers(column)):
            columns.append(column)
        else:
            columns.append(text := _as_text(column))
            needs_quotes = needs_quotes or bool(text.str.contains(f'["\r\n{separator}]').any())
    options = arrow_csv.WriteOptions(
        include_header=False,
        delimiter=separator,
        quoting_style="needed" if needs_quotes else "none",
    )
    file.write(f"{header.getvalue()[:-2]}\n".encode())
    table = pa.table(list(map(pa.array, columns)), list(map(str, range(len(columns)))))
    arrow_csv.write_csv(table, file, options)


def _as_text(column: pd.Series) -> pd.Series:
    text = column.astype(TEXT).reset_index(drop=True)
    suspects = text[text.str.match(_FORMULA, na=False)]
    formulas = suspects[~suspects.str.fullmatch(_HARMLESS)]
    if formulas.empty:
        return text
    note = "Text that a spreadsheet would run as a formula was written with ' before it."
    warnings.warn(note, DritrWarning, stacklevel=2)
    return text.mask(text.index.isin(formulas.index), "'" + text)
