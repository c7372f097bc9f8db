"""Do the intervals cover, and is the verdict right? The figures stand in docs/evidence.md.

    python benchmarks/intervals.py [--replications 500] [--jobs N] [--only SCENARIO ...]

The truth is worked out here, from the designs' formulas, with none of the package's estimates.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from sklearn.base import clone

from dritr_models import DRITR, DritrWarning, RobustALearner, cross_evaluate, evaluate
from dritr_models.core.arrays import Array
from dritr_models.core.progress import parallel_map

RADIUS = 1.5
BUDGET = 0.3
CLUSTERS, CLUSTER_SD = 40, 0.6


@dataclass(frozen=True)
class Scenario:
    """A trial on standard normal covariates with normal errors, and the estimator to judge."""

    estimator: Any = field(default_factory=lambda: RobustALearner(loss="squared"))
    effect: Callable[[Array], Array] = lambda x: 0.2 + x[:, 0] - 0.5 * x[:, 1]
    baseline: Callable[[Array], Array] = lambda x: 1 + x[:, 0] + x[:, 1] + 0.5 * x[:, 2] ** 2
    rows: int = 500
    width: int = 5
    design: str = "randomised"
    fresh: bool = False
    """Whether to fit on one trial and `evaluate` on another, in place of `cross_evaluate`."""

    def mean(self, x: Array, arm: Array | float) -> Array:
        return self.baseline(x) + (arm - 0.5) * self.effect(x)


def constant(effect: float) -> Callable[[Array], Array]:
    return lambda x: np.full(len(x), effect)


SCENARIOS = {
    "randomised": Scenario(),
    "confounded": Scenario(design="confounded"),
    "weighted": Scenario(design="weighted"),
    "cluster-randomised": Scenario(design="clustered"),
    "fresh data": Scenario(fresh=True),
    "quantile rule": Scenario(RobustALearner(loss="pinball", tau=0.25)),
    "no effect": Scenario(effect=constant(0.0)),
    "constant effect, budget": Scenario(
        RobustALearner(loss="squared", budget=BUDGET), effect=constant(0.5)
    ),
    "DRITR, no effect": Scenario(DRITR(), effect=constant(0.0)),
    "DRITR, constant effect": Scenario(DRITR(), effect=constant(0.2)),
    "DRITR, mean-shift design": Scenario(
        DRITR(),
        effect=lambda x: x[:, 1] - x[:, 0] ** 3 + 2 * x[:, 0],
        baseline=lambda x: 1 + x.mean(axis=1),
        rows=1000,
        width=10,
    ),
}


def draw(scenario: Scenario, rng: np.random.Generator) -> dict[str, Any]:
    """One trial, as the arguments of `fit`."""
    count = scenario.rows
    x, noise = rng.normal(size=(count, scenario.width)), rng.normal(size=count)
    arm, extra = rng.integers(2, size=count), dict[str, Any](propensity=0.5)
    if scenario.design == "confounded":
        arm, extra = 1 * (rng.random(count) < special.expit(0.7 * x[:, 0] + 0.4 * x[:, 1])), {}
    elif scenario.design == "weighted":  # those with a high first covariate are undersampled
        x[:, 0] = np.abs(x[:, 0]) * np.where(rng.random(count) < 0.25, 1, -1)
        extra["sample_weight"] = np.where(x[:, 0] > 0, 3.0, 1.0)
    elif scenario.design == "clustered":  # uneven clusters share an arm, a covariate and an error
        cluster = rng.choice(CLUSTERS, count, p=rng.dirichlet(np.full(CLUSTERS, 6.0)))
        arm, x[:, 1] = rng.permutation(CLUSTERS)[cluster] % 2, rng.normal(size=CLUSTERS)[cluster]
        noise = np.sqrt(1 - CLUSTER_SD**2) * noise + rng.normal(0, CLUSTER_SD, CLUSTERS)[cluster]
        extra["clusters"] = cluster
    return {"X": x, "y": scenario.mean(x, arm) + noise, "treatment": arm, **extra}


def population(width: int) -> Array:
    return stats.norm.ppf(stats.qmc.Sobol(width, seed=0).random(2**14))


def true_worst(values: Array) -> float:
    """The smallest mean within `RADIUS` at k = 2, by a direct search of the dual."""

    def dual(eta: float) -> float:
        return RADIUS * np.sqrt(np.mean(np.maximum(-values - eta, 0) ** 2)) + eta

    ends = (-values.max() - 3 * np.ptp(values) - 1, -values.min())
    return -optimize.minimize_scalar(dual, bounds=ends, options={"xatol": 1e-6}).fun


def true_quantile(scenario: Scenario, x: Array, chance: Array | float, tau: float) -> float:
    untreated, treated = scenario.mean(x, 0.0), scenario.mean(x, 1.0)

    def below(q: float) -> float:
        parts = chance * special.ndtr(q - treated) + (1 - chance) * special.ndtr(q - untreated)
        return parts.mean() - tau

    return optimize.brentq(below, -10, 10, xtol=1e-4)


def covers(table: pd.DataFrame, name: Any, truth: float) -> bool:
    return table.loc[name, "low"] - 1e-9 <= truth <= table.loc[name, "high"] + 1e-9


def replicate(job: tuple[str, int]) -> dict[str, float]:
    """Whether each interval of one simulated trial covers its truth."""
    warnings.simplefilter("ignore", DritrWarning)
    name, seed = job
    scenario, rng = SCENARIOS[name], np.random.default_rng([seed, list(SCENARIOS).index(name)])
    trial = draw(scenario, rng)
    if scenario.fresh:
        result = evaluate(clone(scenario.estimator).fit(**draw(scenario, rng)), **trial)
    else:
        result = cross_evaluate(scenario.estimator, **trial)

    # The rules are linear, so their scores on the trial give their decisions on the population.
    x, held = population(scenario.width), result.held
    ones = np.ones((scenario.rows, 1))
    rules = np.linalg.lstsq(np.hstack([ones, trial["X"]]), held.rule_scores.T)[0]
    decisions = 1.0 * (rules[0] + x @ rules[1:] > 1e-12).T
    policies = {"rule": decisions.mean(axis=0), "treat_all": 1.0, "treat_none": 0.0}
    if result.random_share is not None:
        policies["random"] = result.random_share
    truth = {key: scenario.mean(x, chance).mean() for key, chance in policies.items()}
    table = result.table
    if result.tau is not None:
        truth = {key: true_quantile(scenario, x, p, result.tau) for key, p in policies.items()}
        table = result.quantiles
    for key in list(policies)[1:]:
        truth[f"gain_over_{key.removeprefix('treat_')}"] = truth["rule"] - truth[key]
    found = {key: covers(table, key, value) for key, value in truth.items() if key != "random"}

    if held.is_cross_fitted and result.tau is None:
        plain = replace(result, held=replace(held, rule_scores=own_scores(held)))
        found["plain K-fold gain"] = covers(plain.table, "gain_over_none", truth["gain_over_none"])
    curve = result.worst_case(RADIUS, k=2)
    worst = {
        "rule": [scenario.mean(x, arm) for arm in decisions],
        "treat_all": [scenario.mean(x, 1.0)],
        "advantage": [scenario.effect(x) * (2 * arm - 1) for arm in decisions],
    }
    for key, versions in worst.items():
        if not np.isnan(curve.loc[(key, RADIUS), "low"]):  # withheld where it rests on few rows
            target = np.mean([*map(true_worst, versions)])
            found[f"worst {key}"] = covers(curve, (key, RADIUS), target)
    return found | {"gain claimed": (result.quantile_verdict or result.verdict).gain_shown}


def own_scores(held: Any) -> Array:
    """Each row's score from its own fold's rule, as if one fixed rule had given them all."""
    return held.rule_scores[held.folds, np.arange(len(held.folds))][None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    options = parser.parse_args()
    for name in options.only:
        jobs = [(name, seed) for seed in range(options.replications)]
        found = pd.DataFrame(parallel_map(replicate, jobs, name, options.jobs), dtype=float)
        shares = found.mean()
        shares["worst cases withheld"] = found.filter(like="worst").isna().mean(axis=None)
        print(f"{name}: " + ", ".join(f"{key} {x:.1%}" for key, x in shares.items()), flush=True)


if __name__ == "__main__":
    main()
