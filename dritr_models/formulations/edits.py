"""Common edits as plain records, which pickle, go into instance files and print as they read.

Each is called on a model, like any other edit. Names are those of ``coef_``, or "intercept".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array, sample_rows
from dritr_models.core.checks import check_count, check_number, listing
from dritr_models.core.errors import EditError
from dritr_models.core.round_numbers import round_unit, tidy
from dritr_models.core.space import Label, RuleSpace
from dritr_models.data.arms import find_arm
from dritr_models.formulations.editing import new_block
from dritr_models.formulations.rule_block import linear

_ORDINARY_INFLATION = 5.0
_ROWS_READ = 2_000
_SMALLEST_COUNT_SD = 1e-4
"""A feature with less spread is in tiny units, though all its values round to 0."""


@dataclass(frozen=True, repr=False)
class ArmRecord:
    """An edit of one arm's score or, by default, of every arm's."""

    arm: Label | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        shown = [part.name for part in fields(self) if part.name not in ("arm", "kind")]
        if self.arm is not None:
            shown.append("arm")
        return f"{type(self).__name__}({', '.join(f'{x}={getattr(self, x)!r}' for x in shown)})"

    def _arms(self, model: pyo.ConcreteModel) -> list[int]:
        arms = model.origin.space.arms
        if self.arm is None:
            return list(range(1, len(arms)))
        if not (place := find_arm(self.arm, arms, repr(self))):
            raise EditError(
                f"{self} names the first arm, whose score is always 0: the others are measured "
                "against it. Name one of them, or change the order of the arms."
            )
        return [place]


@dataclass(frozen=True, repr=False)
class Bounds(ArmRecord):
    """``lower <= coef[name] <= upper``; None leaves a side open."""

    name: str
    lower: float | None = None
    upper: float | None = None
    kind: Literal["bounds"] = field(default="bounds", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, **_sides(self.lower, self.upper))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        for arm in self._arms(model):
            tighten(_coefficient(model, arm, self.name), self.lower, self.upper)


@dataclass(frozen=True, repr=False)
class Sign(ArmRecord):
    """``coef[name] >= 0`` for "+", or ``<= 0`` for "-"."""

    name: str
    sign: Literal["+", "-"]
    kind: Literal["sign"] = field(default="sign", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.sign not in ("+", "-"):
            raise EditError(f"A sign is '+' or '-'; got {self.sign!r}.")

    def __call__(self, model: pyo.ConcreteModel) -> None:
        sides = (0, None) if self.sign == "+" else (None, 0)
        Bounds(self.name, *sides, arm=self.arm)(model)


@dataclass(frozen=True, repr=False)
class Fix(ArmRecord):
    """``coef[name] == value``."""

    name: str
    value: float
    kind: Literal["fix"] = field(default="fix", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, value=check_number("A fixed coefficient", self.value))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        Bounds(self.name, self.value, self.value, arm=self.arm)(model)


@dataclass(frozen=True, repr=False)
class LinearConstraint(ArmRecord):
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
        for arm in self._arms(model):
            total = sum(w * _coefficient(model, arm, name) for name, w in self.weights.items())
            model.side_constraints.add((self.lower, total, self.upper))


@dataclass(frozen=True, repr=False)
class Shrink(ArmRecord):
    """Add ``weight * (coef[name] - toward)**2`` to the penalty."""

    name: str
    weight: float
    toward: float = 0.0
    kind: Literal["shrink"] = field(default="shrink", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        weight = check_number("A penalty's weight", self.weight, at_least=0)
        _keep(self, weight=weight, toward=check_number("toward", self.toward))

    def __call__(self, model: pyo.ConcreteModel) -> None:
        for arm in self._arms(model):
            distance = _coefficient(model, arm, self.name) - self.toward
            model.penalty.expr += self.weight * distance**2


@dataclass(frozen=True, repr=False)
class AtMost(ArmRecord):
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
        self.add_to(model)

    def hold(self, model: pyo.ConcreteModel, used: Mapping[str, int]) -> None:
        """State as bounds what these switches imply, so that a solver's zeros are exact."""
        space = model.origin.space
        for name, covariates in zip(space.names, space.covariates, strict=True):
            if not all(used[covariate] for covariate in covariates):
                Fix(name, 0, arm=self.arm)(model)

    def add_to(self, model: pyo.ConcreteModel) -> Any:
        """Add the block, and return its integer variables."""
        space, theta = model.origin.space, list(model.theta.values())
        slopes, pairs = {}, []
        for arm in self._arms(model):
            for j, covariates in enumerate(space.covariates, start=1):
                place, in_blocks = (
                    (arm - 1) * space.size + j,
                    theta[j : space.rule_width : space.size],
                )
                slopes[place] = linear(space.contrasts[arm].tolist(), in_blocks)
                pairs += [(place, covariate) for covariate in covariates]
        if not pairs:
            return {}
        block = new_block(model, "at_most")
        inflation = _slope_per_spread(space.features[:, 1:])
        big_m = self.limit * max(float(f"{inflation / _ORDINARY_INFLATION:.2g}"), 1.0)
        block.big_m = pyo.Param(initialize=big_m)
        block.used = pyo.Var(list(dict.fromkeys(v for _, v in pairs)), domain=pyo.Binary)
        block.switches = pyo.Constraint(
            pairs, (1, -1), rule=lambda b, j, v, s: s * slopes[j] <= big_m * b.used[v]
        )
        block.total = pyo.Constraint(expr=pyo.quicksum(block.used.values()) <= self.count)
        return block.used


