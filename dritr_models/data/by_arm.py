"""Inputs that have a value for each arm: propensities, ready rewards, costs and budgets."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Mask
from dritr_models.core.checks import check_number, listing
from dritr_models.core.errors import InputError
from dritr_models.core.space import Arms
from dritr_models.data.arms import find_arm
from dritr_models.data.cells import label_key, match_labels, read_complete, row_name
from dritr_models.data.tables import get_column

_SUM_ERROR = 0.02
"""Room for chances typed with two digits, such as three of 0.33."""


@dataclass(frozen=True, eq=False)
class Cap:
    """A budget: the share of patients who get one of `arms` is at most `limit`."""

    arms: Mask
    limit: float
    name: str = "budget"

    def __str__(self) -> str:
        return f"{self.name}={self.limit:g}"


def columns_by_arm(table: Any) -> dict[Any, Any] | None:
    """A mapping, a table or a 2-D array as its columns, by label or place; else None."""
    table = table.to_pandas().to_dict("list") if hasattr(table, "get_column") else table
    if isinstance(table, Mapping):
        return dict(table)
    if isinstance(table, pd.DataFrame):
        return dict(table.items()) if table.shape[1] > 1 else None
    array = table if hasattr(table, "shape") else np.array(table, dtype=object)
    return dict(enumerate(array.T)) if len(array.shape) == 2 and array.shape[1] > 1 else None


def is_labelled(table: Any) -> bool:
    """Whether a table names its arms, so that their order does not matter."""
    return isinstance(table, Mapping) or hasattr(table, "columns")


def in_arm_order(role: str, parts: dict[Any, Any], arms: Arms, labelled: bool) -> list[int]:
    """Each arm's place among `parts`."""
    if not labelled and len(parts) == len(arms):
        return list(range(len(arms)))
    places = match_labels(list(map(label_key, arms)), list(map(label_key, parts)))
    if -1 in places or not labelled:
        raise InputError(
            f"{role} needs a column for each of the arms {listing(arms)}, under its label; got "
            f"{listing(parts) if labelled else f'{len(parts)} columns'}."
        )
    return places


def read_table_by_arm(role: str, parts: dict[Any, Any], count: int) -> Array:
    """Each part is one number, or a column of them. Numbers alone take no memory."""
    values = [
        read_complete(part)
        if isinstance(part, pd.Series)
        else check_number(f"{role}[{arm!r}]", part)
        for arm, part in parts.items()
    ]
    return np.broadcast_to(np.array(np.broadcast_arrays(*values)).T, (count, len(values)))


def read_propensity(given: Any, arms: Arms, labelled: bool, count: int) -> Array:
    """Each row's chance of each arm. `given` is a dict by arm, or the chance of the second."""
    if not isinstance(given, dict):
        if len(arms) > 2 and not (
            isinstance(given, Real) and abs(len(arms) * float(given) - 1) <= _SUM_ERROR
        ):
            raise InputError(
                f"With {len(arms)} arms, one propensity can only be 1/{len(arms)}, for equal "
                "chances. Give one for each arm: a mapping or a table, or --propensity ARM=P."
            )
        second = read_complete(given) if isinstance(given, pd.Series) else np.array(given, float)
        by_arm = np.array([1 - second, second]).T if len(arms) == 2 else 1 / len(arms)
        return np.broadcast_to(by_arm, (count, len(arms)))
    places = in_arm_order("propensity", given, arms, labelled)
    table = read_table_by_arm("propensity", given, count)
    totals = table.sum(axis=1)
    if (wrong := np.abs(totals - 1) > _SUM_ERROR).any():
        first = int(wrong.argmax())
        where = [f" in {row_name(x, first)}" for x in given.values() if isinstance(x, pd.Series)]
        raise InputError(
            f"A patient's propensities must sum to 1 over the arms, but they sum to "
            f"{totals[first]:g}{''.join(where[:1])}. Give each arm's chance, none left out."
        )
    chosen = table[:, places]
    among = chosen.sum(axis=1, keepdims=True)  # other arms may have been left out
    return chosen / np.where(among > 0, among, 1.0)


def read_costs(cost: Any, arms: Arms, frame: pd.DataFrame) -> Array:
    """Each row's cost of each arm. A number or a column's name is for every arm but the first."""
    parts: dict[Any, Any] = dict.fromkeys(arms, 0.0)
    for label, part in (
        cost if isinstance(cost, Mapping) else dict.fromkeys(arms[1:], cost)
    ).items():
        column = get_column(frame, part, "The cost's column") if isinstance(part, str) else None
        parts[arms[find_arm(label, arms, "cost")]] = (
            check_number("cost", part) if column is None else column
        )
    return read_table_by_arm("cost", parts, len(frame))


def read_caps(budget: Any, arms: Arms) -> tuple[Cap, ...]:
    """A mapping caps each arm that it names. A number caps all but the first together."""

    def checked(limit: object) -> float:
        return check_number("budget, the largest share treated,", limit, at_least=0, at_most=1)

    places = np.arange(len(arms))
    if not isinstance(budget, Mapping):
        return () if budget is None else (Cap(places > 0, checked(budget)),)
    limits = {find_arm(label, arms, "budget"): checked(x) for label, x in budget.items()}
    if len(limits) == len(arms) and round(sum(limits.values()), 9) < 1:
        raise InputError(
            f"The budgets cover every arm but add up to {sum(limits.values()):g}, so some patients "
            "could get none. Raise one, or leave one arm without a budget."
        )
    return tuple(Cap(places == a, limits[a], f"budget[{arms[a]!r}]") for a in sorted(limits))


def as_setting(value: Any, arms: Arms) -> float | str | dict[str, float | str]:
    """A cost or a budget as a rule's file holds it."""
    if not isinstance(value, Mapping):
        return value if isinstance(value, str) else float(value)
    return {
        str(arms[find_arm(label, arms, "It")]): x if isinstance(x, str) else float(x)
        for label, x in value.items()
    }
