"""A rule's worth against the share of patients who may have some of the arms."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Mask
from dritr_models.evaluation.held_out import Assignment, HeldOut
from dritr_models.evaluation.intervals import Interval


def budget_curve(held: HeldOut, arms: Mask, budgets: Sequence[float]) -> pd.DataFrame:
    """The gain from opening `arms` to each share of patients, those with the largest lead first.

    A patient gets the arm that scores highest among `arms` if chosen, and among the others if not.
    """
    within, without = (np.where(side, held.rule_scores, -np.inf) for side in (arms, ~arms))
    chosen, passed = (np.eye(len(arms))[scores.argmax(axis=2)] for scores in (within, without))
    priorities, switch = within.max(axis=2) - without.max(axis=2), chosen - passed
    above, tied = np.stack([_rank(x, held.sampling.shares) for x in priorities], 1)
    leads = held.policy(switch).value(held.scored)
    mean = held.sampling.mean(leads)
    stakes, rows = held.scored - mean * arms, {}
    for budget in budgets:
        treats = ((budget - above) / tied).round(9).clip(0.0, 1.0)[..., None]
        over_none, over_random = (held.policy(x * switch) for x in (treats, treats - budget))
        targeting = over_random.value(stakes)
        rows["gain_over_none", budget] = _gain(held, targeting + budget * leads, over_none, stakes)
        rows["gain_over_random", budget] = _gain(held, targeting, over_random, stakes)
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "budget"])
    return pd.DataFrame(rows.values(), index, Interval._fields).sort_index()


def _gain(held: HeldOut, scores: Array, difference: Assignment, stakes: Array) -> Interval:
    return held.interval(scores, difference, stakes, difference.chance)


def _rank(scores: Array, shares: Array) -> Array:
    """For each row, the share of patients with a higher score, and the share with the same."""
    place = np.unique(-scores, return_inverse=True)[1]
    tied = np.bincount(place, shares)
    return np.stack([tied.cumsum() - tied, tied])[:, place]
