"""How good a three-covariate rule is, and how long it takes with HiGHS alone.

    DRITR_ACTG175=actg175.csv python benchmarks/scorecards.py

A rule's gain is its mean fitted reward, less that of the best single arm. It is compared with the
largest gain among fits to all 220 sets of three covariates. Times are CPU seconds, as multiples of
a default fit's.
"""

import os
import time
import warnings
from itertools import combinations

import numpy as np

from dritr_models import DRITR, AtMost, IntegerPoints
from dritr_models.studies.actg175 import COVARIATES, read_actg175

CASES = [((1, 2), "cd420"), ((1, 2), "change"), ((1, 3), "cd420"), ((1, 3), "change")]
"""The pairs of arms in which some patients gain by each, with the outcome."""
EDITS = {"AtMost(3)": [AtMost(3)], "with points": [AtMost(3), IntegerPoints(5)]}


def gain(learner, X, rewards):
    places = rewards.columns.get_indexer(learner.predict(X))
    return rewards.to_numpy()[np.arange(len(X)), places].mean() - rewards.mean().max()


def timed(rows, outcome, edits):
    began = time.process_time()
    learner = DRITR(edits=edits, solver="highs")
    learner.fit(rows[COVARIATES], rows[outcome], treatment=rows["arms"], propensity=0.5)
    return learner, time.process_time() - began


def main():
    warnings.simplefilter("ignore")
    table = read_actg175(os.environ["DRITR_ACTG175"])
    table["change"] = table["cd420"] - table["cd40"]
    timed(table[table["arms"] < 2], "cd420", EDITS["with points"])  # imports are not to be timed
    for pair, outcome in CASES:
        rows = table[table["arms"].isin(pair)].reset_index(drop=True)
        default, seconds = timed(rows, outcome, [])
        rewards, best = default.rewards_, 0.0
        for names in map(list, combinations(COVARIATES, 3)):
            subset = DRITR(c=1, alpha=0.003).fit(rows[names], rewards=rewards)
            best = max(best, gain(subset, rows, rewards))
        print(f"Arms {pair}, {outcome}: default fit {seconds:.2f} s, best gain {best:.3f}.")
        for name, edits in EDITS.items():
            card, used = timed(rows, outcome, edits)
            kept = gain(card, rows, rewards) / best
            print(f"  {name:12} {used / seconds:4.1f} times as long, {kept:.1%} of the gain")


if __name__ == "__main__":
    main()
