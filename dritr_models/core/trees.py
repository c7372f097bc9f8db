"""Trees over coded covariates, and the problem of finding the best one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dritr_models.core.ambiguity import NO_SHIFT, Ambiguity, WorstCase
from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.populations import AmbiguitySet
from dritr_models.core.problems import centred_losses
from dritr_models.core.space import Arms

SHARE_ROUNDING = 1e-10
"""How far floating point can carry a sum of shares past its limit."""


@dataclass(frozen=True, eq=False)
class Axis:
    """A covariate, as each row's place among its distinct values."""

    name: str
    codes: Index
    values: Array
    """A number's distinct values in rising order, in the user's units. A category's places."""
    levels: tuple[tuple[str, ...], ...] = ()
    """For a category, the labels that each code stands for."""


@dataclass(frozen=True)
class Question:
    """Whether a row's code on an axis is at most `codes` or, for a category, is one of them."""

    axis: int
    codes: int | frozenset[int]
    threshold: float | None = field(default=None, compare=False)
    """The number to print, if the user named one."""

    def holds(self, codes: Index) -> Mask:
        if isinstance(self.codes, frozenset):
            return np.isin(codes, list(self.codes))
        return codes <= self.codes


@dataclass(frozen=True)
class Branch:
    question: Question
    yes: "Node"
    no: "Node"


Node = Branch | int
"""A leaf is the place of its arm."""


@dataclass(frozen=True, eq=False)
class Limit:
    """The `shares` of the rows that get one of `arms` add up to at most `most`."""

    name: str
    shares: Array
    arms: Mask
    most: float


@dataclass(frozen=True, eq=False)
class TreeProblem:
    """Minimise the worst case of the chosen arm's loss, over the trees of one depth and leaf size.

    Rows of weight 0 are patients whom only the limits count. They follow all the others.
    """

    axes: tuple[Axis, ...]
    arms: Arms
    rewards: Array
    weights: Array
    """Each row's share of the population."""
    rows: Index
    """The position in the user's table of each row that has a weight."""
    depth: int = 2
    min_leaf: int = 1
    ambiguity: Ambiguity = NO_SHIFT
    populations: AmbiguitySet | None = None
    """A declared set, with any ball of its own. It takes the place of `ambiguity`."""
    centring: str = "value"
    limits: tuple[Limit, ...] = ()
    max_leaves: int | None = None
    forbidden: frozenset[int] = frozenset()
    """The axes that no question may use."""
    first: int | Question | None = None
    """The first question, or its axis, where that is laid down."""
    barred: Mask | None = None
    """The arms that each row must not get."""

    @cached_property
    def losses(self) -> Array:
        return centred_losses(self.rewards, self.centring) / 2

    @cached_property
    def unit(self) -> float:
        """The objective's natural size."""
        second, best = np.sort(self.rewards, axis=1)[:, -2:].T
        gaps = self.weights @ (best - second) or self.weights @ np.ptp(self.rewards, axis=1)
        return float(gaps / 2 or 1.0)

    @property
    def counts(self) -> Index:
        """What each row adds to the size of its leaf."""
        return (self.weights > 0).astype(np.intp)

    def answers(self, question: Question, rows: Index) -> Mask:
        return question.holds(self.axes[question.axis].codes[rows])

    def walk(self, node: Node, rows: Index | None = None) -> Iterator[tuple[Node, Index]]:
        """Every node, with the rows that reach it."""
        rows = np.arange(len(self.weights)) if rows is None else rows
        yield node, rows
        if isinstance(node, Branch):
            yes = self.answers(node.question, rows)
            yield from self.walk(node.yes, rows.compress(yes))
            yield from self.walk(node.no, rows.compress(~yes))

    def decide(self, tree: Node, rows: Index | None = None) -> Index:
        """Each row's arm; -1 outside `rows`."""
        arms = np.full(len(self.weights), -1)
        for node, reached in self.walk(tree, rows):
            if not isinstance(node, Branch):
                arms[reached] = node
        return arms

    def chosen(self, table: Array, tree: Node) -> Array:
        """Each row's entry for its arm, in any tables with a row for each and a column by arm."""
        return table[..., np.arange(len(self.weights)), self.decide(tree)]

    def worst_case(self, losses: Array) -> WorstCase:
        """The population in which these losses are largest, with the value as a gain."""
        count, populations = len(self.rows), self.populations or self.ambiguity
        return populations.worst_case(-losses[:count], self.weights[:count])

    def worst_costs(self, tree: Node) -> Array:
        """Each row's loss of each arm, times its share of the tree's worst population."""
        ratio = self.worst_case(self.chosen(self.losses, tree)).weights
        shares = self.weights * np.pad(ratio, (0, len(self.weights) - len(ratio)))
        return shares[:, None] * self.losses

    def risk(self, tree: Node) -> float:
        losses = self.chosen(self.losses, tree)
        if self.populations is None and not self.ambiguity.has_shift:
            return float(self.weights @ losses)
        return -self.worst_case(losses).value

    def allows(self, tree: Node) -> bool:
        """Whether the tree meets the leaf size, the limits and the fixed arms."""
        arms, counts = self.decide(tree), self.counts
        sizes = [counts[rows].sum() for node, rows in self.walk(tree) if isinstance(node, int)]
        return (
            min(sizes) >= self.min_leaf
            and all(x.shares @ x.arms[arms] <= x.most + SHARE_ROUNDING for x in self.limits)
            and (self.barred is None or not self.barred[np.arange(len(arms)), arms].any())
        )

    def simplify(self, tree: Node, rows: Index | None = None) -> Node:
        """The tree without the questions that change no row's arm, but for a required one."""
        if not isinstance(tree, Branch):
            return tree
        is_required = rows is None and self.first is not None
        rows = np.arange(len(self.weights)) if rows is None else rows
        yes = self.answers(tree.question, rows)
        sides = (
            self.simplify(tree.yes, rows.compress(yes)),
            self.simplify(tree.no, rows.compress(~yes)),
        )
        tree = replace(tree, yes=sides[0], no=sides[1])
        arms = self.decide(tree, rows)
        for side in () if is_required else sides:
            if np.array_equal(self.decide(side, rows), arms):
                return side
        return tree
