"""Time the product beside its peers, on one core, and print the tables of docs/performance.md.

    pip install ".[bench]"
    python benchmarks/speed.py [peers] [awkward] [scaling] [commands]

R's peers run if `Rscript` is on PATH with quantreg, MASS and grf. Run nothing else meanwhile.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import math
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

from speed_peers import (
    ALL_ROW_PEERS,
    HUBER_PEERS,
    PINBALL_PEERS,
    causal_forest,
    run_peer,
    sklearn_quantile,
)
from speed_trials import best_time, make_trial

import dritr_models as dm
from dritr_models.studies.designs import mean_shift

RWL_SECONDS = 0.69
"""DynTxRegime's `rwl` with one penalty at n = 1,000: a stated baseline, not timed in this run."""


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def race(work, trial, learner, peers):
    """One row: the product against the fastest peer, once their objectives agree."""
    seconds = best_time(lambda: trial.fit(learner))
    results = {name: run_peer(peer, trial, learner.tau) for name, peer in peers.items()}
    failed = [f"{name} gave no answer" for name, result in results.items() if not result]
    results = {name: result for name, result in results.items() if result}
    objective = learner.solution_.objective
    gaps = {
        name: trial.objective(learner, coef) / objective - 1 for name, (_, coef) in results.items()
    }
    if min(gaps.values()) < -1e-8:
        raise SystemExit(f"{work}: a peer found a better objective: {gaps}")
    fastest = min(results, key=lambda name: results[name][0])
    others = (
        ", ".join([f"{n} {r[0]:.3g}" for n, r in results.items() if n != fastest] + failed) or "-"
    )
    peer_seconds = results[fastest][0]
    row(work, f"{len(trial.y):,}", seconds, fastest, peer_seconds, peer_seconds / seconds,
        f"{gaps[fastest]:.0e}", others)  # fmt: skip


RACE = ("Work", "Rows", "Ours, s", "Fastest peer", "Its s", "Ratio", "Its excess", "Other peers, s")


def peers():
    heading("A-learning", *RACE)
    for n in (1_000, 10_000, 100_000, 1_000_000):
        trial = make_trial(n)
        race("pinball", trial, dm.RobustALearner("pinball"), PINBALL_PEERS)
        race("Huber", trial, dm.RobustALearner("huber"), HUBER_PEERS)
        if n <= 10_000:
            race(
                "pinball",
                trial,
                dm.RobustALearner("pinball"),
                {"QuantileRegressor": sklearn_quantile},
            )

    heading("DR-ITR", "Work", "Rows", "Ours, s", "Against", "Its s", "Ratio")
    trial = mean_shift(1_000, seed=1)
    given = dm.DRITR(c=2, alpha=0.1)
    seconds = best_time(lambda: given.fit(trial.X, effect=trial.effect))
    row(
        "given effects and penalty",
        "1,000",
        seconds,
        "`rwl` (stated)",
        RWL_SECONDS,
        RWL_SECONDS / seconds,
    )
    literal = dm.DRITR(c=2, alpha=0.1, condense=False)
    runs = [literal.fit(trial.X, effect=trial.effect).solution_ for _ in range(3)]
    best = min(runs, key=lambda solution: solution.seconds)
    if abs(best.objective - given.solution_.objective) > 1e-7:
        raise SystemExit("The literal and the condensed fit disagree.")
    slowdown = f"{best.seconds / best.solver_seconds:.2f} times that"
    inside = ("time inside HiGHS", best.solver_seconds, slowdown)
    row("the same, `condense=False`", "1,000", best.seconds, *inside)
    for n in (1_000, 10_000):
        trial = make_trial(n)
        seconds = best_time(lambda trial=trial: trial.fit(dm.DRITR()))
        forest = causal_forest(trial) or math.nan
        row(
            "default fit from raw data",
            f"{n:,}",
            seconds,
            "grf `causal_forest`",
            forest,
            forest / seconds,
        )


