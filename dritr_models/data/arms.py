"""Which of the user's labels are the arms, and in what order. The first is the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Index
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.core.space import Arms
from dritr_models.data.cells import code_keys, label_key, match_labels, plain_label, read_labels

MAX_ARMS = 10
_HOW = "arms=(control, treated, ...), or --arm LABEL for each, the control first"


def check_arms(arms: Sequence[Any]) -> Arms:
    listed = () if isinstance(arms, str | set) or not np.iterable(arms) else tuple(arms)
    if not 2 <= len(set(map(label_key, listed))) == len(listed) <= MAX_ARMS:
        raise InputError(f"arms must be 2 to {MAX_ARMS} different labels, as {_HOW}; got {arms!r}.")
    return tuple(map(plain_label, listed))


def find_arm(label: object, arms: Arms, user: str) -> int:
    """The place of `label` among `arms`, however it is spelled."""
    (place,) = match_labels([label_key(label)], list(map(label_key, arms)))
    if place < 0:
        raise InputError(f"{user} names {label!r}, but the arms are {listing(arms)}.")
    return place


def read_arms(
    column: pd.Series, arms: Sequence[Any] | None, order_matters_for: str | None
) -> tuple[Arms, Index, list[str]]:
    """The labels; each row's place among them, or -1; and notes on the rows in none."""
    labels = read_labels(column)
    coded = code_keys(column, labels)  # a Stata or SPSS arm goes by its label or by its code
    if arms is None:
        keys, known = _infer_order(coded, column.name, order_matters_for), coded
    else:
        keys = [label_key(arm) for arm in check_arms(arms)]
        known = coded if set(keys) - set(labels.keys) and set(keys) <= set(coded) else labels.keys
    places = match_labels(keys, known)
    if -1 in places:
        raise InputError(
            f"No row of column {column.name!r} is in arm {keys[places.index(-1)]!r}; it has "
            f"{listing(labels.values)}. Every arm needs patients: check {_HOW}."
        )
    arm_of = np.full(len(labels.keys) + 1, -1)
    arm_of[places] = range(len(places))
    notes = []
    if others := [value for j, value in enumerate(labels.values) if j not in places]:
        count = np.count_nonzero(~np.isin(labels.codes, [*places, -1]))
        notes.append(f"Left out {count:,} rows in other arms ({listing(others)}).")
    if missing := np.count_nonzero(labels.codes < 0):
        notes.append(f"Left out {missing:,} rows with no arm in {column.name!r}.")
    return tuple(plain_label(labels.values[j]) for j in places), arm_of[labels.codes], notes


def _infer_order(keys: list[str], name: object, order_matters_for: str | None) -> list[str]:
    if not 2 <= len(keys) <= MAX_ARMS:
        count, remedy = "only one value" if keys else "no value", "Both arms are needed."
        if len(keys) > MAX_ARMS:
            count = f"{len(keys):,} values"
            remedy = f"If it is a dose, group it into a few levels. Or choose some with {_HOW}."
        raise InputError(
            f"Column {name!r} has {count} ({listing(sorted(keys))}), but a rule chooses among 2 to "
            f"{MAX_ARMS} arms. {remedy}"
        )
    numeric = all(key.lstrip("-").isdecimal() for key in keys)
    ordered = sorted(keys, key=int) if numeric else sorted(keys)
    if order_matters_for and ordered not in (list(map(str, range(len(keys)))), ["-1", "1"]):
        raise InputError(
            f"Which of {listing(ordered)} in column {name!r} is the "
            f"{'treatment' if len(keys) == 2 else 'control'}? It matters for {order_matters_for}. "
            f"Say so with {_HOW}."
        )
    return ordered
