"""A fitted rule: it scores new patients, prints for a clinician, and saves as small JSON."""

import textwrap
from dataclasses import asdict, dataclass, field, replace
from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.core.quiet import warn
from dritr_models.core.solution import Solution, Status
from dritr_models.core.space import Arms
from dritr_models.data.features import Covariate, Feature, read_covariates
from dritr_models.data.inputs import Sources
from dritr_models.data.missing_codes import MissingCodes, codes_of, empty_codes
from dritr_models.data.ranges import note_outside
from dritr_models.data.tables import as_frame, get_column
from dritr_models.files import rule_v1, rule_v2
from dritr_models.files.documents import FilePath, read_document, write_text
from dritr_models.rules.linear import Linear
from dritr_models.rules.policy import POLICIES, Policy
from dritr_models.rules.tree import Tree

Setting = bool | int | float | str | dict[str, float | str] | None


class _OtherShapeError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr` and a notebook's display work on any rule."""


@dataclass(frozen=True, repr=False)
class Rule:
    """Recommends one of `arms` for each patient: the one to which `policy` gives the top score."""

    method: str
    aim: str
    """What the rule was fitted to improve, in words."""
    arms: Arms
    higher_is_better: bool
    policy: Policy
    covariates: tuple[Covariate, ...]
    columns: tuple[str, ...]
    """Every column of the fitting table, in order, to read arrays by position."""
    missing_codes: MissingCodes = field(default_factory=dict)
    """The values that stand for a missing cell, by column. Those of "*" hold in every column."""
    sources: Sources = field(default_factory=dict)
    """The names of the outcome ("y"), "treatment", "propensity", "sample_weight", "clusters";
    the outcome's "event" label; and digests of the fitting rows, "sample" and "target_sample"."""
    settings: dict[str, Setting] = field(default_factory=dict)
    """The method's parameters as they were used, after any tuning."""
    edits: tuple[str, ...] = ()
    solution: Solution | None = None

    @property
    def direction(self) -> str:
        """Which outcomes are better, as a sentence that names any event."""
        outcome = self.sources.get("y", "outcome")
        if "horizon" in self.settings:
            event = "the event"
            if "event" in self.sources:
                event = f"{self.sources.get('status', 'status')} = {self.sources['event']}"
            return (
                f"A {'longer' if self.higher_is_better else 'shorter'} time to {event} is better."
            )
        if "event" not in self.sources:
            return f"{'Higher' if self.higher_is_better else 'Lower'} {outcome} is better."
        better = "More" if self.higher_is_better else "Fewer"
        return f"The event is {outcome} = {self.sources['event']}. {better} events are better."

    @property
    def linear(self) -> Linear:
        if not isinstance(self.policy, Linear):
            raise _OtherShapeError(
                f"A {self.method} rule has no coefficients. Print it to read it."
            )
        return self.policy

    @property
    def tree(self) -> Tree:
        if not isinstance(self.policy, Tree):
            raise _OtherShapeError(
                f"A {self.method} rule has no leaves. For a tree, use PolicyTree."
            )
        return self.policy

    @property
    def leaves(self) -> pd.DataFrame:
        """A tree's leaves: each one's condition, its arm, and its share of the fitting rows."""
        rows = [(words, self.arms[leaf.arm], leaf.share) for leaf, words in self.tree.leaves]
        return pd.DataFrame(rows, columns=["condition", "arm", "share"])

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.linear.features

    @property
    def coef(self) -> Any:
        """A Series by name, in original units; from three arms, a table with a column for each."""
        names, slopes = [feature.name for feature in self.features], self.linear.table[:, 1:]
        if len(self.arms) == 2:
            return pd.Series(slopes[1], names, name="coef")
        return pd.DataFrame(slopes.T, names, list(self.arms))

    @property
    def intercept(self) -> Any:
        """A number; from three arms, a Series by arm."""
        if len(self.arms) == 2:
            return self.linear.rows[1][0]
        return pd.Series(self.linear.table[:, 0], list(self.arms), name="intercept")

    def scores(self, X: Any) -> Array:
        """A column for each arm. Columns of `X` are matched by name, and others are ignored."""
        frame, needs = as_frame(X, self.columns), self.policy.needs
        covariates = [c for c in self.covariates if c.name in needs]
        cells = {c.name: get_column(frame, c.name, "Covariate") for c in covariates}
        cells = {
            name: empty_codes(x, codes_of(self.missing_codes, name)) for name, x in cells.items()
        }
        values, notes = read_covariates(pd.DataFrame(cells, copy=False), covariates)
        for c in covariates:
            if c.range is not None:
                notes += note_outside(cells[c.name], values[c.name], c.range, c.kind == "date")
        for note in notes:
            warn(note, stacklevel=3)
        return self.policy.scores(covariates, values, len(frame))

    def decision_function(self, X: Any) -> Any:
        """The second arm's score; from three arms, a DataFrame with a column for each."""
        scores = self.scores(X)
        if len(self.arms) == 2:
            return scores[:, 1]
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame(scores, index, list(self.arms))

    def predict(self, X: Any) -> NDArray[Any]:
        """Each patient's recommended arm, in the user's own labels."""
        return self.labels(self.scores(X).argmax(axis=1))

    def labels(self, arms: Index) -> NDArray[Any]:
        kinds = set(map(type, self.arms))
        return np.array(self.arms, dtype=None if len(kinds) == 1 and str not in kinds else object)[
            arms
        ]

    def with_coefficients(self, table: Array, solution: Solution | None) -> "Rule":
        """This linear rule with another row of intercept and coefficients for each arm."""
        return replace(self, policy=Linear.of(self.features, table), solution=solution)

    def save(self, path: FilePath) -> None:
        """Write the rule as JSON. The file holds no patient rows, and no solver log."""
        write_text(path, rule_v2.RuleFile(rule=self.to_record()).model_dump_json(indent=1) + "\n")

    def to_record(self) -> rule_v2.Rule:
        fields = {name: getattr(self, name) for name in rule_v2.Rule.model_fields}
        fields["policy"] = self.policy.to_record()
        fields["covariates"] = tuple(map(asdict, self.covariates))
        if self.solution is not None:  # without its times, one fit always gives the same bytes
            kept = rule_v1.Solution.model_fields.keys() - {"log", "seconds", "solver_seconds"}
            solution = {name: getattr(self.solution, name) for name in kept}
            fields["solution"] = solution | {"status": self.solution.status.value}
        return rule_v2.Rule.model_validate(fields)

    @classmethod
    def from_record(cls, record: rule_v2.Rule) -> Self:
        fields = dict(record)
        fields["policy"] = POLICIES[record.policy.kind].from_record(record.policy)
        fields["covariates"] = tuple(Covariate(**dict(x)) for x in record.covariates)
        if record.solution is not None:
            solution = Solution(**dict(record.solution))
            fields["solution"] = replace(solution, status=Status(solution.status))
        return cls(**fields)

    def __repr__(self) -> str:
        heading, formula = self.policy.describe(self.arms)
        if isinstance(self.policy, Linear) and self.policy.points:
            used = [c for c in self.covariates if c.name in self.policy.needs]
            formula = "\n".join([formula, *self.policy.points.legend(used)])
        if "event" in self.sources:
            heading += f"\n{self.direction}"
        return f"{heading}\n\n{textwrap.indent(formula, '  ')}".rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def load_rule(path: FilePath) -> Rule:
    """Read a rule that ``Rule.save`` or ``dritr fit`` wrote, in this release or an earlier one."""
    file = read_document(path, "rule", rule_v2.RuleFile, [rule_v1.RuleFile], rule_v2.MAX_MEGABYTES)
    return Rule.from_record(file.rule)
