"""The mean and the quantile of the outcome under a rule and its rivals, and the paired gains."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, effective_size, weighted_quantile
from dritr_models.evaluation.held_out import Assignment, HeldOut
from dritr_models.evaluation.intervals import Interval
from dritr_models.evaluation.rivals import Rival


def mean_table(held: HeldOut, rivals: Sequence[Rival]) -> pd.DataFrame:
    table, times = _table(held, rivals, lambda _: held.scored, of_means=True), held.trial.follow_up
    if times is not None and not held.trial.costs.any():  # the measure cannot leave its range
        cells = ["rule", *(rival.row for rival in rivals)], ["estimate", "low", "high"]
        table.loc[cells] = table.loc[cells].clip(0, times.horizon if times.measure == "rmst" else 1)
    return table


def quantile_table(held: HeldOut, rivals: Sequence[Rival], tau: float) -> pd.DataFrame:
    """The same table for the `tau`-quantile of the outcome as recorded."""
    level = tau if held.trial.higher_is_better else 1 - tau
    policies = {"rule": held.rule} | {rival.row: rival.policy for rival in rivals}
    found = {policy: _Quantile.of(held, policy, level) for policy in policies.values()}
    table = _table(held, rivals, lambda policy: found[policy].scores, of_means=False)
    if not is_on_ties(held, rivals, table):
        return table
    # Such a quantile moves in jumps, so each interval must take in the values that it may jump to.
    limits = {name: held.trial.direction * found[one].limits for name, one in policies.items()}
    for rival in rivals:
        if np.any(held.rule.chance != rival.policy.chance):
            limits[rival.gain_row] = found[held.rule].limits - found[rival.policy].limits[::-1]
    for name, ends in limits.items():
        reached = np.append(ends, table.loc[name, ["low", "high"]])
        table.loc[name, ["low", "high"]] = reached.min(), reached.max()
    return table


def is_on_ties(held: HeldOut, rivals: Sequence[Rival], quantiles: pd.DataFrame) -> bool:
    """Whether a policy's quantile lies on more ties than sampling error moves its rank by."""
    trial = held.trial.as_observed()
    net = trial.outcome - trial.direction * trial.own(trial.costs)
    levels, counts = np.unique(net, return_counts=True)
    estimates = quantiles["estimate"].drop([rival.gain_row for rival in rivals]).dropna()
    ties = [counts[np.abs(levels - estimate).argmin()] for estimate in estimates]
    return bool(max(ties, default=0) > math.sqrt(len(trial)))


def _table(
    held: HeldOut,
    rivals: Sequence[Rival],
    respond: Callable[[Assignment], Array],
    *,
    of_means: bool,
) -> pd.DataFrame:
    rule, response, direction = held.rule, respond(held.rule), held.trial.direction

    def interval(scores: Array, policy: Assignment, loadings: Array) -> Interval:
        return held.interval(scores, policy, response, loadings if of_means else None)

    ours, gains = rule.value(response), {}
    rows = {"rule": interval(ours, rule, rule.chance).times(direction)}
    for rival in rivals:
        theirs, chance = rival.policy.value(respond(rival.policy)), rival.policy.chance
        rows[rival.row] = interval(theirs, rival.policy, chance).times(direction)
        gains[rival.gain_row] = interval(ours - theirs, rule, rule.chance - chance)
    rows |= gains
    return pd.DataFrame(rows.values(), list(rows), Interval._fields)


@dataclass(frozen=True, eq=False)
class _Quantile:
    """The inverse-probability-weighted quantile under one policy."""

    scores: Array
    """The estimate, plus each row's influence on it."""
    limits: Array
    """The quantiles at the two ends of the level's own interval (Woodruff 1952)."""

    @classmethod
    def of(cls, held: HeldOut, policy: Assignment, level: float) -> Self:
        trial, sampling = held.trial.as_observed(), held.sampling
        benefit = trial.benefit - trial.own(trial.costs)
        follows = trial.received / held.propensity
        if trial.follow_up is not None:  # those whose outcome is known stand for the censored
            assert trial.follow_up.weights is not None
            follows *= trial.follow_up.weights[:, None]
        weights = policy.value(follows)
        if not weights.any():
            return cls(np.full(follows.shape, math.nan), np.full(2, math.nan))

        def quantile(at: float) -> float:
            return weighted_quantile(benefit, at, sampling.shares * weights)

        estimate = quantile(level)
        below = 1.0 * (benefit <= estimate)
        surprise: Array = np.average(below, weights=sampling.shares * weights) - below
        # Ties can put far more than `level` of the rows at or below the estimate.
        spread = math.sqrt(level * (1 - level) / effective_size(sampling.shares * weights))
        error = math.sqrt(sampling.variance(weights * surprise))
        ends = np.array([-1, 1]) * sampling.critical
        low, high = (level + ends * error).clip(0, 1)
        influence = surprise * ((quantile(high) - quantile(low)) / (high - low) if error else 0.0)
        limits = [quantile(at) for at in (level + ends * max(error, spread)).clip(0, 1)]
        return cls(estimate + influence[:, None] * follows, np.array(limits))
