"""Noticing that an outcome is a follow-up time, by the status column that comes with it."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, sample_rows
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.data.cells import read_labels, read_numbers

_ENDPOINT = (
    "os|pfs|dfs|rfs|efs|dss|dfi|pfi|dmfs|ttp|ttf|tte|surv(?:ival)?|follow(?:up)?|fup?|futime|lenfol"
)
_CLOCK = "times?|days?|weeks?|wks|months?|mos|years?|yrs|duration|dur|stop|exit|aval"
_EVENT = (
    "deaths?|dead|died|dth|deceased|alive|mort(?:ality)?|relapsed?|recur(?:red|rence)?"
    "|progress(?:ed|ion)|fail(?:ed|ure)?|events?|evt|observed"
)
_CENSORED = "cens(?:or(?:ed|ing)?)?|cnsr"
_STATUS = f"{_EVENT}|{_CENSORED}|status|stat|delta"
_FILLER = (
    "overall|free|disease|study|obs|last|total|length|life|vital|contact|is|in|of|on|to|any"
    "|ind(?:icator)?|flag|fl|yn"
)
_ANY = f"(?:{_ENDPOINT}|{_CLOCK}|{_STATUS}|{_FILLER})"
# Names are compared as their letters alone. One more letter is allowed, as in dtime or fstat.
_PLAIN_TIME = re.compile(
    f"t|{_ANY}*(?:{_ENDPOINT}){_ANY}*t?|.?{_ANY}*(?:{_CLOCK}){_ANY}*|(?:{_CLOCK})(?:to|until).+"
)
_PLAIN_STATUS = re.compile(f".?{_ANY}*(?:{_STATUS}){_ANY}*|{_ENDPOINT}")
_STATE = re.compile(f"{_STATUS}|living|lost|ongoing|discharg|heal|remission|^(\\d|[dyn]$|yes|no)")
_LONGEST_NAME = 40
_STEM = 4
"""Letters that two names must share to speak of one event, as "healing" and "healed" do."""
_MOST_STATES = 4
_ROWS = 2_000
_MONTHS = 12
_CALENDAR = (1900, 2100)


def refuse_follow_up(table: pd.DataFrame, outcome: pd.Series, baseline: Collection[str]) -> None:
    """`baseline` names the columns that the user says were known at the start."""
    name = _letters(outcome.name)
    is_t = str(outcome.name).lower() == "t"  # T4 is a hormone
    if name == "year" or not (is_t or re.search(f"{_ENDPOINT}|{_CLOCK}", name)):
        return
    rows = sample_rows(len(table), _ROWS)
    try:
        times = read_numbers(outcome.iloc[rows])
    except InputError:
        return  # the fit will say what is wrong with it
    known = times[~np.isnan(times)]
    if len(np.unique(known)) <= _MOST_STATES or np.mean(known < 0) > 0.01:
        return
    if _CALENDAR[0] < known.min() and known.max() < _CALENDAR[1]:
        return
    if name == "month" and len(np.unique(known)) <= _MONTHS:
        return  # of the calendar
    found = [
        other
        for other, column in table.iloc[rows].items()
        if other != outcome.name and _is_status(column, name, times, other in baseline)
    ]
    if found:
        raise InputError(
            f"The outcome {outcome.name!r} looks like a follow-up time, with {listing(found, 4)} "
            "to say whether the event was seen. A censored time read as a complete one can reverse "
            "the advice. Choose an outcome that is known for every patient, such as the event by a "
            "fixed time. If no time is censored, say so with --status ''."
        )


def _is_status(column: pd.Series, time: str, times: Array, is_baseline: bool) -> bool:
    name, is_plain_time = _letters(column.name), _PLAIN_TIME.fullmatch(time) is not None
    labels = read_labels(column)
    if not (labels.codes >= 0).any() or len(labels.keys) > _MOST_STATES:
        return False
    codes = labels.codes[~np.isnan(times)]
    if len(np.unique(codes)) < 2:
        return False
    if _PLAIN_STATUS.fullmatch(name) and is_plain_time:
        # A bare "status" may be of anything, so its labels must speak of an event too.
        return name != "status" or any(map(_STATE.search, labels.keys))
    if is_baseline:
        return False
    has_clock = re.search(_CLOCK, time) is not None
    if re.search(f"^(?:{_CENSORED})|(?:{_CENSORED})$", name) and name != "license":
        return is_plain_time or (has_clock and not time.startswith("age"))
    # The same event in both names: stroke_days with stroke, or time_to_healing with healed.
    event = re.sub(f"^(?:{_CLOCK})(?:to|until)?|(?:{_CLOCK})$", "", time)
    subject = re.sub(f"(?:{_STATUS}|ind|flag|yn)$", "", name)
    is_inflected = len(subject) >= _STEM and re.sub("(ed|d|ing|e)$", "", subject) in event
    if has_clock and subject and (subject == event or (is_plain_time and is_inflected)):
        # Years of smoking are 0 for those who do not smoke, which no follow-up is.
        return bool((pd.Series(times).groupby(labels.codes).median().loc[0:] > 0).all())
    if time == "t" and name in ("e", "d"):
        return True
    # Whatever its name: it marks exactly those who were followed to the study's end.
    to_the_end = times[~np.isnan(times)] == np.nanmax(times)
    marked = codes == np.median(codes[to_the_end])
    return bool(is_plain_time and marked.sum() >= 10 and to_the_end[marked].all())


def _letters(name: object) -> str:
    return re.sub("[^a-z]", "", str(name).lower())[:_LONGEST_NAME]
