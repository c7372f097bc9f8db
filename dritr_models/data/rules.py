"""A fitted rule: it scores new patients, prints for a clinician, and saves as small JSON."""

import math
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pydantic
from numpy.typing import NDArray

from dritr_models.core.arrays import Array
from dritr_models.core.quiet import warn
from dritr_models.core.solution import Solution
from dritr_models.data.arms import Arms, check_arms
from dritr_models.data.documents import FilePath, read_document, write_text
from dritr_models.data.encoding import MAX_FEATURES
from dritr_models.data.features import Covariate, Feature, compute_features, read_covariates
from dritr_models.data.missing_codes import MissingCodes, codes_of, empty_codes
from dritr_models.data.ranges import note_outside
from dritr_models.data.tables import as_frame, get_column

RULE_VERSION = 1
MAX_RULE_MEGABYTES = 10
Setting = bool | int | float | str | None


@dataclass(frozen=True, repr=False)
class Rule:
    """Recommend the second of `arms` where ``intercept + coef @ features`` is positive."""

    method: str
    aim: str
    """What the rule was fitted to improve, in words."""
    arms: Arms
    higher_is_better: bool
    intercept: float
    coefficients: tuple[float, ...]
    features: tuple[Feature, ...]
    covariates: tuple[Covariate, ...]
    columns: tuple[str, ...]
    """Every column of the fitting table, in order, to read arrays by position."""
    sources: dict[str, str | float] = field(default_factory=dict)
    """The names of the outcome ("y"), "treatment", "propensity", "sample_weight", "clusters";
    the outcome's "event" label; and digests of the fitting rows, "sample" and "target_sample"."""
    settings: dict[str, Setting] = field(default_factory=dict)
    """The method's parameters as they were used, after any tuning."""
    edits: tuple[str, ...] = ()
    solution: Solution | None = None
    missing_codes: MissingCodes = field(default_factory=dict)
    """The values that stand for a missing cell, by column. Those of "*" hold in every column."""

    @property
    def direction(self) -> str:
        """Which outcomes are better, as a sentence that names any event."""
        outcome = self.sources.get("y", "outcome")
        if "event" not in self.sources:
            return f"{'Higher' if self.higher_is_better else 'Lower'} {outcome} is better."
        better = "More" if self.higher_is_better else "Fewer"
        return f"The event is {outcome} = {self.sources['event']}. {better} events are better."

    @property
    def coef(self) -> pd.Series:
        """The coefficients in original units, by name."""
        return pd.Series(self.coefficients, [f.name for f in self.features], float, name="coef")

    def decision_function(self, X: Any) -> Array:
        """Each patient's score. Columns are matched by name, and others are ignored."""
        frame = as_frame(X, self.columns)
        used = [(f, c) for f, c in zip(self.features, self.coefficients, strict=True) if c]
        needed = {name for feature, _ in used for name in feature.covariates}
        covariates = [c for c in self.covariates if c.name in needed]
        cells = {c.name: get_column(frame, c.name, "Covariate") for c in covariates}
        cells = {
            name: empty_codes(x, codes_of(self.missing_codes, name)) for name, x in cells.items()
        }
        values, notes = read_covariates(pd.DataFrame(cells, copy=False), covariates)
        for c in covariates:
            if c.range is not None:
                notes += note_outside(cells[c.name], values[c.name], c.range, c.kind == "date")
        for note in notes:
            warn(note, stacklevel=2)
        score = np.full(len(frame), self.intercept)
        columns = compute_features([feature for feature, _ in used], self.covariates, values)
        for (_, coefficient), column in zip(used, columns, strict=True):
            score += coefficient * column
        return score

    def predict(self, X: Any) -> NDArray[Any]:
        """Each patient's recommended arm, in the user's own labels."""
        return self.recommend(self.decision_function(X))

    def recommend(self, score: Array) -> NDArray[Any]:
        """The arm for each score."""
        plain = type(self.arms[0]) is type(self.arms[1]) is not str
        return np.array(self.arms, dtype=None if plain else object)[(score > 0).astype(np.intp)]

    def with_coefficients(self, original: Array, solution: Solution | None) -> "Rule":
        """This rule with another intercept (first) and coefficients."""
        intercept, *coefficients = (original + 0.0).tolist()
        return replace(
            self, intercept=intercept, coefficients=tuple(coefficients), solution=solution
        )

    def save(self, path: FilePath) -> None:
        """Write the rule as JSON. The file holds no patient rows, and no solver log."""
        timeless = self.solution and replace(self.solution, log="", seconds=0.0, solver_seconds=0.0)
        rule = replace(self, solution=timeless)  # so that one fit always gives the same bytes
        document = _RuleFile(format="dritr-rule", version=RULE_VERSION, rule=rule)
        write_text(path, document.model_dump_json(indent=1) + "\n")

    def __repr__(self) -> str:
        """The rule as a sum that can be worked out by hand."""
        if not any(self.coefficients):
            return f"Give everyone {self.arms[int(self.intercept > 0)]}."
        pairs = zip(self.coefficients, self.features, strict=True)
        terms = [(self.intercept, ""), *((c, f"× {_in_words(f)}") for c, f in pairs if c)]
        numbers = [f"{value:+.4g}" for value, _ in terms]
        width = max(map(len, numbers))
        lines = [
            f"{n:>{width}} {words}".rstrip() for n, (_, words) in zip(numbers, terms, strict=True)
        ]
        heading = f"Recommend {self.arms[1]} if the score is above 0, otherwise {self.arms[0]}."
        if "event" in self.sources:
            heading += f"\n{self.direction}"
        return f"{heading}\n\n  score = " + "\n          ".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _in_words(feature: Feature) -> str:
    if any(factor.knots for factor in feature.factors):
        return feature.name
    return " × ".join(
        f.covariate if f.level is None else f"(1 if {f.covariate} is {f.level}, else 0)"
        for f in feature.factors
    )


