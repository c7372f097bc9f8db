"""Which few covariates a rule should use: a quick search, outside any model.

Sets of covariates are ranked on a quadratic, where each takes one small linear solve. The ramp is
far from quadratic, so its leading sets are then fitted, and the best is improved by swaps.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.robust import Search
from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic, RobustProblem
from dritr_models.core.risk import RampRisk
from dritr_models.core.space import RuleSpace

Support = frozenset[str]

_SETS_RANKED = 4_000
"""About how many sets are ranked on the quadratic. If there are fewer, all are."""
_LEADERS, _SWAPS, _ROUNDS = 12, 12, 4
"""How many sets are fitted at first, and in each round of swaps."""
_ROWS = 5_000
_RIDGE = 1e-9
"""Keeps a solve defined where columns are dependent."""
SEARCH_SHARE = 0.7
"""The share of a time limit for the search. The rest is for the model."""


@dataclass(frozen=True, eq=False)
class Bowl:
    """``(theta - center) @ hessian @ (theta - center) / 2``, which stands in for an objective."""

    space: RuleSpace
    center: Array
    hessian: Array

    @classmethod
    def of(cls, problem: ConvexProblem | RobustProblem, theta: Array) -> "Bowl":
        """For a regression, around its optimum `theta`; for the ramp, least squares on stakes."""
        ridge = _RIDGE * np.eye(len(theta))
        if isinstance(problem, RobustProblem):
            pairs = problem.pairs
            weights = pairs.for_each(problem.weights)
            gram = pairs.signed.gram(weights) + ridge
            pull = pairs.signed.weighted_sum(weights * pairs.stakes)
            return cls(problem.space, np.linalg.solve(gram, pull).astype(float), gram)
        return cls(problem.space, theta, problem.design.gram(problem.weights) + ridge)

    @classmethod
    def at_boundary(cls, problem: RobustProblem, theta: Array) -> "Bowl":
        """Around a fitted rule, counting most the patients whose decisions are close."""
        pairs = problem.pairs
        closeness = np.exp(-np.abs(pairs.signed.times(theta)).clip(max=5))
        gram = pairs.signed.gram(pairs.for_each(problem.weights) * closeness)
        return cls(problem.space, theta, gram + _RIDGE * np.eye(len(theta)))

    @property
    def quadratic(self) -> Quadratic:
        return Quadratic(self.center, 0.0, np.zeros_like(self.center), self.hessian)

    def completed(self, slopes: Array) -> Array:
        """The lowest `theta` with these slopes."""
        theta = self.center.copy()
        theta[self._others] -= self._response @ (slopes - theta[self.space.slopes])
        theta[self.space.slopes] = slopes
        return theta

    def lowest(self, support: Support) -> Array:
        """The lowest `theta` that uses only these covariates."""
        slopes, places = np.zeros(len(self.space.slopes)), self._places(support)
        slopes[places] = np.linalg.solve(self._reduced[np.ix_(places, places)], self._pull[places])
        return self.completed(slopes)

    def height(self, support: Support) -> float:
        """The value at `lowest`."""
        places = self._places(support)
        pull = self._pull[places]
        fall = pull @ np.linalg.solve(self._reduced[places[:, None], places], pull)
        return float(self._pull @ self.center[self.space.slopes] - fall) / 2

    def features_of(self, support: Support) -> list[int]:
        """The features that need no other covariate."""
        near = {j for name in support for j in self.by_covariate[name]}
        return sorted(j for j in near if support.issuperset(self.space.covariates[j]))

    @cached_property
    def by_covariate(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for j, names in enumerate(self.space.covariates):
            for name in names:
                found.setdefault(name, []).append(j)
        return found

    def _places(self, support: Support) -> Index:
        features, count = self.features_of(support), len(self.space.names)
        blocks = range(0, len(self.space.slopes), count)
        return np.array([first + j for first in blocks for j in features], dtype=np.intp)

    @cached_property
    def _others(self) -> Index:
        return np.setdiff1d(np.arange(len(self.center)), self.space.slopes)

    @cached_property
    def _response(self) -> Array:
        """How the intercepts and any baseline follow the slopes."""
        rows = self.hessian[self._others]
        return np.linalg.solve(rows[:, self._others], rows[:, self.space.slopes]).astype(float)

    @cached_property
    def _reduced(self) -> Array:
        rows = self.hessian[self.space.slopes]
        return rows[:, self.space.slopes] - rows[:, self._others] @ self._response

    @cached_property
    def _pull(self) -> Array:
        return self._reduced @ self.center[self.space.slopes]


def ranks_all(covariates: int, count: int) -> bool:
    return math.comb(covariates, count) <= _SETS_RANKED


def rank_supports(bowl: Bowl, count: int, needed: Support = frozenset()) -> list[Support]:
    """Sets of `count` covariates that hold those `needed`, the best first, by a beam search."""
    names = [name for name in bowl.by_covariate if name not in needed]
    room = min(count - len(needed), len(names))
    if room <= 0:
        return [needed]
    if ranks_all(len(names), room):
        return sorted(map(needed.union, combinations(names, room)), key=bowl.height)
    beam, width = [needed], max(_SETS_RANKED // (room * len(names)), 1)
    for _ in range(room):
        grown = (old | {name} for old in beam[:width] for name in names if name not in old)
        beam = sorted(dict.fromkeys(grown), key=bowl.height)
    return beam


def best_for_ramp(
    problem: RobustProblem, theta: Array, count: int, engine: Engine, *, swaps: bool = True
) -> list[tuple[Support, Array]]:
    """The sets that were fitted, each with its rule, the best first. `theta` uses every covariate.

    The work is fixed, so that a fit can be repeated. A time limit buys a longer search.
    """
    problem = sampled(problem)
    bowls = Bowl.of(problem, theta), Bowl.at_boundary(problem, theta)
    names, fitted = list(bowls[0].by_covariate), dict[Support, tuple[float, Array]]()
    search = Search(engine.with_edits((), problem.space), np.random.default_rng(0))

    def fit(supports: Iterable[Support], most: int | None) -> Support:
        for support in islice((x for x in supports if x not in fitted), most):
            if fitted and engine.clock.has_used(SEARCH_SHARE):
                break
            fitted[support] = _fit_on(problem, bowls, support, search)
        return min(fitted, key=lambda x: fitted[x][0])

    rankings = [rank_supports(bowl, count) for bowl in bowls]
    best = fit(_in_turn(rankings), _LEADERS)
    for _ in range(_ROUNDS if swaps else 0):
        near = [best - {a} | {b} for a in names if a in best for b in names if b not in best]
        before, best = best, fit(_in_turn([sorted(near, key=x.height) for x in bowls]), _SWAPS)
        if best == before:
            break
    if swaps and engine.clock.limit is not None:
        fit(_in_turn(rankings), None)
    return [(x, fitted[x][1]) for x in sorted(fitted, key=lambda x: fitted[x][0])]


def sampled(problem: RobustProblem) -> RobustProblem:
    count = len(problem.rows)
    return problem.take(sample_rows(count, _ROWS)) if count > _ROWS else problem


def objective_of(problem: ConvexProblem | RobustProblem) -> Callable[[Array], float]:
    """The objective at a `theta`, without what edits add to it."""
    if isinstance(problem, RobustProblem):
        return lambda theta: RampRisk.at(problem, theta).value + problem.penalty.value(theta)
    return lambda theta: problem.fit_value(theta) + problem.penalty.value(theta)


def _in_turn(rankings: list[list[Support]]) -> Iterator[Support]:
    return (support for row in zip(*rankings, strict=False) for support in row)


def narrowed(problem: RobustProblem, support: Support) -> tuple[RobustProblem, Index]:
    """The problem on some covariates alone, and where its coefficients lie in `theta`."""
    space = problem.space
    features = [j for j, names in enumerate(space.covariates) if support.issuperset(names)]
    columns = np.array([0, *(j + 1 for j in features)])
    places = (space.size * np.arange(len(space.arms) - 1)[:, None] + columns).ravel()
    narrow = replace(
        problem,
        space=replace(
            space,
            names=tuple(space.names[j] for j in features),
            center=space.center[features],
            spread=space.spread[features],
            mixing=None,
        ),
        features=problem.features[:, columns],
        penalty=Penalty(problem.penalty.ridge[places], problem.penalty.lasso[places]),
    )
    return narrow, places


def _fit_on(
    problem: RobustProblem, bowls: tuple[Bowl, Bowl], support: Support, search: Search
) -> tuple[float, Array]:
    """The objective and `theta` of a rough fit on some covariates, from the best of some starts."""
    narrow, places = narrowed(problem, support)
    fitted, near_free = (bowl.lowest(support)[places] for bowl in bowls)
    fitted /= np.std(narrow.pairs.signed.times(fitted)) or 1.0
    start = min((fitted, 3 * fitted, near_free), key=objective_of(narrow))
    run, theta = search.run(narrow, start), np.zeros(problem.space.width)
    theta[places] = run.point.theta
    return run.objective, theta
