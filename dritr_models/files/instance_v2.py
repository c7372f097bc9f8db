"""Version 2 of the instance file, which docs/audit.md describes, and the upgrade from version 1.

These records are the format, apart from the classes in memory so that those can change. Once it is
released, a field keeps its name and meaning.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from dritr_models.files import instance_v1 as v1
from dritr_models.files import rule_v2
from dritr_models.files.rule_v1 import Label, Record

MAX_MEGABYTES = 200
_PARTS = ("above[", "below[", "core[", "inside[")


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
    row_scales: list[Annotated[float, Field(gt=0)]] | None = None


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
        if old.form == "convex" and old.changes is not None:
            _restate_parts(fields["changes"], old.patients.unit)
        return cls.model_validate(fields)


def _restate_parts(changes: dict[str, Any], unit: float) -> None:
    """Version 1 held the parts of a residual divided by `unit`, and not in the outcome's units."""

    def restate(tokens: list[v1.Token]) -> list[v1.Token]:
        restated: list[v1.Token] = []
        for token in tokens:
            is_part = isinstance(token, str) and token.startswith(_PARTS)
            restated += [1 / unit, token, ("multiply", 2)] if is_part else [token]
        return restated

    for label, domain in list(changes["variables"].items()):
        if not label.startswith(_PARTS):
            continue
        if domain["integer"]:
            whole = f"whole {label}"
            changes["variables"][whole], domain["integer"] = {"integer": True}, False
            body = [label, whole, ("negate", 1), ("sum", 2)]
            changes["constraints"][whole] = {"lower": 0.0, "body": body, "upper": 0.0}
        for side in ("lower", "upper", "fixed"):
            if domain[side] is not None:
                domain[side] *= unit
    for row in changes["constraints"].values():
        row["body"] = restate(row["body"])
    for name in ("loss", "penalty", "objective"):
        if changes[name] is not None:
            changes[name] = restate(changes[name])
