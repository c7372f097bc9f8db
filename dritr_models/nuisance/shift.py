"""Reading a sample of the target population, and measuring how far it lies from the trial."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logsumexp

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array, Index, Mask, effective_size, sample_rows
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.core.radii import describe_radius, ratio_norm
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.reading import read_trial
from dritr_models.data.survival import split_structured
from dritr_models.data.tables import as_frame
from dritr_models.data.trial import Trial
from dritr_models.nuisance.density_ratio import DensityRatio, Pool, fit_density_ratio

POOLED_ROWS = 5_000
"""The two samples are compared on at most this many rows of each."""
FEWEST_ROWS = 2 * FOLDS
_FEW_PATIENTS = 30
_FARTHEST = 10
"""How many SDs beyond the trial's range a target value may lie before it is pulled in."""


@dataclass(frozen=True, eq=False)
class Shift:
    """How a target sample differs from the trial in its covariates."""

    radius: float
    """The estimated k-norm of the density ratio: the c that covers the target."""
    k: float
    effective_size: float
    """How many of the target's patients the trial's rows are worth, once reweighted."""
    source_size: int
    target_size: int
    outside: float
    """The share of the target's rows that lie beyond all of the trial's."""
    covariates: pd.DataFrame
    """Each feature's two means, their difference in the trial's SDs, the ratio of SDs, and the
    share of the target outside the trial's range. The most shifted come first."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.radius == 1:
            return (
                f"The target's {self.target_size:,} rows show no clear shift in the covariates: "
                f"they need c = 1, and all of the trial's rows count (effective sample size "
                f"{self.effective_size:,.0f}).\nShifted most, within chance: {self._leaders()}."
            )
        return (
            f"The target's {self.target_size:,} rows need a radius of about c = {self.radius:.3g}. "
            f"{describe_radius(self.radius, self.k)}\nShifted most: {self._leaders()}.\n"
            f"Reweighted to the target, the trial's {self.source_size:,} rows have an effective "
            f"sample size of {self.effective_size:,.0f}."
        )

    def _leaders(self) -> str:
        return "; ".join(
            f"{name} (mean {row.source_mean:.3g} to {row.target_mean:.3g}, "
            f"{row.difference:+.2f} SD; SD times {row.sd_ratio:.2f})"
            for name, row in self.covariates.head(3).iterrows()
        )


@dataclass(frozen=True, eq=False)
class Comparison:
    """A trial and a target, with the density ratio between them."""

    source: Trial
    target: Trial
    source_rows: Index
    target_rows: Index
    """The rows of each that are in the ratio's pool."""
    ratio: DensityRatio

    @classmethod
    def fit(cls, source: Trial, folds: Index, target: Trial, seed: int) -> "Comparison":
        ours, theirs = (sample_rows(len(trial), POOLED_ROWS) for trial in (source, target))
        target_folds = assign_folds(target, FOLDS, seed)[theirs]
        if len(np.unique(target_folds)) < FOLDS:
            raise InputError("The target's rows are copies of a few patients. Give more patients.")
        pool = Pool.of(
            (source.neutral(source.features[ours]), source.weights[ours], folds[ours]),
            (source.neutral(target.features[theirs]), target.weights[theirs], target_folds),
        )
        return cls(source, target, ours, theirs, fit_density_ratio(pool))

    def shift(self, k: float) -> Shift:
        pool, odds = self.ratio.pool, self.ratio.held_out
        # Both samples inform both laws (Qin 1998), which matters where the trial's rows are rare.
        log_source, log_target = (np.log(pool.weights) + log_expit(s * odds) for s in (-1, 1))
        log_source, log_target = (mass - logsumexp(mass) for mass in (log_source, log_target))
        radius = ratio_norm(log_target - log_source, log_source, k) if np.ptp(odds) else 1.0
        ours = ~pool.in_target
        tilted = pool.weights[ours] * np.exp(odds[ours] - odds[ours].max())
        size = effective_size(tilted) * len(self.source) / len(self.source_rows)
        beyond = self._beyond_range()
        outside = beyond.any(axis=1) | (odds[~ours] > odds[ours].max() + 1e-9)
        share = float(np.average(outside, weights=pool.weights[~ours]))
        sizes = len(self.source), len(self.target)
        shift = Shift(radius, k, size, *sizes, share, self._covariates(beyond))
        return replace(shift, notes=_warnings(shift) + self._note_strays())

    @cached_property
    def tamed(self) -> Array:
        """The target's pooled features, with wild values pulled in so that no typo rules."""
        ours, theirs = self.source.features, self.target.features[self.target_rows]
        return theirs.clip(ours.min(axis=0) - _FARTHEST, ours.max(axis=0) + _FARTHEST)

    def chance_of_target(self, fold: int | None) -> Array:
        """Each pooled row's chance of being the target's, learned without `fold`."""
        return expit(self.ratio.whole if fold is None else self.ratio.by_fold[fold])

    def _note_strays(self) -> tuple[str, ...]:
        moved = self.tamed != self.target.features[self.target_rows]
        if not moved.any():
            return ()
        names = [self.source.encoding.names[j - 1] for j in np.flatnonzero(moved.any(axis=0))]
        return (
            f"{moved.any(axis=1).sum():,} of the target's rows lie over {_FARTHEST} SDs outside "
            f"the trial in {listing(names, 4)}. Check them for errors. Adapted rules count them "
            "as lying at that distance.",
        )

    def _beyond_range(self) -> Mask:
        ours, theirs = self.source.plain_features, self.target.plain_features[self.target_rows]
        return (theirs < ours.min(axis=0) - 1e-9) | (theirs > ours.max(axis=0) + 1e-9)

    def _covariates(self, beyond: Mask) -> pd.DataFrame:
        encoding, count = self.source.encoding, self.source.encoding.plain_count
        (mean, sd), (moved, moved_sd) = _moments(self.source), _moments(self.target)
        difference, sd_ratio = (moved - mean) / sd, moved_sd / sd
        table = pd.DataFrame(
            {
                "source_mean": encoding.center[:count] + encoding.spread[:count] * mean,
                "target_mean": encoding.center[:count] + encoding.spread[:count] * moved,
                "difference": difference,
                "sd_ratio": sd_ratio,
                "outside": np.average(beyond, 0, self.target.weights[self.target_rows]),
            },
            pd.Index(encoding.names[:count], name="feature"),
        )
        # The squared Wasserstein distance between two normals, which counts mean and spread alike.
        return table.iloc[np.argsort(-(difference**2) - (sd_ratio - 1) ** 2, kind="stable")]


