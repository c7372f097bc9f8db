"""A small trial with a known effect, and one way to fit every estimator to it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import dritr_models

METHODS = {
    "dr": ("DRITR", {}),
    "auto": ("RobustALearner", {}),
    "huber": ("RobustALearner", {"loss": "huber"}),
    "pinball": ("RobustALearner", {"loss": "pinball"}),
    "qlearn": ("PenalizedQLearner", {}),
    "rwl": ("ResidualWeightedITR", {}),
    "marginal": ("MarginalQuantileITR", {}),
    "calibrated": ("CalibratedDRITR", {"radii": (1.0, 1.5), "alphas": (0.03,)}),
}
every_method = pytest.mark.parametrize("method", METHODS)


def draw(n=160, seed=0):
    """Covariates, outcomes and arms. The second arm helps by `true_effect`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(50, 10, n), "dose": rng.normal(0, 1, n)})
    X["site"] = rng.choice(["north", "south"], n)
    arm = pd.Series(rng.permutation(np.arange(n) % 2), name="arm")
    y = 0.5 * X.dose + (arm - 0.5) * true_effect(X) + rng.normal(0, 0.5, n)
    return X, y.rename("y"), arm


def true_effect(X):
    return 0.3 + (X.age - 50) / 5 - X.dose


def make(method, **parameters):
    name, fixed = METHODS[method]
    return getattr(dritr_models, name)(**fixed | parameters)


def fit(method, X, y, arm, *, rows=None, **parameters):
    """Fit with a known propensity of one half. A calibration's target is the trial itself."""
    rows = {"propensity": 0.5} | (rows or {})
    if method == "calibrated":
        rows.setdefault("target", X)
    return make(method, **parameters).fit(X, y, treatment=arm, **rows)


@cache
def reference(method):
    return fit(method, *draw())
