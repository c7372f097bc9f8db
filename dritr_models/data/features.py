"""The features of a rule, as plain records that say how to compute them from a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.data.cells import (
    Kind,
    check_finite,
    label_key,
    match_labels,
    read_dates,
    read_labels,
    read_numbers,
    row_name,
)
from dritr_models.data.ranges import Range
from dritr_models.data.tables import get_column
from dritr_models.files.rule_cards import Comparison

MISSING_LEVEL = "missing"
_COMPARE = {
    ">=": np.greater_equal, ">": np.greater, "<=": np.less_equal, "<": np.less,
    "=": np.equal, "!=": np.not_equal,
}  # fmt: skip


@dataclass(frozen=True)
class Covariate:
    """One of the user's columns."""

    name: str
    kind: Kind
    fill: float | str
    """What stands in for a missing cell: the fitting rows' mean, or one of the `levels`."""
    levels: tuple[str, ...] = ()
    """A category's values. The first is the reference, and has no feature."""
    range: Range | None = None
    """Round numbers between which the fitting rows lay."""

    def read(self, column: pd.Series) -> tuple[Array | Index, int]:
        """The column's numbers, or its codes into `levels`, and how many cells were filled."""
        if self.kind == "category":
            return self._read_codes(column)
        values = read_dates(column) if self.kind == "date" else read_numbers(column)
        if abs(values @ values) < np.inf:
            return values, 0
        check_finite(values, column)
        missing = np.isnan(values)
        return np.where(missing, self.fill, values), int(missing.sum())

    def _read_codes(self, column: pd.Series) -> tuple[Index, int]:
        known = list(map(label_key, self.levels))
        labels = read_labels(column, known)
        places = match_labels(labels.keys, known)
        for code, place in enumerate(places):
            if place < 0:
                raise InputError(
                    f"Column {self.name!r} has {labels.values[code]!r} in "
                    f"{row_name(column, int(np.argmax(labels.codes == code)))}, which the fitting "
                    f"rows did not have ({listing(self.levels)}). Recode it or leave it empty."
                )
        recode = np.array([*places, known.index(label_key(self.fill))])
        filled = 0 if label_key(self.fill) == MISSING_LEVEL else int((labels.codes < 0).sum())
        return recode[labels.codes], filled


@dataclass(frozen=True)
class Factor:
    """A covariate, or its indicator of `level` or of a `step`, or its cubic spline on `knots`."""

    covariate: str
    level: str | None = None
    knots: tuple[float, float, float] | None = None
    step: tuple[Comparison, float] | None = None

    @property
    def is_curved(self) -> bool:
        return bool(self.knots or self.step)


@dataclass(frozen=True)
class Feature:
    """A product of factors: most often just one."""

    name: str
    factors: tuple[Factor, ...]

    @classmethod
    def product(cls, parts: Iterable["Feature"]) -> "Feature":
        names, factors = zip(*((part.name, part.factors) for part in parts), strict=True)
        return cls("*".join(names), sum(factors, ()))

    @property
    def is_yes_no(self) -> bool:
        return all(factor.step or factor.level is not None for factor in self.factors)

    @property
    def words(self) -> str:
        """The condition that makes it 1 or, if it is a quantity, how to work it out."""
        if any(factor.knots for factor in self.factors):
            return self.name
        parts = self.name.split("*")  # a step's name holds its threshold as the user reads it
        if len(parts) != len(self.factors):
            return self.name
        words = [_in_words(factor, part) for factor, part in zip(self.factors, parts, strict=True)]
        if self.is_yes_no:
            return " and ".join(words)
        return " × ".join(
            text if text == factor.covariate else f"(1 if {text}, else 0)"
            for factor, text in zip(self.factors, words, strict=True)
        )

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor.covariate for factor in self.factors))

    @property
    def is_plain(self) -> bool:
        """Whether it comes from a covariate alone, and not from a requested term."""
        return len(self.factors) == 1 and not self.factors[0].is_curved


def _in_words(factor: Factor, name: str) -> str:
    if factor.step:
        sign = factor.step[0]
        return f"{factor.covariate} {sign} {name.rpartition(sign)[2]}"
    return factor.covariate if factor.level is None else f"{factor.covariate} is {factor.level}"


def read_covariates(
    frame: pd.DataFrame, covariates: Sequence[Covariate]
) -> tuple[dict[str, Array | Index], list[str]]:
    """Each covariate's values in `frame`, and a note on any cells that had to be filled."""
    read = {c.name: c.read(get_column(frame, c.name, "Covariate")) for c in covariates}
    notes = note_filled({name: count for name, (_, count) in read.items()})
    return {name: values for name, (values, _) in read.items()}, notes


def note_filled(counts: Mapping[str, int]) -> list[str]:
    filled = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
    policy = "Missing covariates were filled with the fitting rows' mean or commonest category"
    return [f"{policy}: {filled}."] if filled else []


def compute_features(
    features: Sequence[Feature],
    covariates: Sequence[Covariate],
    values: Mapping[str, Array | Index],
) -> Iterator[Array]:
    """Each feature's column, in original units, one at a time."""
    levels = {c.name: {level: j for j, level in enumerate(c.levels)} for c in covariates}

    def compute(factor: Factor) -> Array:
        column = values[factor.covariate]
        if factor.level is not None:
            return (column == levels[factor.covariate][factor.level]).astype(float)
        numbers = np.asarray(column, dtype=float)
        if factor.step:
            return _COMPARE[factor.step[0]](numbers, factor.step[1]).astype(float)
        return _natural_spline(numbers, *factor.knots) if factor.knots else numbers

    for feature in features:
        yield reduce(np.multiply, map(compute, feature.factors))


def _natural_spline(x: Array, start: float, penultimate: float, last: float) -> Array:
    """Zero up to `start`, cubic up to `last`, and straight beyond; in the units of x."""
    first, second, third = (np.maximum(x - knot, 0) ** 3 for knot in (start, penultimate, last))
    bent = first - (second * (last - start) - third * (penultimate - start)) / (last - penultimate)
    return bent / (last - start) ** 2