def awkward():
    heading("Awkward inputs", *RACE)
    python_pinball = {name: peer for name, peer in PINBALL_PEERS.items() if callable(peer)}
    python_huber = {name: peer for name, peer in HUBER_PEERS.items() if callable(peer)}
    shapes = (
        "100 covariates",
        "rare categories",
        "ties",
        "sorted by outcome",
        "sorted by site",
        "Cauchy",
    )
    for shape in shapes:
        trial = make_trial(100_000, shape, seed=2)
        rivals = python_pinball | (ALL_ROW_PEERS if "rare" in shape else {})
        race(f"pinball, {shape}", trial, dm.RobustALearner("pinball"), rivals)
        race(f"Huber, {shape}", trial, dm.RobustALearner("huber"), python_huber)
    trial = make_trial(100_000, seed=2)
    race("pinball, τ = 0.05", trial, dm.RobustALearner("pinball", tau=0.05), python_pinball)

    heading("Edits and k = ∞", "Work", "Rows", "Plain, s", "Changed, s")
    binding = {"edits": [dm.Sign("x0", "-")]}
    for work, n, estimator, change in (
        ("pinball, a binding sign", 100_000, dm.RobustALearner("pinball"), binding),
        ("Huber, a binding sign", 100_000, dm.RobustALearner("huber"), binding),
        ("default DRITR, a binding sign", 1_000, dm.DRITR(), binding),
        ("default DRITR, k = ∞", 1_000, dm.DRITR(), {"k": math.inf}),
        ("default DRITR, k = ∞", 100_000, dm.DRITR(), {"k": math.inf}),
    ):
        trial = make_trial(n, seed=2)
        plain = best_time(lambda t=trial, e=estimator: t.fit(e))
        estimator.set_params(**change)
        row(work, f"{n:,}", plain, best_time(lambda t=trial, e=estimator: t.fit(e)))


def scaling():
    heading(
        "Growth",
        "Estimator",
        "100,000 rows, s",
        "1,000,000 rows, s",
        "Peak MB at each",
        "Peak / design",
    )
    small, large, target = (
        make_trial(100_000),
        make_trial(1_000_000),
        make_trial(500, seed=3).X + 0.2,
    )
    for name, estimator, columns, extra in (
        ("pinball", dm.RobustALearner("pinball"), 22, {}),
        ("Huber", dm.RobustALearner("huber"), 22, {}),
        ("`RobustALearner()`", dm.RobustALearner(), 22, {}),
        ("flexible baseline", dm.RobustALearner("huber", baseline="flexible"), 22, {}),
        ("`PenalizedQLearner`", dm.PenalizedQLearner(), 22, {}),
        ("`DRITR`", dm.DRITR(), 11, {}),
        ("`CalibratedDRITR`", dm.CalibratedDRITR(), 11, {"target": target}),
        ("`ResidualWeightedITR`", dm.ResidualWeightedITR(), 11, {}),
        ("`MarginalQuantileITR`", dm.MarginalQuantileITR(), 11, {}),
    ):
        fits = [lambda t=trial, e=estimator, x=extra: t.fit(e, **x) for trial in (small, large)]
        seconds, peaks = (
            [best_time(fit, 1.0) for fit in fits],
            [peak_megabytes(fit) for fit in fits],
        )
        row(name, *seconds, f"{peaks[0]:.0f}, {peaks[1]:.0f}", peaks[1] / (8 * columns))


def commands():
    heading("Commands", "Command", "Rows", "Seconds")

    def timed(label, rows, *arguments):
        run = [sys.executable, *map(str, arguments)]
        row(
            label,
            rows,
            best_time(lambda: subprocess.run(run, check=True, capture_output=True), 1.5),
        )

    timed("`python -c 'import click'`", "-", "-c", "import click")
    timed("`dritr --help`", "-", "-m", "dritr_models", "--help")
    timed("`dritr demo`", "823", "-m", "dritr_models", "demo")
    with tempfile.TemporaryDirectory() as folder:
        data, rule, out = (Path(folder, name) for name in ("trial.csv", "rule.json", "out.csv"))
        for n in (1_000, 1_000_000):
            trial = make_trial(n)
            trial.X.assign(y=trial.y, arm=trial.arm).round(5).to_csv(data, index=False)
            fit = ["fit", data, "--outcome=y", "--treatment=arm", "--propensity=0.5", "--out", rule]
            fit.append(f"--covariates={','.join(trial.X.columns)}")
            for label, arguments in (
                ("fit --method pinball --no-verdict", [*fit, "--method=pinball", "--no-verdict"]),
                ("fit", fit),
                ("predict", ["predict", rule, data, "--out", out]),
                ("evaluate", ["evaluate", rule, data]),
            ):
                timed(f"`dritr {label}`", f"{n:,}", "-m", "dritr_models", *arguments)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (peers, awkward, scaling, commands)}
    for name in sys.argv[1:] or parts:
        parts[name]()
