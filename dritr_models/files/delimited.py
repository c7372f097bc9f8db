"""Finding the table in a text file: its separator, its header and its rows."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from dritr_models.core.errors import InputError
from dritr_models.files.numerals import DIGITS, TEXT

HEADER_ROWS = 100
"""The header must be among this many rows."""
_SEPARATORS = "\t;|,"
_HEAD_CHARACTERS = 2**22


def read_delimited(text: str) -> tuple[pd.DataFrame, str]:
    """Every cell below the header as text, indexed by line, and the separator."""
    head = text[:_HEAD_CHARACTERS]
    readings = {separator: _first_rows(head, separator) for separator in _SEPARATORS}
    separator = max(readings, key=lambda one: (_regularity(readings[one]), one in head))
    rows = readings[separator]
    header = find_header(rows)
    if "\0" in "".join(rows[header]):
        raise InputError("it is not a table in text. Save it as CSV in UTF-8.")
    above = io.StringIO(head, newline="")
    next(islice(csv.reader(above, delimiter=separator), header, None))
    body = _read_body(text[above.tell() :], separator, len(rows[header]), header + 2)
    if '"' in text:
        _check_quotes(body, separator)
    return body.set_axis(rows[header], axis=1), separator


def find_header(rows: Sequence[Sequence[Any]]) -> int:
    """The fullest row above the first one of data. Titles and group names are sparser."""
    cells = [[text for cell in row if (text := str(cell).strip())] for row in rows]
    most = max(map(len, cells), default=0)
    if not most:
        raise InputError("it is empty.")
    wide = [j for j, row in enumerate(cells) if 2 * len(row) > most]
    numeric = [j for j in wide if any(map(DIGITS.fullmatch, cells[j]))]
    # A line such as "Year, 2024" may stand above the header, and is narrower than the data.
    usual = Counter(len(cells[j]) for j in wide).most_common(1)[0][0]
    data = next((j for j in numeric if len(cells[j]) >= min(usual, 3)), wide[0])
    return max([j for j in wide if j < data] or [data], key=lambda j: len(cells[j]))


def _first_rows(head: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    try:
        return list(islice(reader, HEADER_ROWS))
    except csv.Error:
        return []


def _regularity(rows: list[list[str]]) -> tuple[bool, int]:
    """Whether the separator splits the rows, and how many of them into the same number of cells."""
    widths = Counter(len(row) for row in rows if len(row) > 1).most_common(1)
    return (True, widths[0][1]) if widths else (False, len(rows))


def _check_quotes(body: pd.DataFrame, separator: str) -> None:
    """Refuse a cell of several lines that are rows of the table, caught between stray quotes."""
    last = body.shape[1] - 1
    for j, (_, column) in enumerate(body.items()):
        for line, cell in column[column.str.contains("[\r\n]", na=False)].items():
            lines = (separator * j + cell + separator * (last - j)).splitlines()
            if last and 2 * sum(text.count(separator) == last for text in lines) > len(lines):
                raise InputError(
                    f"a quote in line {line} makes one cell of {len(lines):,} lines that look like "
                    "rows. Remove it, and the quote that closes it."
                )


def _read_body(text: str, separator: str, width: int, first_line: int) -> pd.DataFrame:
    names, odd = [str(j) for j in range(width)], list[Any]()

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "error" if row.text.strip(f"{separator} \t\x1a") else "skip"

    try:
        table = arrow_csv.read_csv(
            pa.BufferReader((text or "\n").encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if not odd:
            raise
        raise InputError(
            f"line {odd[-1].number + first_line - 1} has {odd[-1].actual_columns} cell(s), but the "
            f"header has {width}. Correct or remove it, or quote a cell with {separator!r} in it."
        ) from error
    lines = (
        np.delete(np.arange(len(table) + len(odd)), [row.number - 1 for row in odd]) + first_line
    )
    if len(table) and "\n" in (table.column(width - 1)[-1].as_py() or "") and text.count('"') % 2:
        raise InputError(f"a quote in line {lines[-1]} is never closed. Close or remove it.")
    frame = table.to_pandas(types_mapper=lambda _: TEXT)
    return frame.set_axis(pd.Index(lines, name="line"))
