"""The user's table and per-row inputs, paired row by row and with their missing codes emptied."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Protocol

import pandas as pd

from dritr_models.core.arrays import Index
from dritr_models.core.errors import InputError
from dritr_models.data.by_arm import columns_by_arm
from dritr_models.data.cells import read_numbers
from dritr_models.data.encoding import Encoding
from dritr_models.data.missing_codes import (
    MissingCodes,
    codes_of,
    empty_codes,
    empty_table,
    read_missing_codes,
    refuse_codes,
)
from dritr_models.data.pairing import pairing_index
from dritr_models.data.tables import align, as_frame, get_column

Sources = dict[str, str | float | dict[str, float | str]]
"""Where each input came from, by role: a column's name, a number, or one of those for each arm."""


class Fitted(Protocol):
    """A rule or its trial, as far as it says how to read more rows."""

    @property
    def missing_codes(self) -> MissingCodes: ...

    @property
    def sources(self) -> Sources: ...


@dataclass(frozen=True, eq=False)
class Inputs:
    covariates: pd.DataFrame
    columns: dict[str, pd.Series]
    """By role, such as "y" or "treatment"."""
    by_arm: dict[str, dict[Any, pd.Series | float]]
    """By role, those that have a column or a number for each arm."""
    missing_codes: MissingCodes

    def take(self, rows: Index) -> "Inputs":
        def cut(parts: dict[Any, Any]) -> dict[Any, Any]:
            return {
                key: x.iloc[rows] if isinstance(x, pd.Series) else x for key, x in parts.items()
            }

        by_arm = {role: cut(parts) for role, parts in self.by_arm.items()}
        return replace(self, columns=cut(self.columns), by_arm=by_arm)

    def is_real(self, name: object) -> bool:
        """Whether the user says that this column holds no missing codes."""
        return codes_of(self.missing_codes, name) == ()


def read_inputs(
    X: Any,
    given: dict[str, Any],
    encoding: Encoding | None,
    missing_codes: Any,
    fitted: Fitted | None,
) -> Inputs:
    """Each of `given` is None, one value per row, or the name of a column of `X`.

    A propensity or rewards may hold one of those for each arm, or a number.
    """
    frame = as_frame(X, encoding.columns if encoding else None)
    tables = {role: columns_by_arm(given[role]) or {} for role in ("propensity", "rewards")}
    parts = {f"{role}[{arm}]": x for role, table in tables.items() for arm, x in table.items()}
    given = {role: x for role, x in given.items() if not tables.get(role)} | parts
    given = {
        role: x
        for role, x in given.items()
        if not (isinstance(x, Real) and (role == "propensity" or role in parts))
    }
    index = pairing_index(X, frame, given)
    frame = frame if index is frame.index else frame.set_axis(index)
    columns = {
        role: get_column(frame, values) if isinstance(values, str) else align(values, index, role)
        for role, values in given.items()
        if values is not None
    }
    named = [columns[role].name for role, values in given.items() if isinstance(values, str)]
    frame = frame.drop(columns=named) if named else frame
    by_arm = {
        role: {arm: columns.pop(f"{role}[{arm}]", x) for arm, x in table.items()}
        for role, table in tables.items()
        if table
    }
    coded = {role: columns[role] for role in ("y", "status", "treatment") if role in columns}
    if fitted is None:
        names = [*frame.columns, *(str(column.name) for column in coded.values())]
        declared = read_missing_codes(missing_codes, names)
    else:
        declared = dict(fitted.missing_codes)
        for role, column in coded.items():  # new rows may hold these under other names
            if (codes := declared.get(str(fitted.sources.get(role)))) is not None:
                declared.setdefault(str(column.name), codes)
    for role, column in coded.items():
        if encoding is None and column.name in frame.columns and column.equals(frame[column.name]):
            raise InputError(
                f"Column {column.name!r} is given as {role}, so it cannot be a covariate too. "
                "Covariates must be known before treatment."
            )
        if "event" not in column.attrs:  # an event's 0 and 1 are not the user's codes
            columns[role] = empty_codes(column, codes_of(declared, column.name))
    return Inputs(empty_table(frame, declared), columns, by_arm, declared)


def check_target_codes(frame: pd.DataFrame, encoding: Encoding, inputs: Inputs) -> None:
    """Refuse missing codes in rows that are read with another sample's encoding."""
    for covariate in encoding.covariates:
        if covariate.kind == "number" and not inputs.is_real(covariate.name):
            column = get_column(frame, covariate.name, "Covariate")
            refuse_codes(column, read_numbers(column))
