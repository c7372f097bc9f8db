"""`loss="auto"`: squared loss, unless Huber's is more precise and estimates the same thing.

Huber's loss gives the mean effect only if both arms have errors of the same shape. A test alone
cannot vouch for that: three patients badly harmed among fifty are "within sampling error". So
Huber must also show that the extreme outcomes it discounts occur in both arms.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import chdtrc

from dritr_models.core.arrays import Array, effective_size
from dritr_models.core.losses import Loss
from dritr_models.inference.sandwich import Regression, derivatives, influences

_FEWEST_IN_ARM = 8
_WORTHWHILE = 1.1
"""The variance of squared loss over Huber's, below which there is nothing to gain."""
_LIGHT, _EXTREME, _WILD = 3.0, 5.0, 40.0
"""Sizes of a residual, in units of δ, which is 1.345 robust SDs."""


@dataclass(frozen=True)
class HuberCase:
    """Whether to use Huber's loss, and why, in words that follow "because"."""

    robust: bool
    reason: str
    notes: tuple[str, ...] = ()


def weigh_huber(regression: Regression, loss: Loss, theta: Array) -> HuberCase:
    """Whether the Huber fit `theta` should replace least squares."""
    trial, residual = regression.trial, regression.problem.residual(theta)
    if not _FEWEST_IN_ARM <= trial.treated.sum() <= len(trial) - _FEWEST_IN_ARM:
        return HuberCase(False, "an arm has too few patients to show the shape of its errors")
    size, weights = residual / loss.upper, trial.weights
    wild, notes = _lone_wild_row(size), tuple[str, ...]()
    if wild is not None:
        weights = np.where(np.arange(len(size)) == wild, 0.0, weights)
        notes = (
            f"The outcome at position {trial.rows[wild]} lies {1.345 * abs(size[wild]):,.0f} "
            "robust SDs from its fit, far beyond any other. Check it for a recording error.",
        )
    arms = [(size[rows], weights[rows]) for rows in (trial.treated == 0, trial.treated == 1)]
    gains = [_gain(*arm) for arm in arms]
    if wild is None and max(gains) < _WORTHWHILE:
        return HuberCase(False, "the errors have light tails, so Huber loss is no more precise")

    lopsided = _arm_with_own_tail(arms, gains)
    if lopsided is not None:
        reason = (
            f"arm {trial.arms[lopsided]} alone has extreme outcomes, which Huber would discount"
        )
        return HuberCase(False, reason, notes)
    if wild is None and min(gains) < _WORTHWHILE:
        reason = "Huber loss is more precise in one arm only, and so might miss the mean effect"
        return HuberCase(False, reason)

    gain, p = _compare(regression, loss, theta, residual)
    # The heavier the tails that both arms share, the more a false alarm costs.
    if p < max(0.2 / max(min(gains), 1.0) ** 2, 1e-4):
        reason = f"the Huber fit differs from the mean's by more than chance (p = {p:.2g})"
        return HuberCase(False, reason, notes)
    if gain < _WORTHWHILE:
        return HuberCase(False, "Huber loss is no more precise", notes)
    cause = "both arms have heavy tails" if wild is None else "one outcome is wild"
    reason = (
        f"{cause}; Huber loss has {1 / gain:.2g} times the variance of squared loss, and agrees "
        f"with it within sampling error (p = {p:.2g})"
    )
    return HuberCase(True, reason, notes)


def _lone_wild_row(size: Array) -> int | None:
    """One row so far beyond all others that it says nothing of its arm's tail."""
    second, first = np.argpartition(np.abs(size), -2)[-2:]
    return int(first) if abs(size[first]) > max(_WILD, 10 * abs(size[second])) else None


def _gain(size: Array, weights: Array) -> float:
    """The variance of one arm's mean over that of its Huber location."""
    shares = weights / weights.sum()
    robust = shares @ size.clip(-1, 1) ** 2
    inside = shares @ (np.abs(size) < 1)
    return float(shares @ (size - shares @ size) ** 2 * inside**2 / robust) if robust else 1.0


def _arm_with_own_tail(arms: list[tuple[Array, Array]], gains: list[float]) -> int | None:
    """An arm whose mean is moved by extreme outcomes, on a side where the other arm has none."""
    error = math.sqrt(sum(1 / effective_size(weights) for _, weights in arms)) / 1.345
    for side in (-1, 1):
        for code, (size, weights) in enumerate(arms):
            other, counted = arms[1 - code]
            reach = (side * other[counted > 0]).max()
            far = (side * size > max(_EXTREME, 2 * reach)) & (weights > 0)
            shift = side * (weights[far] @ size[far]) / weights.sum()
            # The heavier the other arm's tails, the more such rows chance alone can bring.
            needed = 1 if reach < _LIGHT else 2 if gains[1 - code] < 3 else 8
            if shift > 1.5 * error and np.count_nonzero(far) >= needed:
                return code
    return None


def _compare(
    regression: Regression, loss: Loss, theta: Array, residual: Array
) -> tuple[float, float]:
    """The variance of least squares over Huber's, and the p-value of Hausman's test."""
    problem, width = regression.problem, regression.problem.space.size
    design, weights = problem.design, problem.weights
    step = linalg.pinvh(design.gram(weights)) @ design.weighted_sum(weights * residual)
    # Residuals under the null: Huber's contrast, with the baseline moved to the mean.
    centred = residual - design.times(np.append(np.zeros(width), step[width:]))
    plain = influences(regression, theta, centred, np.ones(len(centred)))
    robust = influences(regression, theta, *derivatives(loss, residual, weights))
    gain = float(np.vdot(plain, plain)) / max(float(np.vdot(robust, robust)), 1e-300)

    plain -= robust
    variance, gap = plain.T @ plain, step[:width]
    inverse, rank = linalg.pinvh(variance, return_rank=True)
    # A harm that can strike anyone shows in the average effect, and a joint test would dilute it.
    average = chdtrc(1, gap[0] ** 2 / max(variance[0, 0], 1e-300))
    return gain, min(2 * float(min(average, chdtrc(max(rank, 1), gap @ inverse @ gap))), 1.0)
