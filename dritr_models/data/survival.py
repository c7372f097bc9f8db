"""Times to an event, some of them censored, and the outcome that is measured from them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.checks import check_choice, check_number, listing
from dritr_models.core.errors import InputError
from dritr_models.core.space import Arms
from dritr_models.data.cells import read_labels, read_numbers, row_name

MEASURES = ("rmst", "survival")
LEAST_FOLLOWED = 0.05
"""With a smaller chance of staying in follow-up, one patient would stand for over twenty."""
_WELL_FOLLOWED = 1 / 3
_OF_CENSORING = ("cnsr", "censored", "is_censored")
"""CNSR is CDISC's name. In published data, "cens" and "censor" more often mark the event."""
_YES_OR_NO = {"1": 1.0, "true": 1.0, "0": 0.0, "false": 0.0}


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's time, and whether the event was seen then. At a tie, events come first."""

    time: Array
    event: Mask
    horizon: float
    measure: str
    """"rmst" for the time until the horizon, or "survival" for being event-free at it."""
    weights: Array | None = None
    """One over each row's chance of a known outcome, or 0 if it is censored; None until fitted."""

    @property
    def is_known(self) -> Mask:
        return self.event | (self.time >= self.horizon)

    @property
    def outcome(self) -> Array:
        """The measure where it is known; elsewhere, as if the event came at the censoring."""
        if self.measure == "rmst":
            return np.minimum(self.time, self.horizon)
        return np.where(self.event, self.time > self.horizon, self.time >= self.horizon) * 1.0

    def take(self, rows: Index) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, time=self.time[rows], event=self.event[rows], weights=weights)


def describe_measure(measure: object, horizon: float) -> str:
    if measure == "rmst":
        return f"the event-free time up to {horizon:g}"
    return f"being event-free at {horizon:g}"


def is_structured(y: Any) -> bool:
    """Whether `y` holds the status too, as in scikit-survival."""
    return bool(getattr(getattr(y, "dtype", None), "names", None))


def split_structured(y: Any, status: Any) -> tuple[Any, Any]:
    """The times and statuses, from a structured array if `y` is one."""
    if not is_structured(y):
        return y, status
    fields = y.dtype.names
    flags = [name for name in fields if y.dtype[name].kind == "b"]
    if len(fields) != 2 or len(flags) != 1 or status is not None:
        raise InputError(
            "A structured y must hold a boolean status and a time, and takes no status= beside "
            f"it; got the fields {listing(fields)}."
        )
    (clock,) = set(fields) - set(flags)
    return y[clock], y[flags[0]]


def check_measure(status: Any, horizon: object, measure: object) -> None:
    check_choice("measure", measure, MEASURES)
    if horizon is not None:
        check_number("horizon", horizon, above=0)
    if status is None and (horizon is not None or measure != "rmst"):
        raise InputError(
            "horizon and measure are for a censored time, so they need status= (--status): 1 where "
            "the event was seen, and 0 where the time is censored."
        )


def read_status(column: pd.Series, usable: Mask) -> Array:
    """1 for an event and 0 for a censoring; NaN if it is missing or the row is not usable."""
    labels = read_labels(column[usable])
    if len(labels.keys) > 2:
        raise InputError(
            f"The status {column.name!r} has {len(labels.keys):,} codes "
            f"({listing(sorted(labels.values, key=str))}), but needs two: event and censored. "
            "If some are competing events, decide which count as the event, and pass "
            "status=column.isin([...]) or a recoded column."
        )
    if not set(labels.keys) <= _YES_OR_NO.keys():
        raise InputError(
            f"The status {column.name!r} has {listing(labels.values)}, which does not say which is "
            "the event. Name it with --event LABEL, or pass status=(column == label)."
        )
    is_stated = column.dtype.kind == "b" or "event" in column.attrs
    if str(column.name).strip().casefold() in _OF_CENSORING and not is_stated:
        raise InputError(
            f"A column named {column.name!r} is usually 1 for a censored time: the reverse of a "
            "status. Say which value is the event, with --event 0 or --event 1, or pass "
            "status=(column == 0)."
        )
    status = np.full(len(usable), np.nan)
    status[usable] = np.array([*map(_YES_OR_NO.get, labels.keys), np.nan])[labels.codes]
    return status


def read_follow_up(
    column: pd.Series, status: Array, arm: Index, arms: Arms, horizon: float | None, measure: str
) -> FollowUp:
    """Check that every arm was followed long enough to be compared at the horizon."""
    time, event = read_numbers(column), status == 1
    if time.min() < 0:
        raise InputError(
            f"A time cannot be negative, but {column.name!r} has {time.min():g} in "
            f"{row_name(column, int(time.argmin()))}. Correct it, or list it in missing_codes."
        )
    spans = [_Span.of(time[arm == code], event[arm == code]) for code in range(len(arms))]
    well_followed = min(float(np.quantile(time, 0.95)), *(span.well_followed for span in spans))
    suggested = _rounded_down(well_followed, 2)
    if horizon is None:
        raise InputError(
            "A censored time is compared up to a horizon, which is best fixed by the protocol. "
            f"Give horizon= (--horizon), in the units of {column.name!r}. Every arm is well "
            f"followed up to {suggested:g}, so try horizon={suggested:g}."
        )
    shortest = int(np.argmin([span.latest for span in spans]))
    latest = math.inf if event.all() else min(spans[shortest].latest, float(time.max()))
    if horizon > latest:
        raise InputError(
            f"The horizon {horizon:g} is past follow-up: in arm {arms[shortest]!r}, too few "
            f"patients were followed so long. The latest horizon that can be estimated is "
            f"{_rounded_down(latest, 6):g}, and every arm is well followed up to {suggested:g}. "
            f"The horizon is in the units of {column.name!r}."
        )
    return FollowUp(time, event, float(horizon), measure)


def check_any_event(status: Array, name: object) -> None:
    if not status.any():
        raise InputError(
            f"There are no events in any arm: the status {name!r} marks every time as censored, so "
            "nothing shows which arm is better. Check that 1 or True marks the event."
        )


def check_measure_varies(follow_up: FollowUp) -> None:
    if np.ptp(follow_up.outcome[follow_up.is_known]) == 0:
        raise InputError(
            f"No arm has both events before the horizon {follow_up.horizon:g} and patients who "
            "pass it, so nothing shows which arm is better. The events run from "
            f"{follow_up.time[follow_up.event].min():g} to "
            f"{follow_up.time[follow_up.event].max():g}: choose a horizon between."
        )


@dataclass(frozen=True)
class _Span:
    """How long one arm was followed, by the Kaplan-Meier curve of its censoring."""

    well_followed: float
    latest: float

    @classmethod
    def of(cls, time: Array, event: Mask) -> Self:
        times, place = np.unique(time, return_inverse=True)
        rows, censored = np.bincount(place), np.bincount(place, ~event)
        later = len(time) - np.cumsum(rows)
        followed = np.cumprod(1 - censored / np.maximum(later + censored, 1))

        def last_time(chance: float) -> float:
            if followed[-1] >= chance:  # the last patient had the event, so the curve is whole
                return math.inf
            return float(times[int(np.argmax(followed < chance))])

        return cls(last_time(_WELL_FOLLOWED), last_time(LEAST_FOLLOWED))


def _rounded_down(time: float, digits: int) -> float:
    if time <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(time)) + 1 - digits)
    return math.floor(round(time / step, 6)) * step
