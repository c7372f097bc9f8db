"""Version 1 of the instance file. It is released, so nothing here may change."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dritr_models.files.rule_v1 import Record, Rule, Status

MAX_DEPTH = 100
NOTICE = "This file holds one row for each patient. Guard it as you do the trial's data."
_FUNCTIONS = ("negate", "abs", "exp", "log", "log10", "sqrt", "sin", "cos", "tanh")
ARITIES = dict.fromkeys(_FUNCTIONS, 1) | {"sum": None, "multiply": 2, "divide": 2, "power": 2}
"""Each operation's number of arguments; None for any."""

Form = Literal["convex", "majorant", "joint", "exact"]
Token = float | str | tuple[str, int]
_Positive = Annotated[float, Field(gt=0)]
_NotNegative = Annotated[float, Field(ge=0)]
_Positions = Annotated[list[Annotated[int, Field(ge=0, lt=2**62)]], Field(min_length=1)]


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


class _Sides(Record):
    lower: float | None = None
    upper: float | None = None


class Bounds(_Sides):
    kind: Literal["bounds"]
    name: str


class Sign(Record):
    kind: Literal["sign"]
    name: str
    sign: Literal["+", "-"]


class Fix(Record):
    kind: Literal["fix"]
    name: str
    value: float


class LinearConstraint(_Sides):
    kind: Literal["linear"]
    weights: dict[str, float]


class Shrink(Record):
    kind: Literal["shrink"]
    name: str
    weight: float
    toward: float = 0.0


class AtMost(Record):
    kind: Literal["at_most"]
    count: int
    limit: float = 50.0


class IntegerPoints(Record):
    kind: Literal["points"]
    limit: int = 5
    step: float | dict[str, float] = 1.0


Edit = Bounds | Sign | Fix | LinearConstraint | Shrink | AtMost | IntegerPoints


class Outcome(Record):
    solver: str
    status: Status
    objective: float
    bound: float | None = None


class Reference(Outcome):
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


class _Rows(Record):
    positions: _Positions
    weights: list[_NotNegative]
    ridge: list[_NotNegative]
    lasso: list[_NotNegative]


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


class Robust(_Rows):
    """The joint and exact models. `k` is None for infinity."""

    kind: Literal["decisions"] = "decisions"
    c: Annotated[float, Field(ge=1)]
    k: Annotated[float, Field(gt=1)] | None
    features: list[list[float]]


class Decisions(Robust):
    effect: list[float]


class Model(Record):
    format: Literal["dritr-instance"] = "dritr-instance"
    version: int
    notice: str = NOTICE
    description: str = ""
    form: Form
    changes: Changes | None = None
    start: list[float] | None = None
    limit: _Positive | None = None


class InstanceFile(Model):
    version: Literal[1]
    rule: Rule
    edits: list[Annotated[Edit, Field(discriminator="kind")]] = []
    reference: Reference | None = None
    problem: Annotated[Regression | Decisions, Field(discriminator="kind")]
    patients: Patients
