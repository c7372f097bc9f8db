"""Version 1 of the rule file. It is released, so nothing here may change."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Label = bool | int | float | str
Status = Literal["optimal", "stationary", "time_limit", "feasible"]


class Record(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        protected_namespaces=(),
    )


class Factor(Record):
    covariate: str
    level: str | None = None
    knots: tuple[float, float, float] | None = None


class Feature(Record):
    name: str
    factors: tuple[Factor, ...]


class Covariate(Record):
    name: str
    kind: Literal["number", "date", "category"]
    fill: float | str
    levels: tuple[str, ...] = ()


class Solution(Record):
    solver: str
    status: Status
    objective: float
    form: str
    model_class: str
    iterations: int = 1
    history: tuple[float, ...] = ()
    gap: float | None = None
    bound: float | None = None
    seconds: float = 0.0
    solver_seconds: float = 0.0
    rows: int = 0
    explicit_rows: int = 0
    message: str = ""
    log: str = ""


class Rule(Record):
    method: str
    aim: str
    arms: tuple[Label, Label]
    higher_is_better: bool
    intercept: float
    coefficients: tuple[float, ...]
    features: tuple[Feature, ...]
    covariates: tuple[Covariate, ...]
    columns: tuple[str, ...]
    sources: dict[str, str | float] = {}
    settings: dict[str, Label | None] = {}
    edits: tuple[str, ...] = ()
    solution: Solution | None = None


class RuleFile(Record):
    format: Literal["dritr-rule"]
    version: Literal[1]
    rule: Rule
