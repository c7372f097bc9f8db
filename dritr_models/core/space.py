"""The linear rules on some features, and the coordinates in which a model holds them.

A rule gives each arm a score, and the largest wins. Only differences matter, so the first arm's
score is 0. `theta` holds one block of standardised coefficients for each of the other arms,
followed by any coefficients that are not part of the rule, such as A-learning's baseline.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dritr_models.core.arrays import Array, Index

Label = bool | int | float | str
Arms = tuple[Label, ...]


def against(reference: int, arm_count: int) -> Array:
    """Contrasts in which each block of `theta` is one arm's lead over the arm `reference`."""
    leads = np.delete(np.eye(arm_count), reference, axis=1)
    return leads - leads[0]


def even_contrasts(arm_count: int) -> Array:
    """Contrasts in which the size of `theta` measures all pairs of arms alike."""
    others = arm_count - 1
    root = (np.eye(others) + (np.sqrt(arm_count) - 1) / others) / np.sqrt(2)
    return np.vstack([np.zeros(others), root])


@dataclass(frozen=True, eq=False)
class RuleSpace:
    """The features of a rule, and the map from `theta` to the user's units."""

    names: tuple[str, ...]
    covariates: tuple[tuple[str, ...], ...]
    """The user's columns that each feature is made of."""
    center: Array
    spread: Array
    features: Array
    """A column of ones, then the features that `theta` multiplies, for every patient."""
    patients: Index
    """The position in the user's table of each row of `features`."""
    arms: Arms = (0, 1)
    contrasts: Array = field(default_factory=lambda: against(0, 2))
    """Each block's part in each arm's score: a row for each arm, the first all 0."""
    mixing: Array | None = None
    """Takes a block to the coefficients of the standardised features, where the two differ."""
    unit: float = 1.0
    """The size of one unit of ``features @ block`` in the rule's own score."""
    extra_names: tuple[str, ...] = ()
    """The names of the coefficients that follow the rule's in `theta`."""
    row_scales: Array | None = None
    """What each patient's row of a regression was divided by, besides `unit`."""

    @property
    def size(self) -> int:
        """The length of one block: the intercept, and a slope for each feature."""
        return len(self.names) + 1

    @property
    def rule_width(self) -> int:
        return self.size * (len(self.arms) - 1)

    @property
    def width(self) -> int:
        return self.rule_width + len(self.extra_names)

    @cached_property
    def slopes(self) -> Index:
        """The places of the rule's slopes in `theta`."""
        return np.flatnonzero(np.arange(self.rule_width) % self.size)

    def mix(self, standardised: Array) -> Array:
        """Rows of standardised features, ones first, as `theta` multiplies them."""
        return standardised if self.mixing is None else (self.mixing.T @ standardised.T).T

    def by_arm(self, theta: Array) -> Array:
        """Each arm's coefficients on `features`."""
        return self.contrasts @ theta[: self.rule_width].reshape(-1, self.size)

    def from_arms(self, by_arm: Array) -> Array:
        """The rule's part of `theta`, for scores whose first arm's need not be 0."""
        return np.linalg.solve(self.contrasts[1:], by_arm[1:] - by_arm[0]).ravel().astype(float)

    def scores(self, features: Array, theta: Array) -> Array:
        """Each arm's score, before `unit`, for rows like those of `features`."""
        return (self.by_arm(theta) @ features.T).T

    def decide(self, features: Array, theta: Array) -> Index:
        """Each row's arm. The earlier arm wins a tie."""
        return self.scores(features, theta).argmax(axis=1)

    def leads(self, features: Array, arms: Index, rivals: Index) -> Array:
        """The matrix that takes `theta` to each row's score for its arm, less its rival's."""
        factors = self.contrasts[arms] - self.contrasts[rivals]
        return (factors[:, :, None] * features[:, None, :]).reshape(-1, self.rule_width)

    def to_original(self, theta: Array) -> Array:
        """A row for each arm: its intercept and coefficients in the user's units."""
        table = self.by_arm(theta) if self.mixing is None else self.by_arm(theta) @ self.mixing.T
        table = self.unit * table / np.append(1.0, self.spread)
        table[:, 0] -= table[:, 1:] @ self.center
        return table

    def to_scaled(self, original: Array) -> Array:
        """The rule's part of `theta`."""
        table = original * np.append(1.0, self.spread) / self.unit
        table[:, 0] += original[:, 1:] @ self.center / self.unit
        if self.mixing is not None:
            table = np.linalg.solve(self.mixing, table.T).T
        return self.from_arms(table)
