"""Version 2 of the rule file, which docs/data.md describes, and the upgrade from version 1.

These records are the format, apart from the classes in memory so that those can change. Once it is
released, a field keeps its name and meaning.
"""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dritr_models.files import rule_v1 as v1
from dritr_models.files.rule_cards import Feature, Points
from dritr_models.files.rule_v1 import Label, Record, Solution

MAX_MEGABYTES = 10
ByArm = dict[str, float | str]


class Covariate(v1.Covariate):
    range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _has_a_fill(self) -> Self:
        is_category = self.kind == "category"
        if self.fill not in self.levels if is_category else isinstance(self.fill, str):
            raise ValueError(f"the fill of {self.name!r} is not one of its values")
        return self


class Linear(Record):
    """Each arm has an intercept, and a list with a coefficient for each feature."""

    kind: Literal["linear"] = "linear"
    features: Annotated[tuple[Feature, ...], Field(max_length=1_000)]
    intercepts: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]
    points: Points | None = None

    def check(self, arm_count: int, covariates: dict[str, Covariate]) -> None:
        shape = [len(self.intercepts), *map(len, self.coefficients)]
        if shape != [arm_count] + [len(self.features)] * arm_count:
            raise ValueError("each arm needs an intercept, and one coefficient for each feature")
        if self.points and len(self.points.per) != len(self.features):
            raise ValueError("a scorecard needs one amount for each feature")
        if self.intercepts[0] or any(self.coefficients[0]):
            raise ValueError("the first arm's score must be 0")
        for feature in self.features:
            if not feature.factors:
                raise ValueError(f"{feature.name!r} has no factors")
            for factor in feature.factors:
                found, knots = covariates.get(factor.covariate), factor.knots or (0, 1, 2)
                if found is None or factor.level not in (found.levels or (None,)):
                    raise ValueError(f"{feature.name!r} uses an unknown covariate or level")
                if not -math.inf < knots[0] < knots[1] < knots[2] < math.inf:
                    raise ValueError(f"the knots of {feature.name!r} do not rise")


class Leaf(Record):
    arm: Annotated[int, Field(ge=0)]
    share: Annotated[float, Field(ge=0, le=1)]


class Split(Record):
    """A patient goes to `yes` with a number at most `threshold`, or a category among `levels`."""

    covariate: str
    threshold: float | None = None
    is_date: bool = False
    levels: tuple[str, ...] = ()
    other_levels: tuple[str, ...] = ()
    missing: bool | None = None
    """The answer for a missing cell, whatever the threshold says of the covariate's fill."""
    yes: "Split | Leaf"
    no: "Split | Leaf"


class Tree(Record):
    """A leaf names its arm by its place among the rule's arms."""

    kind: Literal["tree"] = "tree"
    arm_count: int
    root: Split | Leaf

    def check(self, arm_count: int, covariates: dict[str, Covariate]) -> None:
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Leaf):
                if not node.arm < arm_count == self.arm_count:
                    raise ValueError("the tree's arms are not the rule's")
                continue
            waiting += [node.yes, node.no]
            if (found := covariates.get(node.covariate)) is None:
                raise ValueError(f"the tree asks about an unknown covariate, {node.covariate!r}")
            yes, no = set(node.levels), set(node.other_levels)
            if found.kind == "category":
                is_sound = bool(yes and no) and not yes & no and yes | no <= set(found.levels)
            else:
                is_sound = not yes | no and node.is_date == (found.kind == "date")
            if not is_sound or (node.threshold is None) != (found.kind == "category"):
                raise ValueError(f"the question about {node.covariate!r} does not fit its values")


class Rule(Record):
    method: str
    aim: str
    arms: Annotated[tuple[Label, ...], Field(min_length=2, max_length=10)]
    higher_is_better: bool
    policy: Annotated[Linear | Tree, Field(discriminator="kind")]
    """The rule's shape, which its `kind` names."""
    covariates: tuple[Covariate, ...]
    columns: tuple[str, ...]
    missing_codes: dict[str, tuple[float | str, ...]] = {}
    sources: dict[str, str | float | ByArm] = {}
    settings: dict[str, Label | ByArm | None] = {}
    edits: tuple[str, ...] = ()
    solution: Solution | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(set(self.arms)) < len(self.arms):
            raise ValueError("the arms must have different labels")
        self.policy.check(len(self.arms), {x.name: x for x in self.covariates})
        return self

    @classmethod
    def upgrade(cls, old: v1.Rule) -> Self:
        fields = old.model_dump()
        intercept, coefficients = fields.pop("intercept"), fields.pop("coefficients")
        policy = Linear(
            features=fields.pop("features"),
            intercepts=(0.0, intercept),
            coefficients=((0.0,) * len(coefficients), coefficients),
        )
        return cls(**fields, policy=policy)


class RuleFile(Record):
    format: Literal["dritr-rule"] = "dritr-rule"
    version: Literal[2] = 2
    rule: Rule

    @classmethod
    def upgrade(cls, old: v1.RuleFile) -> Self:
        return cls(rule=Rule.upgrade(old.rule))
