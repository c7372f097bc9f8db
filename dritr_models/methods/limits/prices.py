"""Finding the rules from which to meet a budget: by a price on treatment, or by a ranking."""

from collections.abc import Iterator

import numpy as np

from dritr_models.core.arrays import Array, sample_rows, weighted_quantile
from dritr_models.core.design import Design
from dritr_models.core.space import RuleSpace
from dritr_models.methods.limits.allocation import Allocator
from dritr_models.methods.limits.shares import Patients, lead_of
from dritr_models.methods.task import Fit, Pricing, R

_REFITS = 5
_CLOSE_ENOUGH = 0.01
"""A rule this near its budget needs only its threshold moved."""
_TREND_ROWS = 20_000
_RIDGE = 1.0


def raise_prices(
    pricing: Pricing[R], free: Fit[R], patients: Patients, allocator: Allocator
) -> Iterator[Fit[R]]:
    """Fits at prices that close in on those at which the rule just fills each budget."""
    caps, engine = allocator.caps, allocator.engine
    rows = sample_rows(len(patients.weights), _TREND_ROWS)
    features, weights = patients.features[rows], patients.weights[rows]
    root = np.sqrt(weights)[:, None]
    trend = features @ np.linalg.lstsq(features * root, pricing.rewards[rows] * root)[0]
    arms, limits = np.array([cap.arms for cap in caps]), np.array([cap.limit for cap in caps])
    prices, low, high = np.zeros(len(caps)), np.zeros(len(caps)), np.full(len(caps), np.inf)
    shares = np.array([allocator.share(free.rule, cap) for cap in caps])
    binds, levels, tuned, ranks = shares > limits, 1 - limits, None, False
    for _ in range(_REFITS):
        if engine.clock.has_used():
            return
        for j in np.flatnonzero(binds):
            lead = lead_of(arms[j], trend - prices @ arms) + prices[j]
            prices[j] = weighted_quantile(lead, float(np.clip(levels[j], 0.001, 0.999)), weights)
            if not low[j] < prices[j] < high[j]:
                prices[j] = (low[j] + min(high[j], max(lead.max(), 2 * low[j]))) / 2
        yield (fit := pricing.refit(prices @ arms, tuned).solve(engine))
        shares = np.array([allocator.share(fit.rule, cap) for cap in caps])
        over = shares > limits
        if (np.abs(shares - limits)[binds | over] <= _CLOSE_ENOUGH).all():
            return
        low, high = np.where(over, prices, low), np.where(binds & ~over, prices, high)
        levels = levels + (shares - limits) * binds
        binds, tuned, ranks = binds | over, fit.result, ranks or any(over & (shares < 1))
    if not ranks and not engine.clock.has_used():
        # A penalty can flatten the rule at every price but the mean effect.
        mean = np.average(trend, axis=0, weights=weights)[None]
        prices = binds * np.concatenate([lead_of(some, mean) for some in arms])
        yield pricing.refit(prices @ arms, tuned).solve(engine)


def ridge_ranking(space: RuleSpace, patients: Patients, rewards: Array) -> Array:
    """A `theta` that orders the arms by their means, and the patients by a ridge regression."""
    shares = patients.weights / patients.weights.sum()
    penalty = np.diag(np.append(0.0, np.full(space.size - 1, _RIDGE)))
    gram = Design.dense(patients.features).gram(shares) + penalty
    by_arm = np.linalg.solve(gram, (patients.features.T * shares) @ (rewards - rewards[:, :1])).T
    by_arm[:, 0] = 0.0
    by_arm /= np.linalg.norm(by_arm) or 1.0
    by_arm[:, 0] = (1.0 + np.ptp(patients.features @ by_arm.T)) * np.argsort(
        np.argsort(shares @ rewards)
    )
    return space.from_arms(by_arm)
