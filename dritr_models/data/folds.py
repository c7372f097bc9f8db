"""Splitting a trial into folds, whatever its row order, arm labels or coding of covariates."""

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.data.trial import Trial

FOLDS = 5


def independent_units(trial: Trial) -> tuple[Index, Array]:
    """A code for each row that its cluster and its copies share, and a key that sorts the codes."""
    irrational = 1 + np.sqrt(np.arange(2.0, trial.encoding.plain_count + 2)) % 1
    place = trial.plain_features @ (trial.to_neutral @ irrational)
    key = place + trial.signature
    if trial.clusters is not None:
        units = np.unique(trial.clusters, return_inverse=True)[1]
    else:
        units = _ranks(key)
        # With few possible values, equal rows are different patients and not copies.
        distinct = units.max() + 1
        are_copies = (
            distinct < len(trial)
            and distinct >= 10
            and (
                _ranks(place).max() + 1 >= 0.9 * distinct
                or len(np.unique(trial.outcome)) >= distinct / 2
            )
        )
        if not are_copies:
            units = np.empty(len(trial), dtype=np.intp)
            units[np.lexsort((trial.arm_ranks[trial.arm], key.round(9)))] = np.arange(len(trial))
    return units, np.bincount(units, key) / np.bincount(units)


def assign_folds(trial: Trial, count: int, seed: int) -> Index:
    """A fold for each row, balanced by arm. Rows of one cluster, and copies, share a fold."""
    units, key = independent_units(trial)
    order = np.argsort(key, kind="stable")
    order = order[np.random.default_rng(seed).permutation(len(order))]
    stratum = pd.factorize(main_arms(trial, units)[order])[0]  # by first appearance, not by label
    fold_of_unit = np.empty(len(order), dtype=np.intp)
    fold_of_unit[order[np.argsort(stratum, kind="stable")]] = np.arange(len(order)) % count
    return fold_of_unit[units]


def main_arms(trial: Trial, units: Index) -> Index:
    """The commonest arm of each unit, by its place in an order that ignores the labels."""
    ranks = trial.arm_ranks[trial.arm]
    return np.argmax([np.bincount(units, ranks == rank) for rank in range(len(trial.arms))], axis=0)


def _ranks(key: Array) -> Index:
    """Ranks from 0, the same for keys that differ only by rounding."""
    order = np.argsort(key)
    ranks = np.empty(len(key), dtype=np.intp)
    ranks[order] = np.append(0, np.cumsum(np.diff(key[order]) > 1e-13))
    return ranks
