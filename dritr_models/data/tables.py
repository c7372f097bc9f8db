"""Finding columns by name, and pairing per-row inputs with the rows of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.core.names import find_name


def as_frame(table: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A DataFrame with text column names. An array's columns are `names`, or x0, x1, ..."""
    if isinstance(table, pd.Series):
        table = table.to_frame()
    elif isinstance(table, dict) or (isinstance(table, list) and table and type(table[0]) is dict):
        table = pd.DataFrame([table] if _is_one_patient(table) else table)
    elif hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if isinstance(table, pd.DataFrame):
        if all(type(name) is str for name in table.columns):
            return table
        return table.rename(columns=str)
    array = table.toarray() if hasattr(table, "toarray") else table
    array = array if isinstance(array, np.ndarray) else np.array(array, dtype=object)
    if array.ndim != 2:
        raise InputError(
            "X must be a table with one row per patient and one column per covariate; got "
            f"{type(table).__name__} with {array.ndim} dimension(s)."
        )
    if names is not None and len(names) != array.shape[1]:
        raise InputError(
            f"The array has {array.shape[1]} columns, but the rule was fitted on {len(names)}: "
            f"{listing(names)}. Pass those in order, or a DataFrame."
        )
    columns = names or [f"x{j}" for j in range(array.shape[1])]
    return pd.DataFrame(array, columns=list(columns), copy=False)


def get_column(frame: pd.DataFrame, name: str, role: str = "Column") -> pd.Series:
    return frame[find_name(name, frame.columns.tolist(), role)]


def has_column(frame: pd.DataFrame, name: object) -> bool:
    try:
        return isinstance(name, str) and get_column(frame, name) is not None
    except InputError:
        return False


def align(values: Any, index: pd.Index, role: str) -> pd.Series:
    """One value for each row of `index`. A Series is paired by its index, never by position."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        plain = values if hasattr(values, "dtype") else np.array(values, dtype=object)
        if getattr(plain, "ndim", 1) == 2 and plain.shape[1] == 1:
            plain = plain[:, 0]
        if getattr(plain, "ndim", 1) != 1 or len(plain) != len(index):
            raise InputError(
                f"{role} needs one value for each of the {len(index):,} rows of X; "
                f"got shape {np.shape(plain)}."
            )
        return pd.Series(plain, index=index, name=role, copy=False).infer_objects()
    if values.name is None:
        values = values.rename(role)
    if values.index.equals(index):
        return values
    same_labels = len(values) == len(index) and index.isin(values.index).all()
    if not (same_labels and index.is_unique):
        raise InputError(
            f"The index of {role} ({len(values):,} rows) does not match that of X "
            f"({len(index):,} rows). Select the same rows in both, or pass {role}.to_numpy() to "
            "pair them by position."
        )
    return values.reindex(index)


def _is_one_patient(table: Any) -> bool:
    return isinstance(table, dict) and all(np.ndim(value) == 0 for value in table.values())
