"""Let the benefit curve with age, but never fall: constraints on the patients' own scores."""

from itertools import pairwise

import numpy as np
import pandas as pd

from dritr_models import RobustALearner

rng = np.random.default_rng(0)
X = pd.DataFrame({"age": rng.integers(30, 81, 300), "marker": rng.normal(size=300)})
arm = rng.integers(0, 2, 300)
y = X.marker + (arm - 0.5) * (np.tanh((X.age - 55) / 4) + X.marker / 2) + rng.normal(size=300)


def rises_with_age(model):
    curve = [name for name in model.features if name == "age" or name.startswith("spline(age)")]
    one_of_each_age = {model.x[i, "age"]: i for i in model.patients}
    heights = [
        sum(model.coef[name] * model.x[i, name] for name in curve)
        for _, i in sorted(one_of_each_age.items())
    ]
    for younger, older in pairwise(heights):
        model.side_constraints.add(younger <= older)


learner = RobustALearner("squared", terms=["spline(age, 6)"], edits=[rises_with_age])
learner.fit(X, y, treatment=arm, propensity=0.5)
ages = pd.DataFrame({"age": range(30, 81, 5), "marker": 0.0})
print(ages.assign(benefit=learner.decision_function(ages)).round(2).to_string(index=False))
