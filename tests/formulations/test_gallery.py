"""Each example of the gallery does what it says, by a check that uses no model."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.base import clone
from solver_support import ROOT, need

from dritr_models import Fix


def run(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")


def test_the_rule_lies_on_the_ball():
    need("ipopt")
    found = run("norm_ball")
    learner = found["learner"]
    distance = np.linalg.norm(learner.coef_ - pd.Series(found["PUBLISHED"]))
    assert distance == pytest.approx(found["RADIUS"], rel=1e-5)
    assert learner.solution_.status == "optimal" and learner.solution_.duals["ball"] < 0


def test_the_spline_rises_where_a_free_one_falls():
    found = run("monotone_spline")
    ages, learner = pd.DataFrame({"age": np.unique(found["X"].age), "marker": 0}), found["learner"]
    free = clone(learner).set_params(edits=[])
    free.fit(found["X"], found["y"], treatment=found["arm"], propensity=0.5)
    assert np.diff(learner.decision_function(ages)).min() > -1e-6
    assert np.diff(free.decision_function(ages)).min() < -1e-3


def test_the_tail_penalty_matches_a_plain_lp():
    found = run("cvar_penalty")
    trial, price = found["trial"], found["PRICE"]
    y, n = np.asarray(trial.y), len(trial.y)
    ones = np.column_stack([np.ones(n), trial.X])
    z = np.column_stack([(np.asarray(trial.treatment) - 0.5)[:, None] * ones, ones])
    eye, none = np.eye(n), np.zeros((n, n))
    lp = linprog(
        np.r_[np.zeros(8), price, np.full(2 * n, 0.5 / n), np.full(n, price / found["TAIL"] / n)],
        *(np.c_[z, -np.ones(n), none, none, -eye], y),
        *(np.c_[z, np.zeros(n), eye, -eye, none], y),
        bounds=[(None, None)] * 9 + [(0, None)] * 3 * n,
    )
    assert found["learner"].solution_.objective == pytest.approx(lp.fun, rel=1e-6)


def test_the_disjunction_takes_the_better_test():
    found = run("disjunction")
    learner, trial = found["learner"], found["trial"]
    either = [clone(learner).set_params(edits=[Fix(name, 0)]) for name in ("x1", "x2")]
    fits = [x.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5) for x in either]
    assert learner.solution_.objective == pytest.approx(min(x.solution_.objective for x in fits))
