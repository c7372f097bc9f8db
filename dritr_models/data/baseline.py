"""A trial's rows as an ambiguity set sees them."""

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.core.sets import Baseline
from dritr_models.data.trial import Trial

_ROUNDING = 1e-12
"""What standardising a feature and undoing it can add, as a share of its size."""


def baseline_of(trial: Trial) -> Baseline:
    """Every feature in original units. A category's first level gets an indicator too."""
    encoding = trial.encoding
    scales = zip(encoding.names, encoding.center, encoding.spread, strict=True)
    x = {
        name: _restore(trial.features[:, j], center, spread)
        for j, (name, center, spread) in enumerate(scales, start=1)
    }
    for covariate in encoding.covariates:
        levels = [f"{covariate.name}[{level}]" for level in covariate.levels]
        if levels and all(name in x for name in levels[1:]):
            x[levels[0]] = 1.0 - sum((x[name] for name in levels[1:]), np.zeros(len(trial)))
    return Baseline(trial.rows, trial.weights, x, trial.groups)


def _restore(standardised: Array, center: float, spread: float) -> Array:
    """Undo the rounding too, so that a test such as ``x[i, "age"] >= 65`` counts those aged 65."""
    values = standardised * spread + center
    places = -int(np.log10(_ROUNDING * (abs(center) + spread)))
    return values.round(places)
