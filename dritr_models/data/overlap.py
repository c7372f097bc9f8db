"""Checks that every kind of patient could have had either arm."""

import math
from typing import TYPE_CHECKING

import numpy as np

from dritr_models.core.arrays import Array, sample_rows
from dritr_models.core.errors import InputError, OverlapError

if TYPE_CHECKING:
    from dritr_models.data.trial import Trial
    from dritr_models.data.whole_table import WholeTable

_ROWS_CHECKED = 10_000
_GROSS_GAP, _GROSS_Z = 0.1, 5.0


def check_given_propensity(trial: "Trial", propensity: Array) -> None:
    """Refuse a propensity of 0 or 1, or one that the arms grossly contradict."""
    low, high = propensity.min(), propensity.max()
    if low < 0 or high > 1:
        raise InputError(
            f"A propensity is a chance between 0 and 1; got {low if low < 0 else high:g}."
        )
    if low == 0 or high == 1:
        raise OverlapError(
            f"No overlap: {np.sum(propensity % 1 == 0):,} rows have a propensity of 0 or 1, so "
            "they could only get one arm. Leave them out."
        )
    rows = sample_rows(len(trial), _ROWS_CHECKED)
    chance, treated, weights = propensity[rows], trial.treated[rows], trial.weights[rows]
    if trial.table is not None:
        weights = weights * _undoing_dropout(trial.table)[treated.astype(np.intp)]
    clusters = None if trial.clusters is None else trial.clusters[rows]
    groups = {"of patients": np.ones(len(rows), dtype=bool)}
    if low < high:
        groups["of those with a low propensity"] = chance < chance.mean()
        groups["of those with a high propensity"] = chance >= chance.mean()
    for description, group in groups.items():
        share = weights * group / (weights @ group or 1.0)
        parts = share if clusters is None else np.bincount(clusters, share)
        seen, expected = share @ treated, share @ chance
        noise = math.sqrt(expected * (1 - expected) * (parts @ parts))
        if abs(seen - expected) > max(_GROSS_GAP, _GROSS_Z * noise):
            raise InputError(
                f"The given propensity says that {expected:.0%} {description} get arm "
                f"{trial.arms[1]!r}, but {seen:.0%} did. It is the chance of the second arm, among "
                "the two: correct it or the order of the arms, or omit it to have it estimated."
            )
    check_arms_mix(trial)


def _undoing_dropout(table: "WholeTable") -> Array:
    """A factor for each arm: one that lost more outcomes does not contradict its propensity."""
    arms = [table.weights * (table.treated == arm) for arm in (0, 1)]
    return np.array([weights.sum() / (weights @ ~table.lost) for weights in arms])


def check_arms_mix(trial: "Trial") -> None:
    """Refuse a trial in which one covariate fixes the arm, for everyone or for a large group."""
    rows = sample_rows(len(trial), 2000)
    treated = trial.treated[rows] == 1
    rarer_arm = min(treated.mean(), 1 - treated.mean())
    if rarer_arm == 0:
        return
    features = trial.plain_features[rows]
    units = np.arange(len(rows)) if trial.clusters is None else trial.clusters[rows]
    for arm, inside in enumerate((~treated, treated)):
        others = features[~inside]
        for beyond in (features > others.max(axis=0), features < others.min(axis=0)):
            for j in np.flatnonzero(beyond.mean(axis=0) > 0.05):
                # Chance alone must be unable to put all of these patients in one arm.
                if inside.mean() ** len(np.unique(units[beyond[:, j]])) < 1e-9 and _is_fixed(
                    trial, int(j), beyond[:, j].mean()
                ):
                    raise OverlapError(
                        f"No overlap: {trial.encoding.names[j]!r} fixes the arm for "
                        f"{beyond[:, j].mean():.0%} of patients, who all got {trial.arms[arm]!r}. "
                        "The arms cannot be compared for them: leave those patients out."
                    )


def _is_fixed(trial: "Trial", column: int, share: float) -> bool:
    """The far tail of a confounder may be in one arm by chance; a category or a quarter is not."""
    return share > 0.25 or len(np.unique(trial.plain_features[:2000, column])) <= 2
