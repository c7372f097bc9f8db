"""Noticing that several rows are visits of one patient.

Different patients who happen to share their covariates land in either arm. Rows that share several
measurements and nearly always their arm too are therefore not different patients.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError

_ROWS_PER_ROOT = 40
"""A random 40 √n of n rows hold some 800 pairs of visits, if each patient has two."""
_MANY_VALUES = 10
"""A covariate with more values than this is a measurement, and not a kind of patient."""
_MOST_PAIRED = 8
_WORTH_PURSUING, _BEYOND_CHANCE = 3.0, 5.0
"""In standard errors of the arms' agreement."""
_NEARLY_ALWAYS = 0.9
"""How far the agreement must go from chance to certainty. Two patients may match by luck."""
_MORE_THAN_LUCK = 2
"""How many times as many pairs of rows must match as when one measurement is shuffled."""
_PREDICTABLE = 0.6
"""Groups that agree with their neighbours this much got their arm from their covariates."""
_ENOUGH_TO_MATTER = 0.05
"""The share of rows that repeat another. Fewer move a standard error by under 5%."""


@dataclass(frozen=True, eq=False)
class _Match:
    """The rows, grouped by their values of some covariates."""

    columns: tuple[int, ...]
    groups: Index
    repeats: int
    agreement: float
    """Of arms within a group: 0 is what chance gives, and 1 is always."""
    z: float


def refuse_repeated_patients(
    features: Array, names: Sequence[str], arm: Index, outcome: Array
) -> None:
    count = len(features)
    size = min(count, round(_ROWS_PER_ROOT * math.sqrt(count)))
    rows = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
    columns = [column[rows] for column in features.T]
    measured = [j for j, x in enumerate(columns) if _MANY_VALUES < len(np.unique(x)) < size]
    if len(measured) < 2:
        return
    # Exact copies of a row are no visits, and folds already keep them together.
    table = pd.DataFrame(dict(enumerate([*columns, arm[rows], outcome[rows]])))
    kept = ~pd.util.hash_pandas_object(table, index=False).duplicated().to_numpy()
    codes, arms = [pd.factorize(x[kept], sort=True)[0] for x in columns], arm[rows][kept]
    best = _best_match(codes, measured, arms)
    if (
        best is not None
        and best.z > _BEYOND_CHANCE
        and best.agreement > _NEARLY_ALWAYS
        and best.repeats > _ENOUGH_TO_MATTER * size**2 / count
        and np.count_nonzero(np.bincount(best.groups) > 1) > _MANY_VALUES
        and not _is_confounding(best, codes, arms)
        and all(_ties_exceed_luck(best, codes, j) for j in best.columns if j in measured)
    ):
        raise InputError(
            "The rows seem to repeat patients: many share their arm and their values of "
            f"{listing([names[j] for j in sorted(best.columns)], 4)}. Counted as different "
            "patients, they would make every interval too narrow. Name the column that identifies "
            "the patient, or the group that was randomised, with clusters= or --clusters. If each "
            "row is a different patient, say so with clusters='' or --clusters ''."
        )


def _ties_exceed_luck(best: _Match, codes: list[Index], shuffled: int) -> bool:
    """Coarse measurements match often, and as often once one is dealt out at random."""
    table = pd.DataFrame({j: codes[j] for j in best.columns})
    table[shuffled] = np.random.default_rng(0).permutation(codes[shuffled])
    found, by_luck = np.bincount(best.groups), table.value_counts().to_numpy()
    return bool(found @ (found - 1) > _MORE_THAN_LUCK * by_luck @ (by_luck - 1))


def _is_confounding(best: _Match, codes: list[Index], arm: Index) -> bool:
    """Whether merely similar rows share their arm too, as when a covariate decides the arm."""
    _, firsts, sizes = np.unique(best.groups, return_index=True, return_counts=True)
    rows, by_chance = firsts[sizes > 1], 1 - _agreement_by_chance(arm)
    keys = [codes[j][rows] for j in best.columns]
    switches = (np.diff(arm[rows][np.lexsort([*keys, key])]) != 0 for key in keys)
    return any(1 - switched.mean() / by_chance > _PREDICTABLE for switched in switches)


def _are_one_measurement(first: Index, second: Index) -> bool:
    """Whether they rank the rows alike, as a wage does with its logarithm, or with that times a
    flag. The flag's zeros are the commonest value, which is left out."""
    kept = (first != np.bincount(first).argmax()) & (second != np.bincount(second).argmax())
    steps = np.diff(second[kept][np.argsort(first[kept])])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _agreement_by_chance(arm: Index) -> float:
    return float(np.sum((np.bincount(arm) / len(arm)) ** 2))


def _best_match(codes: list[Index], measured: list[int], arm: Index) -> _Match | None:
    """Two measurements, and then any covariates, whose equal values best foretell the arm.

    A covariate that changes between visits breaks the groups up, so it is never chosen.
    """
    chance = _agreement_by_chance(arm)

    def match(columns: tuple[int, ...], groups: Index) -> _Match:
        sizes = np.bincount(groups)
        repeats = len(groups) - len(sizes)
        expected = repeats * (1 - chance)
        if not expected:
            return _Match(columns, groups, repeats, 0.0, 0.0)
        alike = sum(np.bincount(groups, arm == code) ** 2 for code in range(arm.max() + 1))
        agreement = 1 - np.sum(sizes - alike / sizes) / expected
        return _Match(columns, groups, repeats, agreement, agreement * math.sqrt(expected / chance))

    def split(known: _Match, j: int) -> _Match:
        return match((*known.columns, j), pd.factorize(known.groups * len(arm) + codes[j])[0])

    singles = sorted((match((j,), codes[j]) for j in measured), key=lambda m: -m.z)
    pairs = (
        split(a, b.columns[0])
        for a, b in combinations(singles[:_MOST_PAIRED], 2)
        if not _are_one_measurement(a.groups, b.groups)
    )
    best = max(pairs, key=lambda m: m.z, default=None)
    while best is not None and best.z > _WORTH_PURSUING:
        finer = max((split(best, j) for j in range(len(codes))), key=lambda m: m.z)
        if finer.z <= best.z:
            break
        best = finer
    return best
