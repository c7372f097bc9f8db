"""The simulations behind docs/a-learning.md. Each prints one Markdown table.

python benchmarks/a_learning.py [coverage] [variance] [accuracy] [choice] [harm] [scaling]
"""

import time
import tracemalloc
import warnings
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import click
import numpy as np
import pandas as pd

from dritr_models import RobustALearner
from dritr_models.core.errors import DritrWarning
from dritr_models.core.progress import parallel_map
from dritr_models.studies.designs import study_one

BETA = np.array([0.0, 1.0, -1.0, 1.0])
ERRORS = ("normal", "lognormal", "cauchy")
NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
}
HARMS = {
    "5% lose 20": {},
    "5% lose 10": {"size": -10},
    "2% lose 50": {"rate": 0.02, "size": -50},
    "10% lose 10": {"rate": 0.1, "size": -10},
    "5% gain 20": {"size": 20},
    "5% lose 20, a quarter treated": {"share": 0.25},
    "5% lose 20, three quarters treated": {"share": 0.75},
}
METHODS = {
    "squared": {"loss": "squared"},
    "huber": {"loss": "huber"},
    "pinball": {"loss": "pinball"},
    "epsilon": {"loss": "epsilon"},
    "auto, flexible": {"baseline": "flexible"},
}
# Xiao, Zhang and Lu (2019) at n = 800: the smallest MSE in Tables C3 and D4, by ERRORS.
BEST_PRINTED = {False: (0.13, 0.14, 0.28), True: (0.18, 0.20, 0.36)}
PRINTED_VARIANCE = {0.5: 0.17, 0.25: 0.22, 0.1: 0.45}


@dataclass(frozen=True)
class Sample:
    """The arguments of `fit`, and the true intercept and coefficients."""

    X: pd.DataFrame
    y: np.ndarray
    rows: dict
    truth: np.ndarray = field(default_factory=BETA.copy)

    def fit(self, **parameters) -> RobustALearner:
        with warnings.catch_warnings(action="ignore", category=DritrWarning):
            return RobustALearner(**parameters).fit(self.X, self.y, **self.rows)

    def squared_error(self, **parameters) -> float:
        fitted = self.fit(**parameters)
        return float(((np.r_[fitted.intercept_, fitted.coef_] - self.truth) ** 2).sum())


def randomised(seed, n=400, error="lognormal", **design) -> Sample:
    trial = study_one(n, error, seed=seed, **design)
    return Sample(trial.X, trial.y, {"treatment": trial.treatment, "propensity": 0.5})


def confounded(seed) -> Sample:
    """Treatment follows x1 - x2, and the propensity is estimated."""
    trial = study_one(400, confounded=True, seed=seed)
    return Sample(trial.X, trial.y, {"treatment": trial.treatment})


def weighted(seed) -> Sample:
    """Treated patients who did badly are under-sampled, so the weights are needed."""
    rng = np.random.default_rng(seed)
    trial = study_one(500, seed=rng)
    chance = np.where((trial.treatment == 1) & (trial.y < 1), 1 / 3, 1.0)
    kept = rng.random(500) < chance
    rows = {"treatment": trial.treatment[kept], "sample_weight": 1 / chance[kept]}
    return Sample(trial.X[kept], trial.y[kept], rows | {"propensity": 0.5})


def clustered(seed) -> Sample:
    """Forty clinics of ten, each given one arm. A clinic has its own level and its own slope."""
    rng = np.random.default_rng(seed)
    trial, clinic = study_one(400, seed=rng), np.repeat(np.arange(40), 10)
    arm = rng.permutation(np.arange(40) % 2)[clinic]
    level, slope = rng.normal(size=(2, 40))[:, clinic]
    y = trial.outcomes[np.arange(400), arm] + level + 0.5 * slope * trial.X["x1"].to_numpy()
    return Sample(trial.X, y, {"treatment": arm, "propensity": 0.5, "clusters": clinic})


def no_effect(seed) -> Sample:
    trial = study_one(400, heterogeneous=True, seed=seed)
    rows = {"treatment": trial.treatment, "propensity": 0.5}
    return Sample(trial.X, trial.outcomes.mean(axis=1), rows, np.zeros(4))


