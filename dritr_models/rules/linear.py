"""The linear policy: each arm's score is a sum that can be worked out by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.core.space import Arms
from dritr_models.data.encoding import Encoding
from dritr_models.data.features import Covariate, Factor, Feature, compute_features
from dritr_models.files import rule_v2
from dritr_models.rules.points import Points, describe_card


@dataclass(frozen=True)
class Linear:
    """The first arm scores 0, and each other one ``intercept + coefficients @ features``."""

    features: tuple[Feature, ...]
    rows: tuple[tuple[float, ...], ...]
    """For each arm, its intercept and then its coefficients, in original units."""
    points: Points | None = None
    """How to read the coefficients as a scorecard, if they are one."""

    @classmethod
    def of(cls, features: Sequence[Feature], table: Array, points: Points | None = None) -> Self:
        return cls(tuple(features), tuple(map(tuple, (table + 0.0).tolist())), points)

    @property
    def table(self) -> Array:
        return np.array(self.rows)

    @property
    def covariates(self) -> set[str]:
        return {name for feature in self.features for name in feature.covariates}

    @property
    def needs(self) -> set[str]:
        return {name for j in self._used for name in self.features[j].covariates}

    def scores(
        self, covariates: Sequence[Covariate], values: Mapping[str, Array | Index], count: int
    ) -> Array:
        table = self.table
        scores = np.repeat(table[:, :1], count, axis=1)
        columns = compute_features([self.features[j] for j in self._used], covariates, values)
        for j, column in zip(self._used, columns, strict=True):
            scores[1:] += table[1:, j + 1, None] * column
        return self._as_printed(scores.T)

    def encoded_scores(self, encoding: Encoding, features: Array) -> Array:
        table = np.zeros((len(self.rows), features.shape[1]))
        table[:, encoding.columns_of([feature.name for feature in self.features])] = self.table
        table[:, 0] += table[:, 1:] @ encoding.center
        table[:, 1:] *= encoding.spread
        return self._as_printed((table @ features.T).T)

    def card(self, arms: Arms) -> pd.DataFrame | None:
        """A scorecard's table of points, with its cut-off last; None for any other rule."""
        return self.points.table(self.features, self.table, arms) if self.points else None

    def describe(self, arms: Arms) -> tuple[str, str]:
        if not self._used:
            return f"Give everyone {arms[self.table[:, 0].argmax()]}.", ""
        if (card := self.card(arms)) is not None:
            return describe_card(card, arms)
        if len(arms) == 2:
            heading = f"Recommend {arms[1]} if the score is above 0, otherwise {arms[0]}."
            return heading, self._sum("score", self.rows[1])
        heading = f"Recommend the arm with the highest score. The score of {arms[0]} is 0."
        sums = (self._sum(f"score of {arms[a]}", self.rows[a]) for a in range(1, len(arms)))
        return heading, "\n\n".join(sums)

    def to_record(self) -> rule_v2.Linear:
        return rule_v2.Linear.model_validate(
            {
                "features": tuple(map(asdict, self.features)),
                "intercepts": tuple(row[0] for row in self.rows),
                "coefficients": tuple(row[1:] for row in self.rows),
                "points": asdict(self.points) if self.points else None,
            }
        )

    @classmethod
    def from_record(cls, record: rule_v2.Linear) -> Self:
        features = [
            Feature(one.name, tuple(Factor(**dict(x)) for x in one.factors))
            for one in record.features
        ]
        points = Points(**dict(record.points)) if record.points else None
        return cls.of(features, np.column_stack([record.intercepts, record.coefficients]), points)

    def _as_printed(self, scores: Array) -> Array:
        return self.points.on_paper(scores) if self.points else scores

    @property
    def _used(self) -> list[int]:
        return np.flatnonzero(self.table[:, 1:].any(axis=0)).tolist()

    def _sum(self, name: str, row: tuple[float, ...]) -> str:
        terms = [(row[0], "")]
        terms += [
            (c, f"× {_in_words(f)}") for c, f in zip(row[1:], self.features, strict=True) if c
        ]
        width = max(len(f"{value:+.4g}") for value, _ in terms)
        lines = [f"{value:>+{width}.4g} {words}".rstrip() for value, words in terms]
        return f"{name} = " + f"\n{' ' * (len(name) + 3)}".join(lines)


def _in_words(feature: Feature) -> str:
    return f"(1 if {feature.words}, else 0)" if feature.is_yes_no else feature.words
