"""Options that take one value, or ARM=VALUE for each arm."""

import csv
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def read_by_arm(option: str, texts: Sequence[str], table: "pd.DataFrame | None" = None) -> Any:
    """None, one value, or a dict of them by arm. A value is a number, or a column of `table`."""
    pairs = [_split(text, table) for text in texts]
    values = {arm: _read_value(option, text, table) for arm, text in pairs}
    if len(values) < len(pairs) or (None in values and len(values) > 1):
        raise InputError(
            f"Give {option} once, or as ARM=VALUE once for each arm; got {listing(texts)}."
        )
    return values.get(None, values or None)


def read_rewards(
    texts: Sequence[str], table: "pd.DataFrame", arms: Sequence[str] | None
) -> dict[str, Any]:
    """A column for each arm. A plain list follows `arms` or, with none, gives them its names."""
    from dritr_models.data.tables import get_column

    if all(_split(text, table)[0] is not None for text in texts):
        return read_by_arm("--rewards", texts, table)
    names = [name for text in texts for name in split_names(text)]
    columns = [get_column(table, name, "The --rewards column") for name in names]
    labels = [str(column.name) for column in columns]
    if arms and set(arms) != set(labels):
        labels = list(arms)
    if len(set(labels)) != len(columns) or len(columns) < 2:
        raise InputError(
            f"--rewards needs one column for each arm, in the order of --arm; got {listing(names)}."
        )
    return dict(zip(labels, columns, strict=True))


def split_names(text: str | None) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True)) if text else []
    return [name.strip() for name in names if name.strip()]


def _split(text: str, table: "pd.DataFrame | None") -> tuple[str | None, str]:
    """The arm, if there is one, and the value. Either may itself hold an equals sign."""
    from dritr_models.data.tables import has_column

    splits = [(None, text), *((text[: x.start()], text[x.end() :]) for x in re.finditer("=", text))]
    naming = (pair for pair in splits if table is not None and has_column(table, pair[1]))
    return next(naming, splits[-1])


def _read_value(option: str, text: str, table: "pd.DataFrame | None") -> "float | pd.Series":
    """A number may be a fraction, such as 1/3."""
    from dritr_models.data.tables import get_column

    top, is_fraction, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if is_fraction else float(text)
    except (ValueError, ZeroDivisionError):
        if table is None:
            raise InputError(f"{option} takes a number, or ARM=NUMBER; got {text!r}.") from None
    return get_column(table, text, f"The {option} column")
