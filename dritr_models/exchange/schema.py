"""Version 1 of the instance file. docs/audit.md describes it.

These records are the file format, and stay apart from the package's own so that those can change.
A released field keeps its name and meaning; anything new needs a default, and a new version.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from dritr_models.core.arrays import Array
from dritr_models.core.design import Design
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic, RobustProblem, RuleSpace
from dritr_models.core.solution import Status
from dritr_models.data.rules import Rule, check_rule
from dritr_models.formulations.edits import EditRecord
from dritr_models.formulations.expressions import ARITIES

VERSION = 1
MAX_MEGABYTES = 200
MAX_DEPTH = 100
NOTICE = "This file holds one row for each patient. Guard it as you do the trial's data."

Form = Literal["convex", "majorant", "joint", "exact"]
Token = float | str | tuple[str, int]
_Positive = Annotated[float, Field(gt=0)]
_NotNegative = Annotated[float, Field(ge=0)]
_Positions = Annotated[list[Annotated[int, Field(ge=0, lt=2**62)]], Field(min_length=1)]


class Record(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )


def _check_postfix(tokens: list[Token]) -> list[Token]:
    depths: list[int] = []
    for token in tokens:
        name, arity = token if isinstance(token, tuple) else (None, 0)
        if name is not None and (name not in ARITIES or ARITIES[name] not in (arity, None)):
            raise ValueError(f"there is no operation {name!r} of {arity} arguments")
        if not 0 <= arity <= len(depths):
            raise ValueError(f"{name!r} lacks its arguments")
        first = len(depths) - arity
        depths[first:] = [1 + max(depths[first:], default=0)]
        if depths[-1] > MAX_DEPTH:
            raise ValueError(f"an expression is nested more than {MAX_DEPTH} deep")
    if len(depths) != 1:
        raise ValueError("an expression must leave one value")
    return tokens


Postfix = Annotated[list[Token], AfterValidator(_check_postfix)]


class Domain(Record):
    """The values that a variable may take. None leaves a side open."""

    lower: float | None = None
    upper: float | None = None
    integer: bool = False
    fixed: float | None = None


class Row(Record):
    """``lower <= body <= upper``."""

    lower: float | None = None
    body: Postfix
    upper: float | None = None


class Changes(Record):
    """What functions, or changes by hand, did to the model after the edit records."""

    variables: dict[str, Domain] = {}
    """New variables, and the model's own whose domain changed."""
    constraints: dict[str, Row] = {}
    removed: list[str] = []
    loss: Postfix | None = None
    penalty: Postfix | None = None
    objective: Postfix | None = None
    maximise: bool = False


class Reference(Record):
    """The result that other solvers are compared with."""

    solver: str
    status: Status
    objective: float
    bound: float | None = None
    intercept: float
    coefficients: list[float]


class Patients(Record):
    """Each patient's standardised features, ones first, and the map to the user's units."""

    covariates: list[list[str]]
    center: list[float]
    spread: list[_Positive]
    unit: _Positive
    positions: _Positions
    features: list[list[float]]
    mixing: list[list[float]] | None = None

    @classmethod
    def of(cls, space: RuleSpace) -> Self:
        return cls(
            covariates=list(map(list, space.covariates)),
            center=space.center.tolist(),
            spread=space.spread.tolist(),
            unit=float(space.unit),
            positions=space.patients.tolist(),
            features=space.features.tolist(),
            mixing=None if space.mixing is None else space.mixing.tolist(),
        )

    def to_space(self, rule: Rule) -> RuleSpace:
        names = tuple(feature.name for feature in rule.features)
        if len(set(names)) < len(names) or len(self.covariates) != len(names):
            raise ValueError("each feature needs a name of its own, and its covariates")
        size = len(names) + 1
        return RuleSpace(
            names=names,
            covariates=tuple(map(tuple, self.covariates)),
            center=_array("center", self.center, len(names)),
            spread=_array("spread", self.spread, len(names)),
            features=_array("features", self.features, len(self.positions), len(names) + 1),
            patients=_positions(self.positions),
            unit=self.unit,
            mixing=_array("mixing", self.mixing, size, size) if self.mixing else None,
        )


class _Rows(Record):
    positions: _Positions
    weights: list[_NotNegative]
    ridge: list[_NotNegative]
    lasso: list[_NotNegative]

    def _penalty(self, width: int) -> Penalty:
        return Penalty(_array("ridge", self.ridge, width), _array("lasso", self.lasso, width))

    def _weights(self) -> Array:
        return _array("weights", self.weights, len(self.positions))


