"""`loss="auto"`: squared loss, unless Huber's is more precise and estimates the same thing.

Huber's loss gives the mean effect only if both arms have errors of the same shape. Hausman's test
alone cannot vouch for that: three patients badly harmed among fifty inflate its standard error, and
so hide themselves. A rare harm lengthens one arm's tail only. So noise is measured here in the arm
with the lighter tail, and never from a single patient.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import bdtrc, chdtrc

from dritr_models.core.arrays import Array, Mask, effective_size
from dritr_models.core.losses import Loss
from dritr_models.methods.a_learning.sandwich import Regression, derivatives, influences

_FEWEST_IN_ARM = 8
_WORTHWHILE = 1.1
"""The variance of squared loss over Huber's, below which there is nothing to gain."""
_OVERWHELMING = 3.5
"""The same ratio, above which even arms of one shape have tails that differ widely by chance."""
_FARTHEST, _LOPSIDED = 40, 0.02
"""How many far outcomes on a side are counted by arm, and the level that the arms share."""
_COSTLY = 8.0
"""The arms' typical ratio, above which a false alarm costs so much that this level falls."""
_FAR, _SUSPECT, _WILD = 3.0, 40.0, 400.0
"""Sizes of a residual, in units of δ, which is 1.345 robust SDs."""
_PATIENTS_PER_ERROR, _MOST_ERRORS = 90, 3.5
"""How many standard errors apart the arms' tails may lie. A small trial gets less room, since it
holds few harmed patients and so can rule little out."""
_LEAST_NOISE = 0.1
"""The variance allowed to an empty tail, as a share of Huber's."""


@dataclass(frozen=True)
class HuberCase:
    """Whether to use Huber's loss, and why, in words that follow "because"."""

    robust: bool
    reason: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Arm:
    """One arm's residuals, in units of δ."""

    size: Array
    shares: Array

    @property
    def robust_variance(self) -> float:
        inside = self.shares @ (np.abs(self.size) < 1)
        return float(self.shares @ self.size.clip(-1, 1) ** 2 / inside**2) if inside else math.inf

    @property
    def gain(self) -> float:
        """The variance of the mean over Huber's, with the farthest patient drawn in to the next."""
        reach = np.partition(np.abs(self.size), -2)[-2]
        size, robust = self.size.clip(-reach, reach), self.robust_variance
        return float(self.shares @ (size - self.shares @ size) ** 2 / robust) if robust else 1.0

    @property
    def is_overwhelming(self) -> bool:
        is_two_sided = min(self.size.max(), -self.size.min()) > _FAR
        return bool(is_two_sided and self.gain > _OVERWHELMING)

    def tail(self, side: int) -> tuple[float, float]:
        """The mean of what Huber discounts on one side, and its mean square, two rows drawn in."""
        excess = np.maximum(side * self.size - 1, 0)
        drawn_in = np.minimum(excess, np.partition(excess, -3)[-3])
        return float(self.shares @ excess), float(self.shares @ drawn_in**2)


