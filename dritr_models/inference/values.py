"""The mean and the quantile of the outcome under a rule and its rivals, and the paired gains."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, weighted_quantile
from dritr_models.inference.held_out import HeldOut, Policy, Response
from dritr_models.inference.intervals import Interval

GAINS = {"treat_all": "gain_over_all", "treat_none": "gain_over_none", "random": "gain_over_random"}
"""The table's row for each policy that ignores the covariates, and for the rule's gain over it."""


def rival_policies(random_share: float | None) -> dict[str, Policy]:
    rivals = {"treat_all": Policy(1.0), "treat_none": Policy(0.0)}
    return rivals if random_share is None else rivals | {"random": Policy(random_share)}


def mean_table(held: HeldOut, rivals: dict[str, Policy]) -> pd.DataFrame:
    return _table(held, rivals, lambda _: held.scored)


def quantile_table(held: HeldOut, rivals: dict[str, Policy], tau: float) -> pd.DataFrame:
    """The same table for the `tau`-quantile of the outcome as recorded."""
    level = tau if held.trial.higher_is_better else 1 - tau
    return _table(held, rivals, lambda policy: _quantile_scores(held, policy, level))


def is_on_ties(held: HeldOut, quantiles: pd.DataFrame) -> bool:
    """Whether a policy's quantile lies on more ties than sampling error moves its rank by."""
    trial = held.trial
    net = trial.outcome - trial.direction * held.cost * trial.treated
    levels, counts = np.unique(net, return_counts=True)
    estimates = quantiles["estimate"].drop(list(GAINS.values()), errors="ignore").dropna()
    ties = [counts[np.abs(levels - estimate).argmin()] for estimate in estimates]
    return bool(max(ties, default=0) > math.sqrt(len(trial)))


def _table(
    held: HeldOut, rivals: dict[str, Policy], respond: Callable[[Policy], Response]
) -> pd.DataFrame:
    response, direction = respond(held.rule), held.trial.direction
    ours = response.under(held.rule)
    theirs = {name: respond(policy).under(policy) for name, policy in rivals.items()}
    rows = {"rule": held.interval(ours, held.rule, response.effect).times(direction)}
    for name, scores in theirs.items():
        rows[name] = held.sampling.interval(scores).times(direction)
    for name, scores in theirs.items():
        rows[GAINS[name]] = held.interval(ours - scores, held.rule, response.effect)
    return pd.DataFrame(rows.values(), list(rows), Interval._fields)


def _quantile_scores(held: HeldOut, policy: Policy, level: float) -> Response:
    """The inverse-probability-weighted quantile under `policy`, plus each row's influence on it."""
    trial, sampling = held.trial, held.sampling
    benefit = trial.benefit - held.cost * trial.treated
    untreated = (1 - trial.treated) / (1 - held.propensity)
    follows = Response(untreated, trial.treated / held.propensity - untreated)
    weights = follows.under(policy)
    if not weights.any():
        return Response(*np.full((2, len(trial)), math.nan))

    def quantile(at: float) -> float:
        return weighted_quantile(benefit, at, sampling.shares * weights)

    estimate = quantile(level)
    below = 1.0 * (benefit <= estimate)
    surprise: Array = np.average(below, weights=sampling.shares * weights) - below
    # Woodruff (1952): the quantile function's slope, across the uncertainty in the level.
    reach = sampling.critical * math.sqrt(sampling.variance(weights * surprise))
    low, high = max(level - reach, 0.0), min(level + reach, 1.0)
    influence = surprise * ((quantile(high) - quantile(low)) / (high - low) if reach else 0.0)
    return Response(estimate + influence * follows.untreated, influence * follows.effect)
