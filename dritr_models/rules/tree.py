"""The tree policy: a few questions, each about one covariate, that lead to an arm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.space import Arms
from dritr_models.data.encoding import Encoding
from dritr_models.data.features import Covariate
from dritr_models.files import rule_v2

LAST_DIGITS = 1e-14
"""Numbers this close, for their size, are one number: 0.07 * 100 is not above a threshold of 7."""


@dataclass(frozen=True)
class Leaf:
    arm: int
    share: float
    """Of the fitting rows, by weight."""


@dataclass(frozen=True)
class Split:
    """Whether a number is at most `threshold`, or whether a category is one of `levels`."""

    covariate: str
    yes: "Split | Leaf"
    no: "Split | Leaf"
    threshold: float | None = None
    is_date: bool = False
    levels: tuple[str, ...] = ()
    other_levels: tuple[str, ...] = ()
    """Those on the no side that can reach this question."""
    missing: bool | None = None
    """The answer for a missing cell, if any fitting row with one came this way."""

    def condition(self, answer: bool) -> str:
        return self._comparison(answer) + (" or missing" if answer == self.missing else "")

    def _comparison(self, answer: bool) -> str:
        if self.threshold is None:
            levels = self.levels if answer else self.other_levels
            names = levels[0] if len(levels) == 1 else f"{', '.join(levels[:-1])} or {levels[-1]}"
            return f"{self.covariate} is {names}"
        number = f"{self.threshold:.15g}"
        if self.is_date:
            moment = np.datetime64(round(self.threshold * 86_400), "s")
            number = np.datetime_as_string(moment, unit="auto")
        return f"{self.covariate} {'<=' if answer else '>'} {number}"

    def holds(self, values: Array | Index, covariate: Covariate, center: float = 0.0) -> Mask:
        if self.threshold is None:
            return np.isin(covariate.levels, self.levels)[np.asarray(values, dtype=np.intp)]
        said = values <= self.threshold + LAST_DIGITS * (abs(self.threshold) + abs(center))
        if self.missing is None:
            return said
        return np.where(is_fill(values, covariate), self.missing, said)


def is_fill(values: Array | Index, covariate: Covariate) -> Mask:
    fill = float(covariate.fill)
    return abs(values - fill) <= 8 * LAST_DIGITS * abs(fill)


Path = tuple[tuple[Split, bool], ...]


@dataclass(frozen=True)
class Tree:
    """A leaf's arm scores 1 more than the others."""

    root: Split | Leaf
    arm_count: int

    def nodes(self) -> Iterator[tuple[Split | Leaf, Path]]:
        """Each node, with the answers that lead to it, in the order that they are printed."""
        waiting: list[tuple[Split | Leaf, Path]] = [(self.root, ())]
        while waiting:
            node, path = waiting.pop()
            yield node, path
            if isinstance(node, Split):
                waiting += [(node.no, (*path, (node, False))), (node.yes, (*path, (node, True)))]

    @property
    def leaves(self) -> list[tuple[Leaf, str]]:
        """Each leaf, with its condition in words."""
        return [(node, _in_words(path)) for node, path in self.nodes() if isinstance(node, Leaf)]

    @property
    def covariates(self) -> set[str]:
        return {node.covariate for node, _ in self.nodes() if isinstance(node, Split)}

    @property
    def needs(self) -> set[str]:
        return self.covariates

    def scores(
        self, covariates: Sequence[Covariate], values: Mapping[str, Array | Index], count: int
    ) -> Array:
        named = {covariate.name: covariate for covariate in covariates}
        return self._scores(
            self._places(lambda x: x.holds(values[x.covariate], named[x.covariate]), count)
        )

    def encoded_scores(self, encoding: Encoding, features: Array) -> Array:
        return self._scores(self.encoded_leaves(encoding, features))

    def encoded_leaves(self, encoding: Encoding, features: Array) -> Index:
        """Each standardised row's place among `leaves`."""
        named = {covariate.name: covariate for covariate in encoding.covariates}

        def holds(split: Split) -> Mask:
            covariate = named[split.covariate]
            values, center = decode(covariate, encoding, features)
            return split.holds(values, covariate, center)

        return self._places(holds, len(features))

    def describe(self, arms: Arms) -> tuple[str, str]:
        if isinstance(self.root, Leaf):
            return f"Give everyone {arms[self.root.arm]}.", ""
        lines = [
            f"{'    ' * (len(path) - 1)}if {path[-1][0].condition(path[-1][1])}:"
            + (f" give {arms[node.arm]}" if isinstance(node, Leaf) else "")
            for node, path in self.nodes()
            if path
        ]
        return "Follow the lines that fit the patient.", "\n".join(lines)

    def to_record(self) -> rule_v2.Tree:
        return rule_v2.Tree.model_validate(asdict(self))

    @classmethod
    def from_record(cls, record: rule_v2.Tree) -> Self:
        def read(node: rule_v2.Split | rule_v2.Leaf) -> Split | Leaf:
            if isinstance(node, rule_v2.Leaf):
                return Leaf(node.arm, node.share)
            fields: dict[str, Any] = dict(node) | {"yes": read(node.yes), "no": read(node.no)}
            return Split(**fields)

        return cls(read(record.root), record.arm_count)

    def _places(self, holds: Callable[[Split], Mask], count: int) -> Index:
        places, leaf, waiting = np.empty(count, np.intp), 0, [np.ones(count, dtype=bool)]
        for node, _ in self.nodes():
            reached = waiting.pop()
            if isinstance(node, Leaf):
                places[reached], leaf = leaf, leaf + 1
            else:
                yes = holds(node)
                waiting += [reached & ~yes, reached & yes]
        return places

    def _scores(self, places: Index) -> Array:
        table = np.eye(self.arm_count)[[leaf.arm for leaf, _ in self.leaves]]
        return (table - table[:, :1])[places]


def decode(
    covariate: Covariate, encoding: Encoding, features: Array
) -> tuple[Array | Index, float]:
    """A covariate's numbers or codes in standardised rows, and the centre that they were about.

    A level that has no feature of its own gets the code 0.
    """
    codes = np.zeros(len(features), dtype=np.intp)
    for j, feature in enumerate(encoding.features):
        if feature.is_plain and feature.covariates == (covariate.name,):
            values = features[:, j + 1] * encoding.spread[j] + encoding.center[j]
            if (level := feature.factors[0].level) is None:
                return values, float(encoding.center[j])
            codes[values > 0.5] = covariate.levels.index(level)
    return codes, 0.0


def _in_words(path: Path) -> str:
    """A later question that narrows an earlier one stands in for it."""
    latest = {(x.covariate, x.threshold is None or yes): x.condition(yes) for x, yes in path}
    words = list(latest.values())
    if len(words) > 1:
        words = [f"({x})" if x.endswith(" or missing") else x for x in words]
    return " and ".join(words) or "everyone"
