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
    "os|pfs|dfs|rfs|efs|dss|dfi|pfi|dmfs|tt[pferd]|surv(?:ival|ived)?|follow(?:up|ed)?|fup?|lenfol"
)
_CLOCK = "times?|days?|weeks?|wks|months?|mos|years?|yrs|duration|dur|stop|exit|aval"
_EVENT = (
    "deaths?|dead|died|dth|deceased|alive|mort(?:ality)?|relapsed?|recur(?:red|rence)?"
    "|progress(?:ed|ion)|fail(?:ed|ure)?|events?|evt|observed"
)
_CENSORED = "cens(?:or(?:ed|ing)?)?|cnsr"
_STATUS = f"{_EVENT}|{_CENSORED}|status|stat|delta"
_FILLER = (
    "overall|free|disease|study|obs(?:ervation)?|last|total|length|life|vital|contact|is|in|of|on"
    "|to|at|any|risk|person|hours|ind(?:icator)?|flag|fl|yn|yes|no|occurred|has|had|all|cause"
)
_ANY = f"(?:{_ENDPOINT}|{_CLOCK}|{_STATUS}|{_FILLER})"
# A plain name has no other word, and is known by its letters alone. It may have one more letter,
# as dtime and fstat do.
_PLAIN_TIME = re.compile(
    f"t|{_ANY}*(?:{_ENDPOINT}){_ANY}*t?|.?{_ANY}*(?:{_CLOCK}){_ANY}*|(?:{_CLOCK})(?:to|until).+"
)
_PLAIN_STATUS = re.compile(f".?{_ANY}*(?:{_STATUS}){_ANY}*|{_ENDPOINT}")
_ANY_STATUS = ("status", "outcome", "state", "endpoint", "result")
_ANY_OUTCOME = ("y", "outcome", "response", "target", "value", "endpoint")
_NO_FOLLOW_UP = (
    "age|since|per|reaction|educ.*|school.*|exper.*|smok.*|sleep|work.*|adverse|ae|serious|prior"
    "|prev.*|hist.*|hx|baseline|family|heart|renal|kidney|liver|birth|entry|start"
)
"""Words that make a time, or an event, part of a patient's past or of something else."""
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STATE = re.compile(f"{_STATUS}|living|lost|ongoing|discharg|heal|remission|^(\\d|[dyn]$|yes|no)")
_LONGEST_NAME = 40
_STEM = 4
"""Letters that two names must share to speak of one event, as "healing" and "healed" do."""
_MOST_STATES = 4
_ROWS = 2_000
_FEWEST_AT_END = 10
_MONTHS = 12
_CALENDAR = (1900, 2100)


def refuse_follow_up(table: pd.DataFrame, outcome: pd.Series, baseline: Collection[str]) -> None:
    """`baseline` names the columns that the user says were known at the start."""
    name = _letters(outcome.name)
    if name == "year" or (name == "t" and len(str(outcome.name)) > 1):  # T4 is a hormone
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
        if other != outcome.name and _is_status(column, outcome.name, times, other in baseline)
    ]
    if found:
        raise InputError(
            f"The outcome {outcome.name!r} looks like a follow-up time, with {listing(found, 4)} "
            "to say whether the event was seen. A censored time read as a complete one can reverse "
            f"the advice. Name the status and a horizon: --status {found[0]!r} --horizon TIME, or "
            "status= and horizon= in Python. If no time is censored, say so with --status ''."
        )


def _is_status(column: pd.Series, outcome: object, times: Array, is_baseline: bool) -> bool:
    """The plainer one name is, the less the other must say. Data that show censoring need one."""
    labels = read_labels(column)
    codes = labels.codes[~np.isnan(times)]
    if len(labels.keys) > _MOST_STATES or len(np.unique(codes)) < 2:
        return False
    name, time = _letters(column.name), _letters(outcome)
    is_plain_time = _PLAIN_TIME.fullmatch(time) is not None
    is_time = is_plain_time or _says(outcome, f"{_ENDPOINT}|{_CLOCK}|hours|hrs|minutes")
    if name in _ANY_STATUS:  # it may be of anything, so its labels must speak of an event too
        return is_plain_time and any(map(_STATE.search, labels.keys))
    is_plain_status = _PLAIN_STATUS.fullmatch(name) is not None
    if is_plain_status and is_plain_time:
        return True
    if is_baseline and not is_plain_status:
        return False
    has_clock = re.search(_CLOCK, time) is not None
    is_censoring = re.search(f"^(?:{_CENSORED})(?![eu])|(?:{_CENSORED})$", name) is not None
    if is_censoring and (time in _ANY_OUTCOME or (has_clock and not time.startswith("age"))):
        return True
    is_event = is_plain_status or is_censoring or _says(column.name, f"{_EVENT}|{_CENSORED}")
    if is_event and is_time:
        return True
    # The same event in both names: stroke_days with stroke, or time_to_healing with healed.
    event = re.sub(f"^(?:{_CLOCK})(?:to|until)?|(?:{_CLOCK})$", "", time)
    subject = re.sub(f"(?:{_STATUS}|ind|flag|yn)$", "", name)
    is_inflected = len(subject) >= _STEM and re.sub("(ed|d|ing|e)$", "", subject) in event
    if has_clock and subject and (subject == event or (is_plain_time and is_inflected)):
        # Years of smoking are 0 for those who do not smoke, which no follow-up is.
        return bool((pd.Series(times).groupby(labels.codes).median().loc[0:] > 0).all())
    if time == "t" and name in ("e", "d"):
        return True
    # Those who were followed to the study's end share the longest time, and one state.
    to_the_end = times[~np.isnan(times)] == np.nanmax(times)
    marked = codes == np.median(codes[to_the_end])
    if marked.sum() < _FEWEST_AT_END:
        return False
    share = to_the_end[marked].mean()
    if share == 1 and (is_plain_time or (is_time and len(np.unique(times)) > _MONTHS)):
        return True
    return bool(is_event and share > 0.5 and marked[to_the_end].all())


def _says(name: object, pattern: str) -> bool:
    """Whether a word of the name matches, and no other word takes that back."""
    words = [word.lower() for word in _WORD.findall(str(name))]
    return any(re.fullmatch(pattern, word) for word in words) and not any(
        re.fullmatch(_NO_FOLLOW_UP, word) for word in words
    )


def _letters(name: object) -> str:
    return re.sub("[^a-z]", "", str(name).lower())[:_LONGEST_NAME]
