"""Noticing that the rows offered as fresh are the ones that the rule was fitted on."""

import math
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dritr_models.data.trial import Trial
from dritr_models.rules.rule import Rule

_DIGEST_ROLES = ("sample", "target_sample")
_DIGEST_COVARIATES = 8
_DIGEST_ROWS = 10_000
"""Hashing more would cost as much as the fit. A larger sample is known by its means."""
_MOSTLY = 0.9


def sample_digests(trial: Trial) -> dict[str, str]:
    """For `Rule.sources`: each sample that gave outcomes, as its size and one sum of row hashes."""
    digests = {}
    for role, sample in zip(_DIGEST_ROLES, _with_target(trial), strict=False):
        if len(sample) <= _DIGEST_ROWS and not np.isnan(sample.outcome).any():
            hashes = _fingerprints(sample, [])
            if not _are_distinct(hashes):
                hashes = _fingerprints(sample, _first_names(sample))
            digests[role] = f"{len(sample)}:{hashes.sum():x}"
    return digests


def was_fitted_on(rule: Rule, fitting: Trial | None, fresh: Trial) -> bool:
    """`fitting` is the rule's own trial, which a saved rule does not have."""
    if fitting is not None:
        return any(_shares_rows(sample, fresh) for sample in _with_target(fitting))
    digests = (str(rule.sources.get(role)) for role in _DIGEST_ROLES)
    return any(_holds_sample(fresh, digest) for digest in digests) or _has_same_means(rule, fresh)


def _with_target(trial: Trial) -> list[Trial]:
    target = getattr(trial, "target", None)
    return [trial] if target is None else [trial, target]


def _holds_sample(fresh: Trial, digest: str) -> bool:
    """Whether the sample is all of `fresh` or, as in a pooled file, one stretch of it."""
    if not (parts := re.fullmatch(r"([1-9][0-9]{0,11}):([0-9a-f]{1,16})", digest)):
        return False
    size, total = int(parts[1]), np.uint64(int(parts[2], 16))
    for names in ([], _first_names(fresh)):
        hashes = _fingerprints(fresh, names)
        if size == len(fresh) or (size < len(fresh) and _are_distinct(hashes)):
            sums = np.append(np.uint64(0), hashes.cumsum())
            if (sums[size:] - sums[:-size] == total).any():
                return True
    return False


def _has_same_means(rule: Rule, fresh: Trial) -> bool:
    """A rule stores its covariates' means, and another sample does not repeat them exactly."""
    means = {covariate.name: covariate.fill for covariate in fresh.encoding.covariates}
    numeric = [c for c in rule.covariates if c.kind != "category"]
    same = [
        isinstance(mean := means.get(c.name), float) and math.isclose(mean, float(c.fill))
        for c in numeric
    ]
    # The mean of a design's few levels may well repeat, so one covariate must have many.
    columns = (j for j, name in enumerate(fresh.encoding.names) if name in rule.columns)
    return (
        any(same) and all(same) and any(len(set(fresh.features[:999, j + 1])) > 10 for j in columns)
    )


def _shares_rows(fitting: Trial, fresh: Trial) -> bool:
    """Whether more rows repeat than chance can explain."""
    shared = [name for name in fitting.encoding.names if name in fresh.encoding.names]
    known, new = (_fingerprints(trial, shared) for trial in (fitting, fresh))
    if not _are_distinct(known):  # equal rows may be different patients
        return np.array_equal(np.sort(known), np.sort(new))
    # A new patient matches a known one about as often as the known ones match each other.
    twins = pd.Series(known).duplicated(keep=False).sum()
    by_chance = len(new) * (twins + 4) / len(known)
    limit = min(2 * by_chance + 3 * math.sqrt(by_chance), len(new) / 2)
    return bool(np.isin(new, known).sum() > limit)


def _are_distinct(hashes: NDArray[np.uint64]) -> bool:
    return len(pd.unique(hashes)) >= _MOSTLY * len(hashes)


def _first_names(trial: Trial) -> list[str]:
    return sorted(trial.encoding.names[: trial.encoding.plain_count])[:_DIGEST_COVARIATES]


def _fingerprints(trial: Trial, names: list[str]) -> NDArray[np.uint64]:
    """A hash of each row's outcome, arm and covariates, rounded so that scaling leaves no trace."""
    encoding = trial.encoding
    chosen = np.array([encoding.names.index(name) for name in names], dtype=np.intp)
    original = encoding.center[chosen] + encoding.spread[chosen] * trial.features[:, chosen + 1]
    rows = np.column_stack([trial.recorded, trial.arm, original.round(8) + 0.0]).astype(np.float32)
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()
