"""Condensed and full convex fits, against each other and against outside oracles."""

import os
import signal
from itertools import combinations

import highspy
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import linprog, minimize
from sklearn.linear_model import QuantileRegressor

from dritr_models import Bounds, RobustALearner
from dritr_models.algorithms import convex
from dritr_models.algorithms.engine import Iterate
from dritr_models.core.arrays import sample_rows

LOSSES = ["squared", "huber", "pinball", "epsilon"]


def make_trial(seed, n=300, p=3, shape="heavy"):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n, p)), rng.integers(0, 2, n)
    y = X[:, 0] ** 2 + (arm - 0.5) * (1 + 2 * X[:, 1 % p]) + rng.standard_t(2, n)
    if shape == "ties":
        X, y = 1.0 * (X > 0), y.round()
    if shape == "rare":
        X[:, -1] = np.arange(n) < 8
    if shape == "sorted":
        order = np.argsort(y)
        X, y, arm = X[order], y[order], arm[order]
    ones = np.column_stack([np.ones(n), X])
    return X, y, arm, np.hstack([(arm - 0.5)[:, None] * ones, ones])


def fit(trial, loss, weights=None, **parameters):
    X, y, arm, _ = trial
    learner = RobustALearner(loss, **parameters)
    return learner.fit(X, y, treatment=arm, propensity=0.5, sample_weight=weights)


def pinball(residual, tau):
    return np.mean(np.maximum(tau * residual, (tau - 1) * residual))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", ["heavy", "ties", "rare", "sorted"])
def test_condensed_equals_full(loss, shape):
    for seed in range(2):
        trial, rng = make_trial(seed, shape=shape), np.random.default_rng(seed)
        weights, tau = rng.uniform(0.2, 3, 300) if seed else None, rng.uniform(0.1, 0.9)
        condensed, full = (fit(trial, loss, weights, tau=tau, condense=c) for c in (True, False))
        assert condensed.solution_.objective == pytest.approx(full.solution_.objective, rel=1e-7)
        assert condensed.solution_.explicit_rows < 150 < full.solution_.explicit_rows == 300


def test_squared_matches_statsmodels():
    _, y, _, design = trial = make_trial(1)
    fitted = fit(trial, "squared")
    assert [fitted.intercept_, *fitted.coef_] == pytest.approx(sm.OLS(y, design).fit().params[:4])


def test_huber_matches_statsmodels():
    _, y, _, design = trial = make_trial(2)
    oracle = sm.RLM(y, design, sm.robust.norms.HuberT()).fit(tol=1e-12, maxiter=500, conv="coefs")
    fitted = fit(trial, "huber")
    assert [fitted.intercept_, *fitted.coef_] == pytest.approx(oracle.params[:4], abs=1e-4)
    assert fitted.delta_ == pytest.approx(1.345 * oracle.scale, rel=1e-4)


@pytest.mark.parametrize("tau", [0.05, 0.5, 0.8])
def test_pinball_matches_scikit_learn(tau):
    _, y, _, design = trial = make_trial(3)
    oracle = QuantileRegressor(quantile=tau, alpha=0, fit_intercept=False).fit(design, y)
    best = pinball(y - oracle.predict(design), tau)
    assert fit(trial, "pinball", tau=tau).solution_.objective == pytest.approx(best, rel=1e-8)


def test_pinball_matches_brute_force():
    _, y, _, design = trial = make_trial(4, n=12, p=1)
    planes = (
        np.linalg.lstsq(design[list(rows)], y[list(rows)])[0] for rows in combinations(range(12), 4)
    )
    best = min(pinball(y - design @ plane, 0.3) for plane in planes)
    assert fit(trial, "pinball", tau=0.3).solution_.objective == pytest.approx(best, rel=1e-8)


def test_epsilon_matches_its_dual_lp():
    _, y, _, design = trial = make_trial(5)
    dual = linprog(
        np.concatenate([0.4 - y, 0.4 + y]),
        A_eq=np.hstack([design.T, -design.T]),
        b_eq=np.zeros(8),
        bounds=(0, 1 / 300),
    )
    assert fit(trial, "epsilon", epsilon=0.4).solution_.objective == pytest.approx(-dual.fun)


