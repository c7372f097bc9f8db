"""The DR-ITR's value on the mean-shift design, for docs/dr-itr.md.

python benchmarks/dr_itr.py [REPLICATIONS]
"""

import sys
import warnings

import pandas as pd

from dritr_models import DRITR
from dritr_models.core.progress import parallel_map
from dritr_models.studies.designs import mean_shift

RADII, PENALTIES = (1, 1.5, 2, 3, 5, 10, 20), (0.03, 0.3, 1.0)


def replicate(seed):
    warnings.simplefilter("ignore")
    trial = mean_shift(1000, seed=seed)
    tests = {"no shift": (0, 0), "far corner": (1.958, 1.958)}
    tests = {name: mean_shift(50_000, mu, seed=10_000 + seed) for name, mu in tests.items()}
    rules = {
        name: estimator.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
        for name, estimator in {"standard": DRITR(c=1), "default": DRITR()}.items()
    }
    for c in RADII:
        for alpha in PENALTIES:
            estimator = DRITR(c, alpha=alpha).fit(trial.X, effect=rules["default"].effect_)
            rules[f"c={c}, alpha={alpha}"] = estimator
    values = pd.DataFrame(
        {
            place: {
                name: test.value(rule.decision_function(test.X)) for name, rule in rules.items()
            }
            for place, test in tests.items()
        }
    )
    values.loc["best on the grid, per replication"] = values.iloc[2:].max()
    return values


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    results = pd.concat(parallel_map(replicate, range(count), "Replications", n_jobs=None))
    print(results.groupby(level=0, sort=False).agg(["mean", "sem"]).round(3).to_string())
