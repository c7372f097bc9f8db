"""What a rule's shape must offer, whether it is a linear score or something else."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from dritr_models.core.arrays import Array, Index
from dritr_models.core.space import Arms
from dritr_models.data.encoding import Encoding
from dritr_models.data.features import Covariate
from dritr_models.files import rule_v2
from dritr_models.rules.linear import Linear
from dritr_models.rules.tree import Tree

POLICIES: dict[str, Any] = {"linear": Linear, "tree": Tree}
"""Each policy, by the `kind` that names it in a file."""


class Policy(Protocol):
    """Gives each patient a score for each arm. The largest wins, and the earlier arm wins a tie."""

    @property
    def covariates(self) -> set[str]:
        """The covariates that it names."""

    @property
    def needs(self) -> set[str]:
        """Those of them that the scores depend on."""

    def scores(
        self, covariates: Sequence[Covariate], values: Mapping[str, Array | Index], count: int
    ) -> Array:
        """A column for each arm, the first all 0, for `count` patients with these `values`."""

    def encoded_scores(self, encoding: Encoding, features: Array) -> Array:
        """The same, for standardised rows in the encoding that it was fitted with."""

    def describe(self, arms: Arms) -> tuple[str, str]:
        """A sentence on how to choose an arm, and any formula that it refers to."""

    def to_record(self) -> rule_v2.Linear | rule_v2.Tree:
        """Its part of the rule file."""
