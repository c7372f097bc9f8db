"""A small trial whose covariates are in very different units."""

import numpy as np
import pandas as pd

from dritr_models import (
    RobustALearner,
)

rng = np.random.default_rng(1)
X = pd.DataFrame(
    {
        "age": rng.normal(55, 12, 150),
        "bmi": rng.normal(27, 4, 150),
        "platelets": rng.normal(250_000, 60_000, 150),
        "site": rng.choice(list("ABC"), 150),
    }
)
ARM = rng.integers(0, 2, 150)
BENEFIT = (0.08 * (X.age - 55) - 0.15 * (X.bmi - 27) + (X.site == "B") + 0.2).to_numpy()
Y = 10 + 0.1 * X.age.to_numpy() + ARM * BENEFIT + rng.standard_t(3, 150)
EFFECT = BENEFIT + rng.normal(size=150)
FEW, FEW_EFFECTS = X[["age", "bmi"]][:25], EFFECT[:25]


def fit(*edits, loss="pinball", **parameters):
    learner = RobustALearner(loss, edits=list(edits), **parameters)
    return learner.fit(X, Y, treatment=ARM, propensity=0.5)


def build(*edits, **parameters):
    learner = RobustALearner("pinball", edits=list(edits), **parameters)
    return learner.build_model(X, Y, treatment=ARM, propensity=0.5)
