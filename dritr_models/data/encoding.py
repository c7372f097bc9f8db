"""Learning, once from all rows, how a table becomes a standardised matrix."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, weighted_quantile
from dritr_models.core.checks import listing
from dritr_models.core.design import Design, redundant_columns
from dritr_models.core.errors import InputError
from dritr_models.core.names import check_unique_names, find_name
from dritr_models.data.cells import (
    check_finite,
    infer_kind,
    read_dates,
    read_labels,
    read_numbers,
)
from dritr_models.data.features import (
    Covariate,
    Factor,
    Feature,
    compute_features,
    note_filled,
    read_covariates,
)
from dritr_models.data.levels import is_flag, note_levels, read_levels, settle_levels
from dritr_models.data.missing_codes import refuse_codes
from dritr_models.data.ranges import coarse_range
from dritr_models.data.step_terms import COMPARISON, compared, cuts

MAX_FEATURES = 1_000
MAX_LEVELS = 200
_SHAPE = re.compile(r"(spline|cut)\s*\((.+?)(?:,\s*(\d+))?\s*\)", re.IGNORECASE)
_ID_NAME = re.compile(r"(^|[\W_])(p?id|pidnum|usubjid|subjid|mrn)($|[\W_])", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Encoding:
    """The user's columns, the features made of them, and each feature's centre and spread."""

    columns: tuple[str, ...]
    covariates: tuple[Covariate, ...]
    features: tuple[Feature, ...]
    """Plain features first, then those of the requested terms."""
    center: Array
    spread: Array
    filled: dict[str, int]
    """By column, how many missing cells of the fitting rows were filled."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def plain_count(self) -> int:
        return sum(feature.is_plain for feature in self.features)

    def transform(self, frame: pd.DataFrame) -> tuple[Array, list[str]]:
        """New rows as a column of ones and the standardised features, with any notes."""
        values, notes = read_covariates(frame, self.covariates)
        matrix = np.ones((len(frame), len(self.features) + 1), order="F")
        for j, column in enumerate(compute_features(self.features, self.covariates, values)):
            matrix[:, j + 1] = (column - self.center[j]) / self.spread[j]
        return matrix, notes

    def columns_of(self, names: Sequence[str]) -> Index:
        """The matrix columns, ones first, of the features with these names."""
        places = {name: j for j, name in enumerate(self.names, start=1)}
        return np.array([0, *map(places.__getitem__, names)])

    def select(self, columns: Sequence[str | int] | None, role: str, *, terms: bool) -> Index:
        """The matrix columns, ones first, for these covariates, with or without the terms."""
        if isinstance(columns, str):
            columns = [columns]
        wanted = set(self.columns if columns is None else (self._name(c, role) for c in columns))
        chosen = [
            j
            for j, feature in enumerate(self.features, start=1)
            if (feature.covariates[0] in wanted if feature.is_plain else terms)
        ]
        return np.array([0, *chosen])

    def _name(self, column: str | int, role: str) -> str:
        by_position = isinstance(column, int | np.integer) and str(column) not in self.columns
        if by_position and 0 <= int(column) < len(self.columns):
            return self.columns[int(column)]
        return find_name(str(column), self.columns, role)