def check_rule(rule: Rule) -> Rule:
    """Refuse a rule, read from a file, whose parts do not fit together."""
    check_arms(rule.arms)
    if not len(rule.coefficients) == len(rule.features) <= MAX_FEATURES:
        raise ValueError(f"each feature needs one coefficient, with at most {MAX_FEATURES}")
    covariates = {covariate.name: covariate for covariate in rule.covariates}
    numbers = [rule.intercept, *rule.coefficients]
    for covariate in rule.covariates:
        is_category = covariate.kind == "category"
        if (
            (covariate.fill not in covariate.levels)
            if is_category
            else isinstance(covariate.fill, str)
        ):
            raise ValueError(f"the fill of {covariate.name!r} is not one of its values")
        numbers += [] if is_category else [float(covariate.fill), *(covariate.range or ())]
    for feature in rule.features:
        if not feature.factors:
            raise ValueError(f"{feature.name!r} has no factors")
        for factor in feature.factors:
            found, knots = covariates.get(factor.covariate), factor.knots or (0, 1, 2)
            if found is None or factor.level not in (found.levels or (None,)):
                raise ValueError(f"{feature.name!r} uses an unknown covariate or level")
            if not -math.inf < knots[0] < knots[1] < knots[2] < math.inf:
                raise ValueError(f"the knots of {feature.name!r} do not rise")
    if not all(map(math.isfinite, numbers)):
        raise ValueError("every coefficient, fill and range must be finite")
    return rule


class _RuleFile(pydantic.BaseModel, extra="forbid", strict=True, defer_build=True):
    format: Literal["dritr-rule"]
    version: int = pydantic.Field(ge=1)
    rule: Rule

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        check_rule(self.rule)
        return self


def load_rule(path: FilePath) -> Rule:
    """Read a rule that ``Rule.save`` or ``dritr fit`` wrote."""
    return read_document(
        path, _RuleFile, kind="rule", version=RULE_VERSION, max_megabytes=MAX_RULE_MEGABYTES
    ).rule
