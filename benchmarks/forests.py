"""Time and regret beside grf's forests, for a censored outcome and for several arms.

    python benchmarks/forests.py --rscript PATH

Both sides get the same draws, one thread and no known propensity. Regret is the gap to the best
possible rule on 20,000 fresh patients. grf's rule is the arm with the best predicted effect, and
its time leaves prediction out.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from dritr_models import DRITR

HORIZON, FRESH = 2.0, 20_000
FOREST = """
suppressMessages(library(grf))
paths <- commandArgs(TRUE)
trial <- read.csv(paths[1])
fresh <- as.matrix(read.csv(paths[2]))
X <- as.matrix(trial[, seq_len(ncol(fresh))])
seconds <- system.time(
  forest <- if ("status" %in% names(trial)) {
    causal_survival_forest(
      X, trial$y, trial$arm, trial$status, horizon = 2, num.threads = 1, seed = 1)
  } else {
    multi_arm_causal_forest(X, trial$y, factor(trial$arm), num.threads = 1, seed = 1)
  }
)[["elapsed"]]
effects <- matrix(predict(forest, fresh, num.threads = 1)$predictions, nrow(fresh))
cat(seconds, max.col(cbind(0, effects), "first") - 1)
"""


@dataclass
class Draw:
    X: pd.DataFrame
    rows: pd.DataFrame
    means: np.ndarray


def censored(n, rng):
    """Scenario 2 of Cui et al. (2023)."""
    X = rng.uniform(size=(n, 15))
    arm = 1 * (rng.uniform(size=n) < (1 + stats.beta.pdf(X[:, 0], 2, 4)) / 4)
    rates = np.exp(X[:, :1] + np.outer(X[:, 1] - 0.5, [0, 1]))
    event = (rng.exponential(size=n) / rates[np.arange(n), arm]) ** 2
    leaving = rng.uniform(0, 3, n)
    reach = rates * np.sqrt(HORIZON)
    means = 2 * (1 - np.exp(-reach) * (1 + reach)) / rates**2
    rows = {"y": np.minimum(event, leaving), "arm": arm, "status": 1 * (event <= leaving)}
    return Draw(pd.DataFrame(X).add_prefix("x"), pd.DataFrame(rows), means)


def censored_by_age(n, rng):
    """A Weibull time, in whole twentieths, where the old and the treated leave sooner."""
    X = rng.normal(size=(n, 10))
    arm = rng.integers(2, size=n)
    scales = 1.5 * np.exp(-0.4 * X[:, :1] + np.outer(0.3 * (X[:, 1] - X[:, 2]), [0, 1]))
    event = np.ceil(20 * scales[np.arange(n), arm] * rng.weibull(1.5, n)) / 20
    leaving = np.ceil(20 * rng.exponential(4 * np.exp(-0.5 * X[:, 0] - 0.3 * arm))) / 20
    means = sum(np.exp(-((t / scales) ** 1.5)) for t in np.arange(40) / 20) / 20
    rows = {"y": np.minimum(event, leaving), "arm": arm, "status": 1 * (event <= leaving)}
    return Draw(pd.DataFrame(X).add_prefix("x"), pd.DataFrame(rows), means)


def several_arms(count, confounding):
    def design(n, rng):
        X = rng.normal(size=(n, 10))
        angles = 2 * np.pi * np.arange(count) / count
        effects = 0.5 * X[:, :2] @ np.array([np.cos(angles), np.sin(angles)])
        odds = confounding * np.outer(X[:, 2], np.linspace(-1, 1, count))
        arm = (odds + rng.gumbel(size=(n, count))).argmax(axis=1)
        means = (X[:, 2] + np.sin(2 * X[:, 3]))[:, None] + effects
        y = means[np.arange(n), arm] + rng.normal(size=n)
        return Draw(pd.DataFrame(X).add_prefix("x"), pd.DataFrame({"y": y, "arm": arm}), means)

    return design


DESIGNS = {
    "censored": censored,
    "censored-by-age": censored_by_age,
    "three-arms": several_arms(3, 0.0),
    "five-arms-confounded": several_arms(5, 0.5),
}


def ours(draw, fresh):
    status = draw.rows.get("status")
    estimator = DRITR(horizon=None if status is None else HORIZON)
    began = time.perf_counter()
    estimator.fit(draw.X, draw.rows.y, treatment=draw.rows.arm, status=status)
    return time.perf_counter() - began, estimator.predict(fresh.X)


def forest(draw, fresh, rscript):
    with tempfile.TemporaryDirectory() as folder:
        script, trial, new = (Path(folder, name) for name in ("forest.R", "trial.csv", "new.csv"))
        script.write_text(FOREST)
        draw.X.join(draw.rows).to_csv(trial, index=False)
        fresh.X.to_csv(new, index=False)
        done = subprocess.run([rscript, script, trial, new], capture_output=True, check=True)
    seconds, *arms = done.stdout.split()
    return float(seconds), np.array(arms).astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", help="an Rscript that has grf; without it, only DRITR runs")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--rows", type=int, default=1_000)
    parser.add_argument("--fresh", type=int, default=FRESH)
    parser.add_argument("--design", action="append", choices=DESIGNS)
    options = parser.parse_args()
    fitters = {"DRITR": ours}
    if options.rscript:
        fitters["grf"] = lambda draw, fresh: forest(draw, fresh, options.rscript)
    for name in options.design or DESIGNS:
        fresh = DESIGNS[name](options.fresh, np.random.default_rng(10_000))
        results = {fitter: [] for fitter in fitters}
        for seed in range(options.draws):
            draw = DESIGNS[name](options.rows, np.random.default_rng(seed))
            for fitter, fit in fitters.items():
                seconds, arms = fit(draw, fresh)
                chosen = fresh.means[np.arange(len(arms)), arms]
                results[fitter].append((seconds, np.mean(fresh.means.max(axis=1) - chosen)))
        for fitter, rows in results.items():
            seconds, regrets = np.array(rows).T
            print(
                f"{name:22} {fitter:6} median {np.median(seconds):6.2f} s, "
                f"regret {regrets.mean():.4f} (SE {stats.sem(regrets):.4f})",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
