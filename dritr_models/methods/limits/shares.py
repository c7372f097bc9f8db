"""Shares of patients: those that a budget caps, and those that a rate gap compares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.design import Design
from dritr_models.formulations.capacity import RateGap

ROUNDING = 1e-12
"""How far floating point can carry a share past its limit."""


def lead_of(arms: Mask, scores: Array) -> Array:
    """Each patient's best score among `arms`, less their best among the others."""
    return scores[:, arms].max(axis=1) - scores[:, ~arms].max(axis=1)


@dataclass(frozen=True, eq=False)
class Patients:
    """Some patients' features, as `theta` multiplies them, and their weights."""

    features: Array
    weights: Array

    def share(self, chosen: Mask) -> float:
        return float(self.weights @ chosen / self.weights.sum())

    def cut(self, score: Array, budget: float, tie: float) -> float:
        """The lowest threshold with at most `budget` above it, clear of every score and tie."""
        order = np.argsort(-score)
        ranked, shares = score[order], np.cumsum(self.weights[order]) / self.weights.sum()
        fitting = int(shares.searchsorted(budget + ROUNDING, side="right"))
        gaps = np.flatnonzero(-np.diff(ranked[: fitting + 1]) > 4 * tie)
        if len(gaps):
            return float(ranked[gaps[-1] : gaps[-1] + 2].mean())
        return float(ranked[0] + max(1e-3 * (ranked[0] - ranked[-1] or 1.0), 4 * tie))


@dataclass(frozen=True, eq=False)
class Grouping:
    """Patients in the groups whose rates of one arm a rate gap compares. Code -1 is in none."""

    gap: RateGap
    arms: Mask
    patients: Patients
    codes: Index

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes + 1, self.patients.weights)[1:].astype(float)

    def rates(self, chosen: Mask) -> Array:
        """The share `chosen` in each group; NaN if it has no patient here."""
        treated = np.bincount(self.codes + 1, self.patients.weights * chosen)[1:]
        return treated / np.where(self.sizes > 0, self.sizes, np.nan)

    def tilt(self, high: int, low: int, used: Mask) -> Array:
        """The score of spread 1, on the `used` features, that best tells two groups apart."""
        design, weights = Design.dense(self.patients.features), self.patients.weights
        sides = (self.codes == high) / self.sizes[high] - (self.codes == low) / self.sizes[low]
        gram = design.gram(weights / weights.sum()) * np.outer(used, used)
        theta = used * np.linalg.lstsq(gram, design.weighted_sum(weights * sides))[0]
        return theta / (abs(float(theta @ gram @ theta)) ** 0.5 or 1.0)
