"""Version 2 of the instance file, which docs/audit.md describes, and the upgrade from version 1.

These records are the format, apart from the classes in memory so that those can change. Once it is
released, a field keeps its name and meaning.
"""

from typing import Annotated, Literal, Self

from pydantic import Field

from dritr_models.files import instance_v1 as v1
from dritr_models.files import rule_v2
from dritr_models.files.rule_v1 import Label, Record

MAX_MEGABYTES = 200


class _OnArm(Record):
    arm: Label | None = None


class Bounds(_OnArm, v1.Bounds): ...


class Sign(_OnArm, v1.Sign): ...


class Fix(_OnArm, v1.Fix): ...


class LinearConstraint(_OnArm, v1.LinearConstraint): ...


class Shrink(_OnArm, v1.Shrink): ...


class AtMost(_OnArm, v1.AtMost): ...


class IntegerPoints(_OnArm, v1.IntegerPoints): ...


Edit = Bounds | Sign | Fix | LinearConstraint | Shrink | AtMost | IntegerPoints


class Reference(v1.Outcome):
    """From three arms on, each arm but the first has an intercept and a row of coefficients."""

    intercept: float | list[float]
    coefficients: list[float] | list[list[float]]


class Patients(v1.Patients):
    contrasts: list[list[float]] = [[0.0], [1.0]]
    mixing: list[list[float]] | None = None


class Regression(v1.Regression):
    pairs: list[tuple[int, int]] | None = None


class Decisions(v1.Robust):
    losses: list[list[float]]
    all_pairs: bool = False


class InstanceFile(v1.Model):
    version: Literal[2] = 2
    rule: rule_v2.Rule
    edits: list[Annotated[Edit, Field(discriminator="kind")]] = []
    reference: Reference | None = None
    problem: Annotated[Regression | Decisions, Field(discriminator="kind")]
    patients: Patients

    @classmethod
    def upgrade(cls, old: v1.InstanceFile) -> Self:
        fields = old.model_dump(exclude={"version"})
        fields["rule"] = rule_v2.Rule.upgrade(old.rule)
        if isinstance(old.problem, v1.Decisions):
            fields["problem"]["losses"] = [[x, -x] for x in fields["problem"].pop("effect")]
        return cls.model_validate(fields)