def learn_encoding(
    frame: pd.DataFrame,
    weights: Array | None,
    terms: Sequence[str] = (),
    real: Collection[str] = (),
    is_linear: bool = True,
) -> tuple[Encoding, Array, list[str]]:
    """The encoding of `frame`, its matrix (ones first), and notes on what was filled or dropped.

    The user vouches that the columns in `real` hold no codes for a missing value. Only a linear
    rule must do without a column that is a combination of others: a tree can ask about it.
    """
    names = frame.columns.tolist()
    _check_width(len(names), math.inf)
    check_unique_names(names)
    learned = [_learn_covariate(column, weights, name in real) for name, column in frame.items()]
    covariates = {covariate.name: covariate for covariate, _, _ in learned}
    values = {covariate.name: column for covariate, column, _ in learned}
    features = [feature for c in covariates.values() for feature in _plain_features(c)]
    for term in [terms] if isinstance(terms, str) else terms:
        features += _term_features(term, covariates, values, weights)
    features = list(dict.fromkeys(features))  # cut(age) may hold a step that is also named
    _check_width(len(features), math.inf)
    check_unique_names([feature.name for feature in features])
    matrix = np.empty((len(frame), len(features) + 1), order="F")
    matrix[:, 0] = 1.0
    center, spread = np.empty((2, len(features)))
    for j, column in enumerate(compute_features(features, list(covariates.values()), values)):
        center[j], spread[j] = _standardise(column, weights, out=matrix[:, j + 1])
    constant = np.flatnonzero(spread == 0).tolist()
    redundant = []
    if is_linear:
        _check_width(len(features) - len(constant), len(frame))
        found = redundant_columns(Design.dense(matrix))
        redundant = [j - 1 for j in found if j - 1 not in constant]
    filled = {covariate.name: count for covariate, _, count in learned}
    notes = note_filled(filled)
    notes += [x for c, codes, _ in learned for x in note_levels(c, frame[c.name], codes)]
    single = [c.name for c in covariates.values() if len(c.levels) == 1]
    if dropped := single + [features[j].name for j in constant]:
        notes.append(f"Dropped as constant: {listing(dropped)}.")
    if redundant:
        repeated = listing(features[j].name for j in redundant)
        notes.append(f"Dropped as a copy or a combination of earlier columns: {repeated}.")
    if suspects := [name for name in names if _is_numeric_id(name, values[name])]:
        notes.append(
            f"{listing(suspects)} looks like an ID. If so, leave it out of the covariates."
        )
    kept = np.setdiff1d(np.arange(len(features)), constant + redundant)
    if not len(kept):
        raise InputError("No covariate varies among the patients, so no rule can tell them apart.")
    if len(kept) < len(features):
        matrix = np.asfortranarray(matrix[:, np.append(0, kept + 1)])
    chosen = tuple(features[j] for j in kept)
    if any(feature.name == "intercept" for feature in chosen):
        raise InputError(
            "A covariate cannot be named 'intercept', which is what edits and tables call the "
            "rule's constant. Rename the column."
        )
    used = {name for feature in chosen for name in feature.covariates}
    needed = tuple(covariate for name, covariate in covariates.items() if name in used)
    encoding = Encoding(tuple(names), needed, chosen, center[kept], spread[kept], filled)
    return encoding, matrix, notes


def _check_width(features: int, rows: float) -> None:
    if features > MAX_FEATURES:
        raise InputError(
            f"The covariates make {features:,} columns, over the limit of {MAX_FEATURES:,}. Choose "
            "fewer covariates, or merge rare categories."
        )
    if features + 1 >= rows:
        raise InputError(
            f"The covariates make {features} columns, but there are only {rows} usable rows. A "
            "rule needs more rows than columns: choose fewer covariates."
        )


def _learn_covariate(
    column: pd.Series, weights: Array | None, is_real: bool
) -> tuple[Covariate, Array | Index, int]:
    name, kind = str(column.name), infer_kind(column)
    if kind == "category":
        covariate = _learn_category(column, weights)
        return covariate, *covariate.read(column)
    remedy = (
        "Correct it or leave the cell empty. If these are categories, name the column in "
        "--categorical, or give it the pandas dtype 'category'."
    )
    values = read_dates(column) if kind == "date" else read_numbers(column, remedy)
    packed = np.ascontiguousarray(values)  # an array's column is slow to pass over many times
    if kind == "number" and not is_real:
        refuse_codes(column, packed)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = _mean(packed, weights)
    if abs(mean) < 1e100:
        span = coarse_range(float(packed.min()), float(packed.max()))
        return Covariate(name, kind, mean, range=span), values, 0
    check_finite(values, column)
    present = ~np.isnan(values)
    missing = int((~present).sum())
    if kind == "number" and is_flag(values, missing):
        return _learn_covariate(column.astype("category"), weights, is_real)
    span = coarse_range(float(np.fmin.reduce(packed)), float(np.fmax.reduce(packed)))
    mean = 0.0
    if present.any():
        mean = _mean(values[present], None if weights is None else weights[present])
    return Covariate(name, kind, mean, range=span), np.where(present, values, mean), missing


