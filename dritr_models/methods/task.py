"""What every method offers: a fit, its full model, and a fit at a higher price of treatment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.core.arrays import Array
from dritr_models.core.problems import ConvexProblem, RobustProblem
from dritr_models.core.solution import Solution
from dritr_models.core.space import RuleSpace
from dritr_models.rules.rule import Setting


class Result(Protocol):
    """What a method found out besides the rule. Each has its own record, which must pickle."""

    @property
    def aim(self) -> str:
        """What the rule improves, in words that follow "It aims for"."""

    @property
    def settings(self) -> dict[str, Setting]:
        """The parameters as they were used, for the rule's file."""


R = TypeVar("R", bound=Result)


@dataclass(frozen=True, eq=False)
class Fit(Generic[R]):
    """A solved task."""

    problem: ConvexProblem | RobustProblem
    """What `solution.objective` is the objective of."""
    point: Iterate
    solution: Solution
    result: R
    notes: tuple[str, ...] = ()

    @property
    def rule(self) -> Array:
        """Each arm's intercept and coefficients, in the user's units."""
        assert self.point.original is not None
        return self.point.original


@dataclass(frozen=True, eq=False)
class Pricing(Generic[R]):
    """How a method answers a budget, if its best slopes depend on the price of treatment."""

    rewards: Array
    """What each arm gives each fitting row, net of its cost."""
    refit: Callable[[Array, R | None], "Task[R]"]
    """The task with each arm dearer by a price: tuned as in an earlier result, or afresh."""
    risk: Callable[[Array], float]
    """How bad the decisions of a `theta` are, at the real price."""
    scores: Array | None = None
    """The doubly robust scores, if `rewards` rank no one because one effect fits everyone."""
    audience: tuple[Array, Array] | None = None
    """The standardised features and weights of those whom a budget counts, if not the trial's."""
    smoothed: "Task[R] | None" = None
    """If the task's model has a binary for each decision, the same task without them."""


class Task(Protocol[R]):
    """One method's problem on one trial, with its nuisance models already fitted."""

    @property
    def space(self) -> RuleSpace: ...

    def solve(self, engine: Engine) -> Fit[R]:
        """Fit the rule under the engine's edits."""

    def write(self, engine: Engine, form: str | None, iteration: int | None) -> tuple[Any, R]:
        """The full edited Pyomo model: by default, in the form that `solve` uses."""

    def pricing(self) -> Pricing[R] | None:
        """None if a price would only move the intercepts, as in a regression."""