@dataclass(frozen=True, repr=False)
class IntegerPoints(ArmRecord):
    """A scorecard: ``coef[name] == step * points[name]``, with whole points up to ±`limit`.

    With "auto", a fit awards points for a round amount of each feature, and chooses what a point
    is worth. Otherwise `step` is one number, or one for each name (1 where none is given):
    ``{"age": 0.1}`` awards whole points per decade. The intercept sets the card's cut-off.
    """

    limit: int = 5
    step: Literal["auto"] | float | Mapping[str, float] = "auto"
    kind: Literal["points"] = field(default="points", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _keep(self, limit=check_count("The largest number of points", self.limit))
        if hasattr(self.step, "items"):
            _keep(self, step=_by_name("step", self.step, above=0))
        elif not (isinstance(self.step, str) and self.step == "auto"):
            _keep(
                self,
                step=check_number("A scorecard's step, unless it is 'auto',", self.step, above=0),
            )

    def __call__(self, model: pyo.ConcreteModel) -> None:
        self.add_to(model)

    def steps(self, space: RuleSpace, worth: float | None = None) -> dict[str, float]:
        """Each feature's step. Outside a fit, `limit` automatic points make one unit of score."""
        if isinstance(self.step, Mapping):
            return dict.fromkeys(space.names, 1.0) | dict(self.step)
        if not isinstance(self.step, str):
            return dict.fromkeys(space.names, self.step)
        steps = (worth or round_unit(space.unit / self.limit)) / round_amounts(space)
        return dict(zip(space.names, map(tidy, steps), strict=True))

    def hold(self, model: pyo.ConcreteModel, points: Mapping[Any, int]) -> None:
        """State as bounds what these points imply, so that a solver's coefficients are exact."""
        steps = self.steps(model.origin.space)
        for key, count in points.items():
            value = tidy(count * steps[key[-1] if isinstance(key, tuple) else key])
            tighten(model.coef[key], value, value)

    def add_to(self, model: pyo.ConcreteModel) -> Any:
        """Add the block, and return its integer variables."""
        steps = self.steps(model.origin.space)
        if unknown := [name for name in steps if name not in model.features]:
            raise _unknown_name(model, unknown[0])
        block = new_block(model, "scorecard")
        step_of = {
            _coefficient(model, arm, name).index(): steps[name]
            for arm in self._arms(model)
            for name in model.features
        }
        block.points = pyo.Var(list(step_of), domain=pyo.Integers, bounds=(-self.limit, self.limit))
        block.whole = pyo.Constraint(list(step_of))
        for key, step in step_of.items():
            block.whole[key] = model.coef[key] == step * block.points[key]
        return block.points


EditRecord = Bounds | Sign | Fix | LinearConstraint | Shrink | AtMost | IntegerPoints


def round_amounts(space: RuleSpace) -> Array:
    """How much of each feature earns points: a round number near its SD, or 1 for a small count."""
    rows = space.features[sample_rows(len(space.features), _ROWS_READ)]
    if space.mixing is not None:
        rows = np.linalg.solve(space.mixing.T, rows.T).T.astype(float)
    values = space.center + space.spread * rows[:, 1:]
    is_whole = np.isclose(values, values.round(), rtol=0) | np.isclose(values, space.center)
    sizes = np.where(is_whole.all(axis=0) & (space.spread > _SMALLEST_COUNT_SD), 1.0, 0.0)
    return np.array(list(map(round_unit, np.maximum(space.spread, sizes))))


def _slope_per_spread(features: Array) -> float:
    """The largest slope of any score with spread 1: the root of the worst variance inflation."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(features, rowvar=False, ddof=0)))
    seen = values > 1e-12  # along the other directions no score changes
    return math.sqrt((vectors[:, seen] ** 2 / values[seen]).sum(axis=1).max())


def tighten(variable: Any, lower: float | None, upper: float | None) -> None:
    """Narrow a variable's bounds and never widen them, so that an earlier edit still holds."""
    if lower is not None and (variable.lb is None or lower > variable.lb):
        variable.setlb(lower)
    if upper is not None and (variable.ub is None or upper < variable.ub):
        variable.setub(upper)


def _coefficient(model: pyo.ConcreteModel, arm: int, name: str) -> Any:
    label, has_arm_index = model.origin.space.arms[arm], model.intercept.is_indexed()
    if name in model.features:
        return model.coef[label, name] if has_arm_index else model.coef[name]
    if name == "intercept":
        return model.intercept[label] if has_arm_index else model.intercept
    raise _unknown_name(model, name)


def _unknown_name(model: pyo.ConcreteModel, name: str) -> EditError:
    return EditError(
        f"An edit names {name!r}, which is not in the rule. Its coefficients are "
        f"{listing(['intercept', *model.features], 30)}. Constant and redundant columns have none."
    )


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
