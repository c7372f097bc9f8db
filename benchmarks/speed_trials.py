"""The trials that the speed benchmark times, and its stopwatch."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class TimedTrial:
    X: pd.DataFrame
    y: np.ndarray
    arm: np.ndarray

    def fit(self, estimator, **extra):
        return estimator.fit(self.X, self.y, treatment=self.arm, propensity=0.5, **extra)

    @cached_property
    def design(self):
        """A-learning's matrix. Peers get it ready-made, and are not timed on building it."""
        covariates = pd.get_dummies(self.X, drop_first=True).to_numpy(dtype=float)
        baseline = np.column_stack([np.ones(len(self.y)), covariates])
        return np.asfortranarray(np.hstack([baseline, (self.arm - 0.5)[:, None] * baseline]))

    def objective(self, learner, coefficients):
        """The fitted learner's mean loss at a peer's coefficients."""
        residual = self.y - self.design @ coefficients
        if learner.loss == "pinball":
            return np.mean(residual * (learner.tau - (residual < 0)))
        slope = residual.clip(-learner.delta_, learner.delta_)
        return np.mean(slope * (residual - slope / 2))


def make_trial(n, shape="plain", seed=0):
    """Normal covariates, a baseline that is not linear, and t errors, bent into `shape`."""
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=(n, 100 if shape == "100 covariates" else 10)), rng.integers(0, 2, n)
    noise = rng.standard_t(1 if shape == "Cauchy" else 3, n)
    y = 0.3 * x.sum(axis=1) + x[:, 0] * x[:, 1] + (arm - 0.5) * (0.5 + x[:, 0] - x[:, 1]) + noise
    X, order = pd.DataFrame(x).add_prefix("x"), np.arange(n)
    if shape == "ties":
        X, y = (X > 0).astype(float), y.round()
    elif shape == "rare categories":
        X["site"] = pd.Categorical(np.where(rng.random(n) < 400 / n, rng.integers(1, 20, n), 0))
    elif shape == "sorted by site":
        X["site"] = pd.Categorical(order * 8 // n)
        y = y + order * 8 // n
    elif shape == "sorted by outcome":
        order = np.argsort(y)
    return TimedTrial(X.iloc[order].reset_index(drop=True), y[order], arm[order])


def best_time(work, budget=2.0):
    """The shortest of up to 15 runs, or of as many as start within `budget` seconds."""
    times = []
    while len(times) < 15 and sum(times) < budget:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
