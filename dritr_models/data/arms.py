"""Which of the user's labels is the control, and which the treatment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.data.cells import code_keys, label_key, match_labels, plain_label, read_labels

Label = bool | int | float | str
Arms = tuple[Label, Label]

_HOW = "arms=(control, treated), or --arms CONTROL TREATED"


def check_arms(arms: Sequence[Any]) -> Arms:
    pair = () if isinstance(arms, str | set) or not np.iterable(arms) else tuple(arms)
    if len(pair) != 2 or label_key(pair[0]) == label_key(pair[1]):
        raise InputError(f"arms must be two different labels, as {_HOW}; got {arms!r}.")
    return plain_label(pair[0]), plain_label(pair[1])


def read_arms(
    column: pd.Series, arms: Sequence[Any] | None, order_matters_for: str | None
) -> tuple[Arms, Array, list[str]]:
    """The two labels; 1, 0 or NaN for each row; and notes on the rows in neither arm."""
    labels = read_labels(column)
    coded = code_keys(column, labels)  # a Stata or SPSS arm goes by its label or by its code
    if arms is None:
        keys, known = _infer_order(coded, column.name, order_matters_for), coded
    else:
        keys = [label_key(arm) for arm in check_arms(arms)]
        known = coded if set(keys) - set(labels.keys) and set(keys) <= set(coded) else labels.keys
    control, treated = places = match_labels(keys, known)
    if -1 in places:
        raise InputError(
            f"No row of column {column.name!r} is in arm {keys[places.index(-1)]!r}; it has "
            f"{listing(labels.values)}. Both arms are needed: check {_HOW}."
        )
    indicator = np.full(len(labels.keys) + 1, np.nan)
    indicator[[control, treated]] = 0.0, 1.0
    notes = []
    if others := [value for j, value in enumerate(labels.values) if j not in places]:
        count = np.count_nonzero(~np.isin(labels.codes, [control, treated, -1]))
        notes.append(f"Left out {count:,} rows in other arms ({listing(others)}).")
    if missing := np.count_nonzero(labels.codes < 0):
        notes.append(f"Left out {missing:,} rows with no arm in {column.name!r}.")
    found = plain_label(labels.values[control]), plain_label(labels.values[treated])
    return found, indicator[labels.codes], notes


def _infer_order(keys: list[str], name: object, order_matters_for: str | None) -> list[str]:
    if len(keys) != 2:
        count = f"{len(keys):,} value{'s' * (len(keys) != 1)}"
        remedy = f"Name them with {_HOW}." if len(keys) > 2 else "Both arms are needed."
        raise InputError(
            f"Column {name!r} has {count} ({listing(sorted(keys))}), but a rule chooses between "
            f"two. {remedy}"
        )
    numeric = all(key.lstrip("-").isdecimal() for key in keys)
    ordered = sorted(keys, key=int) if numeric else sorted(keys)
    if order_matters_for and ordered not in (["0", "1"], ["-1", "1"]):
        raise InputError(
            f"Which of {listing(ordered)} in column {name!r} is the treatment? It matters for "
            f"{order_matters_for}. Say so with {_HOW}."
        )
    return ordered