def _learn_category(column: pd.Series, weights: Array | None) -> Covariate:
    labels, name = read_levels(column), str(column.name)
    count, present = len(labels.keys), labels.codes >= 0
    if count > MAX_LEVELS or (count > 10 and 2 * count > present.sum()):
        raise InputError(
            f"Column {name!r} has {count:,} different values in {present.sum():,} rows, like an ID "
            "or free text. Leave it out of the covariates, or merge its values into a few groups."
        )
    if not count:
        return Covariate(name, "category", "missing", ("missing",))
    sizes = np.bincount(labels.codes[present], None if weights is None else weights[present])
    order = sorted(range(count), key=labels.keys.__getitem__)
    if isinstance(column.dtype, pd.CategoricalDtype):
        declared = read_labels(pd.Series(column.cat.categories), labels.keys).keys
        order.sort(key=lambda j: declared.index(labels.keys[j]))
    return settle_levels(name, labels, order, order[int(sizes[order].round(9).argmax())])


def _plain_features(covariate: Covariate) -> list[Feature]:
    name = covariate.name
    if covariate.kind != "category":
        return [Feature(name, (Factor(name),))]
    return [Feature(f"{name}[{level}]", (Factor(name, level),)) for level in covariate.levels[1:]]


def _term_features(
    term: str,
    covariates: Mapping[str, Covariate],
    values: Mapping[str, Array | Index],
    weights: Array | None,
) -> list[Feature]:
    """The features of "a*b", "a>=1", "cut(a)" or "spline(a, knots)", or a product of them."""
    parts, role = [], f"In the term {term!r}, covariate"
    for text in map(str.strip, str(term).split("*")):
        if text not in covariates and (shape := _SHAPE.fullmatch(text)):
            covariate = covariates[find_name(shape[2].strip(), list(covariates), role)]
            make, usual = (cuts, 3) if shape[1].lower() == "cut" else (_spline_features, 4)
            numbers = np.asarray(values[covariate.name], dtype=float)
            parts.append(make(covariate, numbers, weights, int(shape[3] or usual)))
        elif text not in covariates and COMPARISON.search(text):
            parts.append([compared(text, covariates, role)])
        else:
            parts.append(_plain_features(covariates[find_name(text, list(covariates), role)]))
    if (
        len(parts) == 1
        and all(feature.is_plain for feature in parts[0])
        and not _SHAPE.fullmatch(text)
    ):
        raise InputError(
            f"{term!r} is a plain covariate, which the rule has already. A term is 'a*b', "
            "'a>=1', 'cut(a)' or 'spline(a)'."
        )
    _check_width(math.prod(map(len, parts)), math.inf)
    return list(map(Feature.product, product(*parts)))


def _spline_features(
    covariate: Covariate, values: Array, weights: Array | None, count: int
) -> list[Feature]:
    if covariate.kind == "category" or not 3 <= count <= 20:
        raise InputError(f"A spline needs a numeric covariate and 3 to 20 knots: {covariate.name}.")
    levels = np.linspace(0.05, 0.95, count)
    knots = sorted({weighted_quantile(values, level, weights) for level in levels})
    if len(knots) < 3:
        raise InputError(f"{covariate.name!r} has too few different values for a spline.")
    shape = Factor(covariate.name)
    return [
        Feature(
            f"spline({covariate.name})[{j}]", (replace(shape, knots=(at, knots[-2], knots[-1])),)
        )
        for j, at in enumerate(knots[:-2], start=1)
    ]


def _mean(values: Array, weights: Array | None) -> float:
    return float(values.mean() if weights is None else values @ weights / weights.sum())


def _standardise(column: Array, weights: Array | None, out: Array) -> tuple[float, float]:
    center = _mean(column, weights)
    np.subtract(column, center, out=out)
    spread = math.sqrt(out @ out / len(out) if weights is None else _mean(out * out, weights))
    if spread <= 1e-14 * abs(center):
        out[:] = 0.0
        return center, 0.0
    out *= 1 / spread
    return center, spread


def _is_numeric_id(name: str, values: Array | Index) -> bool:
    head = values[:1000]
    return bool(_ID_NAME.search(name)) and len(np.unique(head)) == len(head)
