"""Terms that ask a yes-or-no question of a covariate: "age>=65", and "cut(age)"."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, weighted_quantile
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.core.names import find_name, loosely
from dritr_models.core.round_numbers import roundings, written
from dritr_models.data.cells import label_key, match_labels, read_dates
from dritr_models.data.features import Covariate, Factor, Feature
from dritr_models.files.rule_cards import Comparison

MAX_CUTS = 20
_SPELLINGS: dict[str, Comparison] = {
    ">=": ">=", "=>": ">=", "≥": ">=", "<=": "<=", "=<": "<=", "≤": "<=",
    "==": "=", "!=": "!=", "<>": "!=", "≠": "!=", ">": ">", "<": "<", "=": "=",
}  # fmt: skip
_MIRRORED: dict[Comparison, Comparison] = {">=": "<=", "<=": ">=", ">": "<", "<": ">"}
COMPARISON = re.compile(f"({'|'.join(_SPELLINGS)})")
_BRACKETED = re.compile(r"I?\((.+)\)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LEEWAY = 0.3
"""How far a cut may move toward the next, in shares of the patients between, to be round."""


def compared(text: str, covariates: Mapping[str, Covariate], role: str) -> Feature:
    """The feature of "age>=65", "65<=age", "40<=age<65" or "sex=F"."""
    bracketed = _BRACKETED.fullmatch(text)
    parts = [x.strip() for x in COMPARISON.split(bracketed[1] if bracketed else text)]
    names = {loosely(name).casefold() for name in covariates}
    starts_with_value = len(parts) == 5 or (
        loosely(parts[0]).casefold() not in names and loosely(parts[2]).casefold() in names
    )
    if len(parts) > 5 or not all(parts):
        raise InputError(f"Cannot read the term {text!r}. Write 'age>=65' or '40<=age<65'.")
    questions = []
    if starts_with_value:
        value, sign, *parts = parts
        questions.append((_MIRRORED.get(_SPELLINGS[sign], _SPELLINGS[sign]), value))
    if len(parts) == 3:
        questions.append((_SPELLINGS[parts[1]], parts[2]))
    covariate = covariates[find_name(parts[0], list(covariates), role)]
    return Feature.product([_question(covariate, *question) for question in questions])


def cuts(covariate: Covariate, values: Array, weights: Array | None, count: int) -> list[Feature]:
    """Steps up at round numbers, which divide the patients into about equal groups."""
    if covariate.kind == "category" or not 1 <= count <= MAX_CUTS:
        raise InputError(
            f"cut({covariate.name}) needs a numeric covariate and 1 to {MAX_CUTS} thresholds."
        )
    above_least = values[values > values.min()]
    if not len(above_least):
        return []
    thresholds, least = set(), float(above_least.min())
    for place in range(1, count + 1):
        low, middle, high = (
            max(weighted_quantile(values, (place + shift) / (count + 1), weights), least)
            for shift in (-_LEEWAY, 0, _LEEWAY)
        )
        near = (x for x in roundings(middle, float(np.ptp(values))) if low <= x <= high)
        threshold = next(near, middle)
        thresholds.add(float(np.ceil(threshold)) if covariate.kind == "date" else threshold)
    return [_step(covariate, ">=", threshold) for threshold in sorted(thresholds)]


def _question(covariate: Covariate, sign: Comparison, value: str) -> Feature:
    name, value = covariate.name, value.strip("'\"")
    if covariate.kind == "category":
        (place,) = match_labels([label_key(value)], list(map(label_key, covariate.levels)))
        if sign != "=" or place < 0:
            raise InputError(
                f"{name!r} is a category, so a term can only ask '{name}=LEVEL', for one of "
                f"{listing(covariate.levels)}. To compare sizes, code it as numbers."
            )
        level = covariate.levels[place]
        return Feature(f"{name}={level}", (Factor(name, level),))
    if covariate.kind == "date" and _ISO_DATE.fullmatch(value):
        return _step(covariate, sign, float(read_dates(pd.Series([value], name=name))[0]))
    number = value.replace("−", "-").replace(" ", "")
    if covariate.kind == "number" and _NUMBER.fullmatch(number):
        return _step(covariate, sign, float(number))
    wanted = "a date such as 2020-12-31" if covariate.kind == "date" else "a number such as 1200.5"
    raise InputError(f"A term compares {name!r} with {value!r}. Give {wanted}, with no unit.")


def _step(covariate: Covariate, sign: Comparison, threshold: float) -> Feature:
    is_date = covariate.kind == "date"
    shown = str(np.datetime64(int(threshold), "D")) if is_date else written(threshold)
    threshold = threshold if is_date else float(shown)
    return Feature(
        f"{covariate.name}{sign}{shown}", (Factor(covariate.name, step=(sign, threshold)),)
    )