class Regression(_Rows):
    """The convex and majorant models. The loss's slopes are None where it is squared."""

    kind: Literal["regression"] = "regression"
    slopes: tuple[Annotated[float, Field(le=0)], _Positive] | None
    softness: _NotNegative
    dead_zone: _NotNegative
    unit: _Positive
    extra_names: list[str]
    constant: float
    tangent: list[float]
    target: list[float]
    design: list[list[float]]

    @classmethod
    def of(cls, problem: ConvexProblem) -> Self:
        loss, zeros = problem.loss, np.zeros(problem.design.width)
        folded = problem.folded or Quadratic(zeros, 0.0, zeros)
        assert folded.hessian is None, "only a condensed model has one"
        return cls(
            **_shared(problem),
            slopes=None if loss.is_quadratic else (float(loss.lower), float(loss.upper)),
            softness=float(loss.softness),
            dead_zone=float(loss.dead_zone),
            unit=float(problem.unit),
            extra_names=list(problem.extra_names),
            constant=float(folded.value_and_gradient(zeros)[0]),
            tangent=folded.gradient.tolist(),
            target=problem.target.tolist(),
            design=problem.design.rows(slice(None)).tolist(),
        )

    def to_problem(self, space: RuleSpace) -> ConvexProblem:
        if self.dead_zone if self.softness else self.slopes is None:
            raise ValueError("a soft loss has no dead zone, and a sharp one needs slopes")
        count, width = len(self.positions), space.size + len(self.extra_names)
        folded = Quadratic(np.zeros(width), self.constant, _array("tangent", self.tangent, width))
        return ConvexProblem(
            space=space,
            design=Design.dense(_array("design", self.design, count, width)),
            target=_array("target", self.target, count),
            weights=self._weights(),
            loss=Loss(*(self.slopes or (-math.inf, math.inf)), self.softness, self.dead_zone),
            penalty=self._penalty(width),
            rows=_positions(self.positions),
            folded=folded if self.constant or any(self.tangent) else None,
            unit=self.unit,
            extra_names=tuple(self.extra_names),
        )


class Decisions(_Rows):
    """The joint and exact models. `k` is None for infinity."""

    kind: Literal["decisions"] = "decisions"
    c: Annotated[float, Field(ge=1)]
    k: Annotated[float, Field(gt=1)] | None
    effect: list[float]
    features: list[list[float]]

    @classmethod
    def of(cls, problem: RobustProblem) -> Self:
        return cls(
            **_shared(problem),
            c=float(problem.c),
            k=None if math.isinf(problem.k) else float(problem.k),
            effect=problem.effect.tolist(),
            features=(problem.signed * problem.signed[:, :1]).tolist(),
        )

    def to_problem(self, space: RuleSpace) -> RobustProblem:
        count, weights = len(self.positions), self._weights()
        effect = _array("effect", self.effect, count)
        features = _array("features", self.features, count, space.size)
        if abs(weights.sum() - 1) > 1e-9 or (features[:, 0] != 1).any():
            raise ValueError("the weights must sum to 1, and the first feature must be 1")
        order = np.argsort(abs(effect), kind="stable")
        return RobustProblem(
            space=space,
            signed=(features * np.where(effect > 0, 1.0, -1.0)[:, None])[order],
            stakes=abs(effect)[order],
            weights=weights[order],
            rows=_positions(self.positions)[order],
            order=order,
            c=self.c,
            k=self.k or math.inf,
            penalty=self._penalty(space.size),
        )


class InstanceFile(Record):
    format: Literal["dritr-instance"]
    version: int = Field(ge=1)
    notice: str = NOTICE
    description: str = ""
    form: Form
    rule: Rule
    edits: list[Annotated[EditRecord, Field(discriminator="kind")]] = []
    changes: Changes | None = None
    reference: Reference | None = None
    start: list[float] | None = None
    limit: _Positive | None = None
    problem: Annotated[Regression | Decisions, Field(discriminator="kind")]
    patients: Patients

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        size = self.to_problem().space.size
        if isinstance(self.problem, Decisions) != (self.form in ("joint", "exact")):
            raise ValueError(f"a {self.form} model cannot be made of {self.problem.kind}")
        if isinstance(self.problem, Decisions):
            _array("start", self.start or [], size)
        if self.reference:
            _array("the reference's coefficients", self.reference.coefficients, size - 1)
        return self

    def to_problem(self) -> ConvexProblem | RobustProblem:
        return self.problem.to_problem(self.patients.to_space(check_rule(self.rule)))


def _shared(problem: ConvexProblem | RobustProblem) -> dict[str, Any]:
    return {
        "positions": problem.rows.tolist(),
        "weights": problem.weights.tolist(),
        "ridge": problem.penalty.ridge.tolist(),
        "lasso": problem.penalty.lasso.tolist(),
    }


def _array(name: str, values: Sequence, *shape: int) -> Array:
    is_ragged = len(shape) == 2 and any(len(row) != shape[1] for row in values)
    if len(values) != shape[0] or is_ragged:
        raise ValueError(f"{name} must hold {' by '.join(map(str, shape))} numbers")
    return np.array(values, dtype=float)


def _positions(values: list[int]) -> np.ndarray:
    if len(set(values)) < len(values):
        raise ValueError("a position occurs twice")
    return np.array(values, dtype=np.intp)
