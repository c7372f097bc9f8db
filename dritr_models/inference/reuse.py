"""Noticing that the rows offered as fresh are the ones that the rule was fitted on."""

import math

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.data.rules import Rule
from dritr_models.data.trial import Trial


def was_fitted_on(rule: Rule, fitting: Trial | None, fresh: Trial) -> bool:
    """`fitting` is the rule's own trial, which a saved rule does not have."""
    return _has_same_means(rule, fresh) if fitting is None else _shares_most_rows(fitting, fresh)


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


def _shares_most_rows(fitting: Trial, fresh: Trial) -> bool:
    shared = [name for name in fitting.encoding.names if name in fresh.encoding.names]
    known, new = (_fingerprints(trial, shared) for trial in (fitting, fresh))
    if len(np.unique(known)) < 0.9 * len(known):  # equal rows may be different patients
        return np.array_equal(np.sort(known), np.sort(new))
    return bool(np.isin(new, known).mean() > 0.5)


def _fingerprints(trial: Trial, names: list[str]) -> Array:
    """A hash of each row's outcome and covariates, rounded so that scaling leaves no trace."""
    encoding = trial.encoding
    chosen = np.array([encoding.names.index(name) for name in names], dtype=np.intp)
    original = encoding.center[chosen] + encoding.spread[chosen] * trial.features[:, chosen + 1]
    rows = np.column_stack([trial.outcome, original.round(8) + 0.0]).astype(np.float32)
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()
