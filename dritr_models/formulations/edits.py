"""Common edits as plain records, which pickle, go into instance files and print as they read.

Each is called on a model, like any other edit. Names are those of ``coef_``, or "intercept".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_count, check_number, listing
from dritr_models.core.errors import EditError
from dritr_models.formulations.editing import free_name

_ORDINARY_INFLATION = 5.0


@dataclass(frozen=True)
class Bounds:
    """``lower <= coef[name] <= upper``; None leaves a side open."""

    name: str
    lower: float | None = None
    upper: float | None = None
    kind: Literal["bounds"] = field(default="bounds", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, **_sides(self.lower, self.upper))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        variable = _coefficient(model, self.name)
        # Only ever tighten, so that an earlier edit still holds.
        if self.lower is not None and (variable.lb is None or self.lower > variable.lb):
            variable.setlb(self.lower)
        if self.upper is not None and (variable.ub is None or self.upper < variable.ub):
            variable.setub(self.upper)


@dataclass(frozen=True)
class Sign:
    """``coef[name] >= 0`` for "+", or ``<= 0`` for "-"."""

    name: str
    sign: Literal["+", "-"]
    kind: Literal["sign"] = field(default="sign", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.sign not in ("+", "-"):
            raise EditError(f"A sign is '+' or '-'; got {self.sign!r}.")

    def __call__(self, model: pyo.ConcreteModel) -> None:
        (Bounds(self.name, lower=0) if self.sign == "+" else Bounds(self.name, upper=0))(model)


@dataclass(frozen=True)
class Fix:
    """``coef[name] == value``."""

    name: str
    value: float
    kind: Literal["fix"] = field(default="fix", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, value=check_number("A fixed coefficient", self.value))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        Bounds(self.name, self.value, self.value)(model)


@dataclass(frozen=True)
class LinearConstraint:
    """``lower <= sum(weight * coef[name]) <= upper``."""

    weights: Mapping[str, float]
    lower: float | None = None
    upper: float | None = None
    kind: Literal["linear"] = field(default="linear", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, weights=_by_name("weight", self.weights), **_sides(self.lower, self.upper))
        if not any(self.weights.values()):
            raise EditError("A linear constraint needs at least one weight that is not 0.")

    def __call__(self, model: pyo.ConcreteModel) -> None:
        total = sum(weight * _coefficient(model, name) for name, weight in self.weights.items())
        model.side_constraints.add((self.lower, total, self.upper))


@dataclass(frozen=True)
class Shrink:
    """Add ``weight * (coef[name] - toward)**2`` to the penalty."""

    name: str
    weight: float
    toward: float = 0.0
    kind: Literal["shrink"] = field(default="shrink", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        weight = check_number("A penalty's weight", self.weight, at_least=0)
        _keep(self, weight=weight, toward=check_number("toward", self.toward))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        model.penalty.expr += self.weight * (_coefficient(model, self.name) - self.toward) ** 2


@dataclass(frozen=True)
class AtMost:
    """The rule uses at most `count` covariates. All features of one covariate count once.

    ::

        -big_m * used[v] <= theta[j] <= big_m * used[v]     switches[j, v, ±1], for v in feature j
        sum_v used[v] <= count                              total

    `big_m` is `limit`, raised where features are nearly collinear, so that it admits every rule
    whose standardised score has a spread of up to ``limit / 5``. A fit that reaches it is refused.
    """

    count: int
    limit: float = 50.0
    kind: Literal["at_most"] = field(default="at_most", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        count = check_count("The number of covariates", self.count, at_least=0)
        _keep(self, count=count, limit=check_number("limit", self.limit, above=0))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        parts = model.origin.space.covariates
        pairs = [(j, covariate) for j, some in enumerate(parts, start=1) for covariate in some]
        if not pairs:
            return
        block = _new_block(model, "at_most")
        inflation = _slope_per_spread(model.origin.space.features[:, 1:])
        big_m = self.limit * max(float(f"{inflation / _ORDINARY_INFLATION:.2g}"), 1.0)
        block.big_m = pyo.Param(initialize=big_m)
        block.used = pyo.Var(list(dict.fromkeys(v for _, v in pairs)), domain=pyo.Binary)
        block.switches = pyo.Constraint(
            pairs, (1, -1), rule=lambda b, j, v, s: s * model.theta[j] <= big_m * b.used[v]
        )
        block.total = pyo.Constraint(expr=pyo.quicksum(block.used.values()) <= self.count)


@dataclass(frozen=True)
class IntegerPoints:
    """A scorecard: ``coef[name] == step * points[name]``, with whole points up to ±`limit`.

    `step` is one number, or one for each name (1 where none is given): ``{"age": 0.1}`` awards
    whole points per decade. The intercept stays free, and sets the card's threshold.
    """

    limit: int = 5
    step: float | Mapping[str, float] = 1.0
    kind: Literal["points"] = field(default="points", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, limit=check_count("The largest number of points", self.limit))
        if hasattr(self.step, "items"):
            _keep(self, step=_by_name("step", self.step, above=0))
        else:
            _keep(self, step=check_number("A scorecard's step", self.step, above=0))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        steps = self.step
        if not isinstance(steps, Mapping):
            steps = dict.fromkeys(model.features, steps)
        if unknown := [name for name in steps if name not in model.features]:
            raise _unknown_name(model, unknown[0])
        block = _new_block(model, "scorecard")
        block.points = pyo.Var(
            model.features, domain=pyo.Integers, bounds=(-self.limit, self.limit)
        )
        block.whole = pyo.Constraint(
            model.features, rule=lambda b, n: model.coef[n] == steps.get(n, 1.0) * b.points[n]
        )


EditRecord = Bounds | Sign | Fix | LinearConstraint | Shrink | AtMost | IntegerPoints


def _slope_per_spread(features: Array) -> float:
    """The largest slope of any score with spread 1: the root of the worst variance inflation."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(features, rowvar=False, ddof=0)))
    seen = values > 1e-12  # along the other directions no score changes
    return math.sqrt((vectors[:, seen] ** 2 / values[seen]).sum(axis=1).max())


def _coefficient(model: pyo.ConcreteModel, name: str) -> Any:
    if name in model.features:
        return model.coef[name]
    if name == "intercept":
        return model.intercept
    raise _unknown_name(model, name)


def _unknown_name(model: pyo.ConcreteModel, name: str) -> EditError:
    return EditError(
        f"An edit names {name!r}, which is not in the rule. Its coefficients are "
        f"{listing(['intercept', *model.features], 30)}. Constant and redundant columns have none."
    )


def _new_block(model: pyo.ConcreteModel, name: str) -> pyo.Block:
    block = pyo.Block()
    model.add_component(free_name(model, name), block)
    return block


def _keep(record: object, **checked: object) -> None:
    """Store checked values as plain Python ones, which print and save alike from any source."""
    vars(record).update(checked)


def _by_name(what: str, numbers: Any, above: float = -math.inf) -> dict[str, float]:
    if not hasattr(numbers, "items"):
        raise EditError(f"Give each {what} by name, as in {{'age': 2}}; got {numbers!r}.")
    return {n: check_number(f"The {what} of {n!r}", x, above=above) for n, x in numbers.items()}


def _sides(lower: float | None, upper: float | None) -> dict[str, float | None]:
    low = None if lower in (None, -math.inf) else check_number("A lower bound", lower)
    high = None if upper in (None, math.inf) else check_number("An upper bound", upper)
    if low is None and high is None:
        raise EditError("Give a finite lower bound, a finite upper bound or both.")
    return {"lower": low, "upper": high}
