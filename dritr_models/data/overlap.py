"""Checks that every kind of patient could have had every arm."""

import math

import numpy as np

from dritr_models.core.arrays import Array, sample_rows
from dritr_models.core.errors import InputError, OverlapError
from dritr_models.data.trial import Trial
from dritr_models.data.whole_table import WholeTable

_ROWS_CHECKED = 10_000
_GROSS_GAP, _GROSS_Z = 0.1, 5.0


def check_given_propensity(trial: Trial, propensity: Array) -> None:
    """Refuse a propensity of 0 or 1, or one that the arms grossly contradict."""
    low, high = propensity[:, 1:].min(), propensity[:, 1:].max()
    if low < 0 or high > 1 or propensity[:, 0].min() < 0:
        wrong = low if low < 0 else high if high > 1 else propensity.min()
        raise InputError(f"A propensity is a chance between 0 and 1; got {wrong:g}.")
    if propensity.min() == 0:
        raise OverlapError(
            f"No overlap: {np.sum(propensity.min(axis=1) == 0):,} rows have a propensity of 0 or "
            "1, so some arm was closed to them. Leave them out."
        )
    for arm in reversed(range(len(trial.arms))):
        _check_share(trial, arm, propensity[:, arm])
    check_arms_mix(trial)


def _check_share(trial: Trial, arm: int, propensity: Array) -> None:
    rows = sample_rows(len(trial), _ROWS_CHECKED)
    chance, weights = propensity[rows], trial.weights[rows]
    if trial.table is not None:
        weights = weights * _undoing_dropout(trial.table, len(trial.arms))[trial.arm[rows]]
    clusters = None if trial.clusters is None else trial.clusters[rows]
    groups = {"of patients": np.ones(len(rows), dtype=bool)}
    if np.ptp(chance):
        groups["of those with a low propensity"] = chance < chance.mean()
        groups["of those with a high propensity"] = chance >= chance.mean()
    for description, group in groups.items():
        share = weights * group / (weights @ group or 1.0)
        parts = share if clusters is None else np.bincount(clusters, share)
        seen, expected = share @ (trial.arm[rows] == arm), share @ chance
        noise = math.sqrt(expected * (1 - expected) * (parts @ parts))
        if abs(seen - expected) > max(_GROSS_GAP, _GROSS_Z * noise):
            meaning = "It is the chance of the second arm, among the two: correct it or the order"
            raise InputError(
                f"The given propensity says that {expected:.0%} {description} get arm "
                f"{trial.arms[arm]!r}, but {seen:.0%} did. "
                f"{meaning if len(trial.arms) == 2 else 'Correct it or the labels'} of the arms, "
                "or omit it to have it estimated."
            )


def _undoing_dropout(table: WholeTable, arm_count: int) -> Array:
    """A factor for each arm: one that lost more outcomes does not contradict its propensity."""
    arms = [table.weights * (table.arm == arm) for arm in range(arm_count)]
    return np.array([weights.sum() / (weights @ ~table.lost) for weights in arms])


def check_arms_mix(trial: Trial) -> None:
    """Refuse a trial in which one covariate rules an arm out, for everyone or for a large group."""
    rows = sample_rows(len(trial), 2000)
    features, arms = trial.plain_features[rows], trial.arm[rows]
    units = np.arange(len(rows)) if trial.clusters is None else trial.clusters[rows]
    for arm in np.unique(arms)[::-1]:
        own = features[arms == arm]
        for beyond in (features > own.max(axis=0), features < own.min(axis=0)):
            for j in np.flatnonzero(beyond.mean(axis=0) > 0.05):
                # Chance alone must be unable to keep all of these patients out of the arm.
                by_chance = np.mean(arms != arm) ** len(np.unique(units[beyond[:, j]]))
                if by_chance < 1e-9 and _is_fixed(trial, int(j), beyond[:, j].mean()):
                    raise OverlapError(
                        f"No overlap: {trial.encoding.names[j]!r} fixes the arm for "
                        f"{beyond[:, j].mean():.0%} of patients, of whom none got "
                        f"{trial.arms[arm]!r}. The arms cannot be compared for them: leave those "
                        "patients out."
                    )


def _is_fixed(trial: Trial, column: int, share: float) -> bool:
    """The far tail of a confounder may be in one arm by chance; a category or a quarter is not."""
    return share > 0.25 or len(np.unique(trial.plain_features[:2000, column])) <= 2
