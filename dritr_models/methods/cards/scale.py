"""The round numbers of a scorecard: what earns a point, and the cut-off."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.core.round_numbers import roundings
from dritr_models.core.space import RuleSpace
from dritr_models.data.features import Feature
from dritr_models.formulations.edits import IntegerPoints
from dritr_models.rules.points import Points

_SHORT_DIGITS = 6
_IDLE_MARGIN = 2
"""In widths of the range of the patients' totals."""


def points_of(
    edit: IntegerPoints, features: Sequence[Feature], space: RuleSpace, worth: float
) -> Points:
    """How to show a card with given steps. A step with no short inverse is shown per unit."""
    worth = worth if isinstance(edit.step, Mapping) else float(edit.step)
    # A column of zeros and ones has just this spread for its mean.
    is_flag = np.isclose(space.spread**2, space.center * (1 - space.center), rtol=1e-9, atol=0)
    steps, per = edit.steps(space), list[float | None]()
    for feature, has_two_values in zip(features, is_flag, strict=True):
        amount = float(f"{worth / steps[feature.name]:.{_SHORT_DIGITS}g}")
        if feature.is_yes_no or (has_two_values and feature.is_plain):
            per.append(None)
        else:
            per.append(amount if math.isclose(amount * steps[feature.name], worth) else 1.0)
    return Points(worth, tuple(per))


def without_idle_arms(rule: Array, points: Points, space: RuleSpace, patients: Array) -> Array:
    """`rule` with the same decisions on `patients`, and no points for an arm that none gets."""
    scores = points.on_paper(space.unit * space.scores(patients, space.to_scaled(rule)))
    is_given = np.isin(range(len(rule)), scores.argmax(axis=1))
    plain, means = rule.copy(), scores.mean(axis=0)
    if is_given.sum() == 1:
        plain[:, 0], plain[:, 1:] = means, 0.0
        return plain
    plain[~is_given] = 0.0
    plain[~is_given, 0] = np.minimum(means[~is_given], 0.0)
    # Only the first arm gives cut-offs their level. It stays out of reach of patients like these.
    margin = _IDLE_MARGIN * np.ptp(scores[:, is_given], axis=0).max() + points.worth
    spare = math.floor((scores.max(axis=1).min() - margin) / points.worth)
    plain[is_given, 0] -= max(spare, 0) * points.worth
    return plain


def with_round_cutoffs(
    rule: Array,
    points: Points,
    space: RuleSpace,
    patients: Array,
    is_allowed: Callable[[Array], bool],
) -> Array:
    """`rule` with the roundest cut-offs that are allowed, and change no decision on `patients`."""

    def decide(table: Array) -> Array:
        scores = space.unit * space.scores(patients, space.to_scaled(table))
        return points.on_paper(scores).argmax(axis=1)

    decisions = decide(rule)
    for arm in range(1, len(rule)):
        for cutoff in roundings(-rule[arm, 0] / points.worth, 1.0):
            moved = rule.copy()
            moved[arm, 0] = -cutoff * points.worth
            if np.array_equal(decide(moved), decisions) and is_allowed(moved):
                rule = moved
                break
    return rule
