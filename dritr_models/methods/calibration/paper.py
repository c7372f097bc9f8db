"""The choice of Mo, Qi and Liu (2021): the rule of a path that does best on a target's sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.methods.calibration.path import RulePath


@dataclass(frozen=True, eq=False)
class Standings:
    """Each rule's value on a sample. `decisions` and `followed` have a column for each rule."""

    path: RulePath
    values: Array
    influence: Array
    """Each row's part in the error of each value."""

    @classmethod
    def by_effects(cls, path: RulePath, decisions: Index, gains: Array, weights: Array) -> Self:
        """CTE-DR-ITR: the mean of the predicted `gains`."""
        worth, shares = np.take_along_axis(gains, decisions, axis=1), weights / weights.sum()
        values = shares @ worth
        return cls(path, values, shares[:, None] * (worth - values))

    @classmethod
    def by_outcomes(cls, path: RulePath, followed: Mask, benefit: Array, weights: Array) -> Self:
        """RCT-DR-ITR: the mean benefit of each rule's followers, by inverse-probability weights."""
        shares = followed * weights[:, None]
        total = shares.sum(axis=0)
        shares /= np.where(total > 0, total, 1.0)
        # A rule that no patient followed has no estimate, and ranks last.
        values = np.where(total > 0, benefit @ shares, benefit.min())
        return cls(path, values, shares * (benefit[:, None] - values))

    @property
    def gains(self) -> Array:
        """Each rule's lead over the standard ITR."""
        return self.values - self.values[self.path.standard]

    @property
    def se(self) -> Array:
        return np.linalg.norm(self.influence - self.influence[:, [self.path.standard]], axis=0)

    @property
    def best(self) -> int:
        """Rules that decide alike on the sample tie, and the smallest c then wins."""
        relative = self.gains / (np.abs(self.gains).max() or 1.0)
        return int(np.lexsort((self.path.c, -relative.round(9)))[0])