def measure_shift(
    X: Any,
    target: Any,
    k: float = 2.0,
    *,
    sample_weight: Any = None,
    target_weight: Any = None,
    missing_codes: Any = None,
) -> Shift:
    """The radius that `target` needs, from covariates alone. Every column of `X` is one."""
    rows = {"effect": np.zeros(len(as_frame(X))), "sample_weight": sample_weight}
    source = read_trial(X, None, None, missing_codes=missing_codes, **rows)
    sample = read_target(source, target, weight=target_weight)
    comparison = Comparison.fit(source, assign_folds(source, FOLDS, 0), sample, 0)
    return comparison.shift(Ambiguity.checked(k=k).k)


def read_target(
    source: Trial,
    table: Any,
    y: Any = None,
    treatment: Any = None,
    propensity: Any = None,
    weight: Any = None,
    status: Any = None,
) -> Trial:
    """The target in the source's encoding. With covariates only, `rewards` is a placeholder."""
    if table is None:
        raise InputError("Give a sample of the patients to be treated, as target=. Or use DRITR.")
    if (y is None) != (treatment is None) or (y is None and propensity is not None):
        raise InputError(
            "A target trial needs both target_y and target_treatment. For a target with covariates "
            "only, give neither, and no target_propensity."
        )
    (y, status), timing = split_structured(y, status), dict[str, Any]()
    if (status is not None) != (y is not None and source.follow_up is not None):
        raise InputError(
            "target_status goes with target_y, exactly when the source has a status: both outcomes "
            "must be censored times, or neither."
        )
    if status is not None and (times := source.follow_up) is not None:
        timing = {"status": status, "horizon": times.horizon, "measure": times.measure}
    try:
        count = len(as_frame(table, source.encoding.columns))
        _check_size(count)
        target = read_trial(
            *(table, y, treatment),
            propensity=propensity,
            sample_weight=weight,
            rewards=np.zeros((count, len(source.arms))) if y is None else None,
            arms=source.arms,
            higher_is_better=source.higher_is_better,
            encoding=source.encoding,
            fitted=source,
            **timing,
        )
        _check_size(len(target))
    except InputError as error:
        raise type(error)(f"In the target: {error}") from error
    return replace(target, notes=tuple(f"In the target: {note}" for note in target.notes))


def _check_size(rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(
            f"Only {rows} rows are usable, and calibration needs at least {FEWEST_ROWS}. With "
            "fewer, choose c from the shift that you expect, and use DRITR."
        )


def _moments(trial: Trial) -> tuple[Array, Array]:
    shares, features = trial.weights / trial.weights.sum(), trial.plain_features
    mean = shares @ features
    square = np.einsum("i,ij,ij->j", shares, features, features)
    return mean, np.sqrt(np.maximum(square - mean**2, 1e-12))


def _warnings(shift: Shift) -> tuple[str, ...]:
    # Even with no shift, a new row is beyond n others at each end of each column 1 time in n + 1.
    chance = min((2 * len(shift.covariates) + 1) / (shift.source_size + 1), 1.0)
    if shift.outside > chance + max(0.05, 4 * math.sqrt(chance / shift.target_size)):
        shares = shift.covariates["outside"]
        names = shares[shares > shift.outside / 4].sort_values(ascending=False).index
        where = f"in {listing(names, 4)}" if len(names) else "in their combination of covariates"
        return (
            f"The target lies partly outside the trial: {shift.outside:.0%} of its rows are beyond "
            f"every patient of the trial, {where}. No radius covers them, and their effects are "
            f"extrapolated. The trial's effective sample size is {shift.effective_size:,.0f}. "
            "Check the units, and treat the rule with caution.",
        )
    if shift.effective_size < min(_FEW_PATIENTS, shift.source_size / 4):
        return (
            "The target lies at the edge of the trial: the effective sample size is only "
            f"{shift.effective_size:.0f}, so its effects rest on little evidence.",
        )
    return ()
