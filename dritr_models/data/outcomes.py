"""Reading the outcome: numbers, yes and no, or two labels of which one is the event."""

import numpy as np
import pandas as pd
from pandas.api import types

from dritr_models.core.arrays import Array, Mask
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.data.cells import (
    check_finite,
    code_keys,
    label_key,
    match_labels,
    read_labels,
    read_numbers,
)
from dritr_models.data.missing_codes import refuse_codes

_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}
_REMEDY = (
    "Correct it, leave the cell empty, or list it in missing_codes. If the outcome has two labels, "
    "recode them as 1 and 0, or name the one that counts as 1 with --event LABEL."
)


def read_outcome(column: pd.Series, usable: Mask, is_real: bool) -> Array:
    """The outcome of the usable rows, with NaN elsewhere. `is_real` vouches for values like 99."""
    column = column if usable.all() else column[usable]
    values = _read_values(column)
    check_finite(values, column)
    if not is_real:
        refuse_codes(column, values)
    outcome = np.full(len(usable), np.nan)
    outcome[usable] = values
    return outcome


def as_event(column: pd.Series, event: object) -> pd.Series:
    """1 for the label `event` and 0 for the other one; with no event, the column as it is.

    The result carries the label in its `attrs`, from where it reaches the rule's `sources`.
    """
    if event is None:
        return column
    labels = read_labels(column)
    (place,) = match_labels([label_key(event)], labels.keys)
    if place < 0:
        (place,) = match_labels([label_key(event)], code_keys(column, labels))
    if place < 0 or len(labels.keys) > 2:
        raise InputError(
            f"--event needs a column with two values, one of them {event!r}, but column "
            f"{column.name!r} has {listing(labels.values)}. Check the label, or declare a value "
            "missing with --missing-code. If these are competing events, recode the column to say "
            "which count as the event."
        )
    happened = np.where(labels.codes < 0, np.nan, labels.codes == place)
    outcome = pd.Series(happened, column.index, name=column.name)
    outcome.attrs["event"] = str(labels.values[place])
    return outcome


def check_varies(outcome: Array, name: object) -> None:
    # The first rows nearly always settle it.
    if np.ptp(outcome[:100]) == 0 and np.ptp(outcome) == 0:
        raise InputError(
            f"The outcome {name!r} is {outcome[0]:g} for every patient, so it cannot show which "
            "arm is better. Check that it is the right column."
        )


def _read_values(column: pd.Series) -> Array:
    if (
        not types.is_numeric_dtype(column)
        and _is_yes_or_no(column.head(100))
        and _is_yes_or_no(column)
    ):
        labels = read_labels(column)
        return np.array([*map(_ANSWERS.get, labels.keys), np.nan])[labels.codes]
    return read_numbers(column, _REMEDY)


def _is_yes_or_no(column: pd.Series) -> bool:
    return set(read_labels(column).keys) <= _ANSWERS.keys()
