"""The records that version 2 of the rule file has for step terms and for a scorecard's points."""

from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from dritr_models.files import rule_v1 as v1

Comparison = Literal[">=", ">", "<=", "<", "=", "!="]


class Factor(v1.Factor):
    step: tuple[Comparison, float] | None = None

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if self.step and (self.knots or self.level is not None):
            raise ValueError(f"a step of {self.covariate!r} cannot have a level or knots")
        return self


class Feature(v1.Record):
    name: str
    factors: tuple[Factor, ...]


class Points(v1.Record):
    """A feature's points are ``coefficient * per / worth``."""

    worth: PositiveFloat
    per: tuple[PositiveFloat | None, ...]
    """None for a yes-or-no feature, where it counts as 1."""
    filled: tuple[str, ...] = ()
    """The covariates that some fitting rows lacked."""