def weigh_huber(regression: Regression, loss: Loss, theta: Array) -> HuberCase:
    """Whether the Huber fit `theta` should replace least squares."""
    trial, residual = regression.trial, regression.problem.residual(theta)
    if trial.received.sum(axis=0).min() < _FEWEST_IN_ARM:
        return HuberCase(False, "an arm has too few patients to show the shape of its errors")
    size, notes, is_wild = residual / loss.upper, tuple[str, ...](), False
    second, first = np.argpartition(np.abs(size), -2)[-2:]
    if abs(size[first]) > max(_SUSPECT, 10 * abs(size[second])):
        is_wild = abs(size[first]) > _WILD
        notes = (
            f"The outcome at position {trial.rows[first]} lies {1.345 * abs(size[first]):,.0f} "
            "robust SDs from its fit, far beyond any other. Check it for a recording error.",
        )
    if is_wild:
        size[first] = 0.0  # it says nothing of its arm's tail
    arms = [
        _Arm(size[rows], trial.weights[rows] / trial.weights[rows].sum())
        for rows in trial.received.T
    ]
    shared = min(arm.gain for arm in arms)
    if shared < _WORTHWHILE and not is_wild:
        reason = "at least one arm's errors have light tails, so Huber loss has no safe gain"
        return HuberCase(False, reason, notes)

    gain, p = _compare(regression, loss, theta, residual)
    # The heavier the tails that both arms share, the more a false alarm costs.
    if p < max(0.2 / max(shared, 1.0) ** 2, 1e-4):
        reason = f"the Huber fit differs from the mean's by more than chance (p = {p:.2g})"
        return HuberCase(False, reason, notes)
    typical = math.prod(arm.gain for arm in arms) ** (1 / len(arms))
    are_overwhelming = typical > _COSTLY and all(arm.is_overwhelming for arm in arms)
    are_alike = are_overwhelming or _tails_match(arms)
    if not is_wild and (not are_alike or _is_lopsided(size, trial.received, typical)):
        reason = "the arms' extreme outcomes may differ, and Huber loss would discount them"
        return HuberCase(False, reason, notes)
    if gain < _WORTHWHILE:
        return HuberCase(False, "Huber loss is no more precise", notes)
    cause = "one outcome is wild" if is_wild else "both arms have heavy tails"
    reason = (
        f"{cause}; Huber loss has {1 / gain:.2g} times the variance of squared loss, and agrees "
        f"with it within sampling error (p = {p:.2g})"
    )
    return HuberCase(True, reason, notes)


def _tails_match(arms: list[_Arm]) -> bool:
    """Whether Huber discounts about as much in each arm, above the fit and again below it."""
    counts = np.array([effective_size(arm.shares) for arm in arms])
    errors = min(counts.min() / _PATIENTS_PER_ERROR, _MOST_ERRORS)
    least = _LEAST_NOISE * np.mean([arm.robust_variance for arm in arms])
    for side in (-1, 1):
        means, noises = np.transpose([arm.tail(side) for arm in arms])
        if np.ptp(means) > errors * math.sqrt((noises.min() + least) * (1 / counts).sum()):
            return False
    return True


def _is_lopsided(size: Array, received: Mask, gain: float) -> bool:
    """Whether one arm holds too many of the farthest outcomes. No tail is too heavy for a count."""
    level = _LOPSIDED / received.shape[1] / max(gain / _COSTLY, 1.0) ** 3
    for side in (-size, size):
        far = np.flatnonzero(side > _FAR)
        counts = received[far[np.argsort(-side[far])[:_FARTHEST]]].cumsum(axis=0).astype(int)
        chances = bdtrc(counts - 1, counts.sum(axis=1, keepdims=True), received.mean(axis=0))
        if (chances < level).any():
            return True
    return False


def _compare(
    regression: Regression, loss: Loss, theta: Array, residual: Array
) -> tuple[float, float]:
    """The variance of least squares over Huber's, and the p-value of Hausman's test."""
    problem, width = regression.problem, regression.problem.space.rule_width
    design, weights = problem.design, problem.weights
    step = linalg.pinvh(design.gram(weights)) @ design.weighted_sum(weights * residual)
    # Residuals under the null: Huber's contrast, with the baseline moved to the mean.
    centred = residual - design.times(np.append(np.zeros(width), step[width:]))
    plain = influences(regression, theta, centred, np.ones(len(centred)))
    robust = influences(regression, theta, *derivatives(loss, residual, weights))
    gain = float(np.vdot(plain, plain)) / max(float(np.vdot(robust, robust)), 1e-300)

    plain -= robust
    variance, gap = plain.T @ plain, step[:width]
    # A harm that can strike anyone shows in the average effect, and a joint test would dilute it.
    intercepts = slice(None, None, problem.space.size)
    average = _wald(gap[intercepts], variance[intercepts, intercepts])
    return gain, min(2 * min(average, _wald(gap, variance)), 1.0)


def _wald(estimate: Array, variance: Array) -> float:
    inverse, rank = linalg.pinvh(variance, return_rank=True)
    return float(chdtrc(max(rank, 1), estimate @ inverse @ estimate))
