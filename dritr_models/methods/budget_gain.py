"""A budget's shadow price: what one more percent of patients treated would gain."""

from collections.abc import Sequence

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.core.space import Arms
from dritr_models.data.by_arm import Cap

PERCENT = 0.01
_WINDOW = 0.05
"""The share of patients around the next percent whose gains are averaged, to steady the figure."""


def gain_per_percent(
    caps: Sequence[Cap], arms: Arms, scores: Array, rewards: Array, weights: Array
) -> dict[str, float]:
    """For each budget, the rise in the mean reward over all patients if it were 1% larger.

    The rule's `scores` say who is next in line. A budget with room to spare gains nothing.
    """
    gains, rows, shares = {}, np.arange(len(scores)), weights / weights.sum()
    for cap in caps:
        inside = np.where(cap.arms, scores, -np.inf).argmax(axis=1)
        outside = np.where(cap.arms, -np.inf, scores).argmax(axis=1)
        order = np.argsort(scores[rows, outside] - scores[rows, inside], kind="stable")
        gain = (rewards[rows, inside] - rewards[rows, outside])[order]
        reached = np.append(0.0, shares[order].cumsum())
        total = np.append(0.0, (shares[order] * gain).cumsum())
        used = float(shares @ cap.arms[scores.argmax(axis=1)])
        middle = used + PERCENT / 2
        half = max(min(_WINDOW / 2, middle, 1 - middle), PERCENT / 2)
        low, high = np.interp([middle - half, middle + half], reached, total)
        name = " or ".join(str(arm) for arm, held in zip(arms, cap.arms, strict=True) if held)
        binds = used + PERCENT > cap.limit
        gains[name] = max(float(high - low), 0.0) * PERCENT / (2 * half) if binds else 0.0
    return gains