def rough(seed, n=800) -> Sample:
    """Not from the paper: eight skewed and binary covariates, a wave, a step, Student errors."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.uniform(-2, 2, (n, 4)), rng.gamma(2, 0.7, (n, 2))])
    x = np.column_stack([x, rng.random((n, 2)) < 0.4])
    truth, arm = np.array([0.5, 1, 0, 0, 0, -0.5, 0, 1, 0]), rng.integers(2, size=n)
    baseline = 2 * np.sin(x[:, 0] + x[:, 1]) + 3 * (x[:, 2] > 0.5) + x[:, 6] * x[:, 4] ** 1.5
    noise = np.exp(0.4 * x[:, 3] + 0.5 * x[:, 7]) * rng.standard_t(3, n) / 2
    y = baseline + arm * (truth[0] + x @ truth[1:]) + noise
    return Sample(pd.DataFrame(x).add_prefix("x"), y, {"treatment": arm, "propensity": 0.5}, truth)


def rare_harm(seed, n, error, rate=0.05, size=-20, share=0.5) -> Sample:
    """Treatment, given to `share` of patients, adds 0.5. For `rate` of them it adds `size` too."""
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=(n, 2)), 1 * (rng.random(n) < share)
    y = x.sum(axis=1) + arm * (0.5 + size * (rng.random(n) < rate)) + NOISES[error](rng, n)
    rows = {"treatment": arm, "propensity": share}
    return Sample(pd.DataFrame(x, columns=["x1", "x2"]), y, rows, np.r_[0.5 + rate * size, 0, 0])


def covered(draw, seed) -> list[np.ndarray]:
    sample = draw(seed)
    tables = [sample.fit(**parameters).summary().table for parameters in METHODS.values()]
    return [(table["low"] <= sample.truth) & (sample.truth <= table["high"]) for table in tables]


def coverage(repeat) -> pd.DataFrame:
    """The lowest and the highest coverage, in percent, among the four coefficients."""
    designs = {"randomised": randomised, "confounded": confounded, "weighted": weighted}
    designs |= {"cluster-randomised": clustered, "no effect": no_effect}
    cells = []
    for name, draw in designs.items():
        shares = 100 * repeat(partial(covered, draw), 500).mean(axis=0)
        cells.append([f"{share.min():.1f}–{share.max():.1f}" for share in shares])
        click.echo(f"{name}: {cells[-1]}", err=True)  # each design takes a minute
    return pd.DataFrame(cells, list(designs), list(METHODS))


def trace_and_error(tau, seed) -> tuple[float, float]:
    summary = randomised(seed, 800, "normal").fit(loss="pinball", tau=tau).summary()
    return np.trace(summary.covariance), ((summary.table["estimate"] - BETA) ** 2).sum()


def variance(repeat) -> pd.DataFrame:
    rows = {
        f"τ = {tau}": [printed, *repeat(partial(trace_and_error, tau), 100).mean(axis=0)]
        for tau, printed in PRINTED_VARIANCE.items()
    }
    return pd.DataFrame(rows, ["printed MSE", "mean sandwich trace", "MSE"]).T.round(3)


def both_errors(draw, seed) -> list[float]:
    sample = draw(seed)
    return [sample.squared_error(baseline=baseline) for baseline in ("linear", "flexible")]


def accuracy(repeat) -> pd.DataFrame:
    rows = {}
    for linear in (False, True):
        block = {}
        for uneven, error in product((False, True), ERRORS):
            draw = partial(
                randomised, n=800, error=error, heterogeneous=uneven, linear_baseline=linear
            )
            printed = np.nan if linear else BEST_PRINTED[uneven][ERRORS.index(error)]
            name = f"{error}, heterogeneous" if uneven else error
            block[name] = [printed, *repeat(partial(both_errors, draw), 60).mean(axis=0)]
        block["geometric mean"] = np.exp(np.log(list(block.values())).mean(axis=0))
        rows |= {f"Model {'II' if linear else 'I'}, {name}": row for name, row in block.items()}
    rows["Wave and step"] = [np.nan, *repeat(partial(both_errors, rough), 60).mean(axis=0)]
    table = pd.DataFrame(rows, ["best printed", "linear", "flexible"]).T
    table["flexible / printed"] = table["flexible"] / table["best printed"]
    return table.assign(**{"flexible / linear": table["flexible"] / table["linear"]}).round(3)


def chose_huber(draw, seed) -> bool:
    return draw(seed).fit().loss_ == "huber"


def huber_shares(repeat, designs) -> pd.DataFrame:
    """How often `loss="auto"` takes Huber's loss, in percent."""
    table = {
        f"n = {n}": [
            100 * repeat(partial(chose_huber, partial(draw, n=n)), 200).mean()
            for draw in designs.values()
        ]
        for n in (60, 200, 800)
    }
    return pd.DataFrame(table, list(designs)).round(1)


def choice(repeat) -> pd.DataFrame:
    """Both arms have the same errors, so Huber's loss is right wherever the tails are heavy."""
    designs = {f"{error} errors": partial(rare_harm, error=error, rate=0) for error in NOISES}
    return huber_shares(repeat, designs)


def harm(repeat) -> pd.DataFrame:
    """One arm has rare extreme outcomes of its own, so Huber's loss is wrong."""
    designs = {"normal, 5% lose 20": partial(rare_harm, error="normal")}
    for error, name in product(("t3", "lognormal"), HARMS):
        designs[f"{error}, {name}"] = partial(rare_harm, error=error, **HARMS[name])
    return huber_shares(repeat, designs)


def scaling(repeat) -> pd.DataFrame:
    """CPU seconds, and the peak of memory in MB, for eight covariates."""
    table = {}
    for n in (100_000, 1_000_000):
        sample = rough(0, n)
        steps = {"auto": sample.fit, "auto, flexible": partial(sample.fit, baseline="flexible")}
        steps["summary()"] = sample.fit(loss="huber").summary
        table[f"n = {n:,}"] = {name: measure(step) for name, step in steps.items()}
    return pd.DataFrame(table)


def measure(step) -> str:
    tracemalloc.start()
    began = time.process_time()
    step()
    seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def markdown(table: pd.DataFrame) -> str:
    lines = [["", *table.columns], ["---"] * (table.shape[1] + 1)]
    lines += table.astype(object).where(table.notna(), "").reset_index().to_numpy().tolist()
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


TABLES = {table.__name__: table for table in (coverage, variance, accuracy, choice, harm, scaling)}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--replications", type=click.IntRange(2), help="In place of each table's own.")
@click.option("--jobs", type=int, default=1, help="Worker processes; the figures stay the same.")
def main(names, replications, jobs) -> None:
    def repeat(function, count) -> np.ndarray:
        return np.array(parallel_map(function, range(replications or count), "Trials", jobs))

    for name in names or TABLES:
        click.echo(f"{name}\n\n{markdown(TABLES[name](repeat))}\n")


if __name__ == "__main__":
    main()
