"""What the codes in a Stata, SAS or SPSS file stand for: labels and dates."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from dritr_models.files.numerals import CodedLabel

_DAY = 86_400
_SAS_DATE = (
    "DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|JULDAY|JULIAN|MONNAME|MONTH|"
    "MONYY|YYMON|QTRR?|YEAR|WEEKDAY|(WEEK|WORD)DAT[EX]|(YY)?WEEK[UVW]|(B|E|IS)8601DA|NLDATE[A-Z]*|"
    "[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|HDATE|HEBDATE|PDJUL[GI]"
)
_SAS_DATETIME = (
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|"
    "NLDATM[A-Z]*|[A-Z]{3}DFDT"
)
_SECONDS_IN_UNIT: dict[str, dict[str, float]] = {
    "stata": {"%-?t?d.*": _DAY, "%-?tc.*": 0.001},
    "sas": {rf"({_SAS_DATE})[\d.]*": _DAY, rf"({_SAS_DATETIME})[\d.]*": 1},
    "spss": {r"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS)[\d.]*": 1},
}
"""Each program's display formats for dates. The format alone tells a date from a number."""
_CLOCK = r"%-?tchh[:.a-z]*|(M?TIME|TIMEAMPM|HHMM|TOD|(B|E|IS)8601TM)[\d.]*"
_EPOCH = {"stata": "1960-01-01", "sas": "1960-01-01", "spss": "1582-10-14"}
_STATA_PERIODS_IN_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}


def with_dates(column: pd.Series, display_format: str | None, program: str) -> pd.Series:
    """The column as dates or times of day, if its display format says so."""
    if not (display_format and types.is_numeric_dtype(column)):
        return column
    epoch = np.datetime64(_EPOCH[program])
    if re.fullmatch(_CLOCK, display_format, re.IGNORECASE):
        clock = column.astype(float) * (1 if program == "stata" else 1000)
        if clock.dropna().between(0, 1000 * _DAY, inclusive="left").all():
            return pd.Series(epoch + _span(clock, "ms")).dt.time
    for pattern, seconds in _SECONDS_IN_UNIT[program].items():
        if re.fullmatch(pattern, display_format, re.IGNORECASE):
            return pd.Series(epoch + _span(1000 * seconds * column.astype(float), "ms"))
    if period := re.match("%-?t([wmqh])", display_format):
        in_year = _STATA_PERIODS_IN_YEAR[period[1]]
        years, part = divmod(column.astype(float), in_year)
        start = epoch.astype("datetime64[Y]") + _span(years, "Y")
        offset = _span(7 * part, "D") if period[1] == "w" else _span(12 * part / in_year, "M")
        return pd.Series((start + offset).astype("datetime64[ms]"))
    return column


def _span(count: pd.Series, unit: str) -> Any:
    return count.round().to_numpy().astype(f"timedelta64[{unit}]")


def with_labels(codes: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """A category if each code has a label of its own, and otherwise labels among plain values."""
    places, distinct = pd.factorize(codes, sort=True)
    values = [CodedLabel(labels[x], x) if x in labels else x for x in distinct.tolist()]
    names = {value for value in values if isinstance(value, CodedLabel)}
    if not names:
        return codes
    if len(names) == len(values):
        return pd.Series(pd.Categorical.from_codes(places, pd.Index(values, dtype=object)))
    if not types.is_numeric_dtype(codes):
        return codes.replace(labels)
    return pd.Series(np.array([*values, np.nan], dtype=object)[places], dtype=object)