@pytest.mark.parametrize("shape", ["heavy", "ties", "rare", "sorted"])
def test_large_pinball_is_optimal_with_few_rows(shape):
    _, y, _, design = trial = make_trial(6, n=12_000, shape=shape)
    dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(8), bounds=(-0.8, 0.2))
    solution = fit(trial, "pinball", tau=0.2).solution_
    assert solution.objective == pytest.approx(-dual.fun / len(y), rel=1e-8)
    assert solution.explicit_rows < 300


def test_large_huber_with_a_binding_bound():
    _, y, _, design = trial = make_trial(7, n=60_000)

    def huber(theta):
        residual = y - design @ theta
        slope = residual.clip(-1, 1)
        return np.mean(slope * (residual - slope / 2)), -slope @ design / len(y)

    bounds = [(None, None)] * 2 + [(None, 0.5)] + [(None, None)] * 5
    oracle = minimize(huber, np.zeros(8), jac=True, bounds=bounds, tol=1e-14)
    fitted = fit(trial, "huber", delta=1.0, edits=[Bounds("x1", upper=0.5)])
    assert fitted.coef_["x1"] == 0.5
    assert fitted.solution_.objective == pytest.approx(oracle.fun, rel=1e-8)


@pytest.mark.parametrize("loss", ["pinball", "huber"])
def test_a_bad_warm_start_is_caught_and_widened(loss, monkeypatch):
    trial, real = make_trial(8), convex.warm_start
    expected = fit(trial, loss, delta=1.0).solution_.objective

    def misled(problem, *arguments):
        descent = real(problem, *arguments)
        old, theta = descent.local, descent.point.theta + 0.3
        pieces = type(old).at(problem, old.curvature, theta, old.rounding)
        return type(descent)(Iterate(theta), pieces, True)

    monkeypatch.setattr(convex, "warm_start", misled)
    solution = fit(trial, loss, delta=1.0).solution_
    assert solution.objective == pytest.approx(expected, rel=1e-8)
    assert solution.iterations > 1 or solution.explicit_rows == 300


@pytest.mark.parametrize("loss", LOSSES)
def test_a_penalty_edit_is_in_the_outcomes_units(loss):
    X, y, arm, _ = make_trial(9)
    frame = pd.DataFrame(X * [1, 1000, 1], columns=["a", "b", "c"])

    def shrink(model):
        model.penalty.expr += 5e5 * model.coef["b"] ** 2

    condensed, full = (
        fit((frame, 50 * y, arm, None), loss, edits=[shrink], condense=c) for c in (True, False)
    )
    assert condensed.solution_.objective == pytest.approx(full.solution_.objective, rel=1e-7)
    assert condensed.solution_.gap < 1e-6 * condensed.solution_.objective


@pytest.mark.parametrize("edits", [[], [Bounds("x1", upper=0.5)]], ids=["plain", "edited"])
def test_one_arm_tied_at_zero_needs_few_rows(edits):
    X, y, arm, design = make_trial(10, n=8_000)
    y = np.maximum(y + 5 * arm - 3, 0) + 1e-9 * X[:, 2]
    solution = fit((X, y, arm, design), "pinball", tau=0.4, edits=edits).solution_
    assert solution.explicit_rows < 500
    if not edits:
        dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(8), bounds=(-0.6, 0.4))
        assert solution.objective == pytest.approx(-dual.fun / len(y), rel=1e-7)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_inside_the_solver_ends_the_fit(monkeypatch):
    real, runs = highspy.Highs.run, []

    def interrupted(highs):
        runs.append(highs)
        highs.cbLogging.subscribe(lambda _: signal.raise_signal(signal.SIGINT))
        return real(highs)

    monkeypatch.setattr(highspy.Highs, "run", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(make_trial(11), "pinball")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(runs) == 1


@pytest.mark.parametrize("count", [7, 101, 150, 12_345])
def test_a_sample_repeats_no_row(count):
    rows = sample_rows(count, 100)
    assert len(rows) == min(count, 100)
    assert rows[0] >= 0 and rows[-1] < count and (np.diff(rows) > 0).all()
