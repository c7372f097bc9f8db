"""Do the intervals cover, and is the verdict right? The figures stand in docs/evidence.md.

    python benchmarks/intervals.py [--replications 500] [--jobs N] [--only SCENARIO ...]

The truth is worked out here, from the designs' formulas, with none of the package's estimates.
To measure another version of the package, put it first on PYTHONPATH.
"""

import argparse
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from sklearn.base import clone

from dritr_models import DRITR, DritrWarning, RobustALearner, cross_evaluate, evaluate
from dritr_models.core.arrays import Array
from dritr_models.core.progress import parallel_map

RADIUS = 1.5
RADII = (1, 1.1, RADIUS, 2)
BUDGET = 0.3
CLUSTERS, CLUSTER_SD = 40, 0.6
SITES = 80
HORIZON = 1.5


@dataclass(frozen=True)
class Scenario:
    """A trial on standard normal covariates and the estimator to judge."""

    estimator: Any = field(default_factory=lambda: RobustALearner(loss="squared"))
    effect: Callable[[Array], Array] = lambda x: 0.2 + x[:, 0] - 0.5 * x[:, 1]
    baseline: Callable[[Array], Array] = lambda x: 1 + x[:, 0] + x[:, 1] + 0.5 * x[:, 2] ** 2
    rows: int = 500
    width: int = 5
    design: str = "randomised"
    share: float = 0.5
    """The chance of the second arm, where patients are randomised."""
    events: bool = False
    """Whether the outcome is 0 or 1. Otherwise its errors are standard normal."""
    fresh: bool = False
    """Whether to fit on one trial and `evaluate` on another, in place of `cross_evaluate`."""
    further: tuple[Callable[[Array], Array], ...] = ()
    """The effects of any arms after the second. All arms are then equally likely."""
    censored: bool = False
    """Whether the outcome is an exponential time, with the baseline and effects on its log."""

    def predictors(self, x: Array) -> Array:
        """A row for each arm."""
        first, second = (self.baseline(x) + half * self.effect(x) for half in (-0.5, 0.5))
        return np.stack([first, second, *(first + effect(x) for effect in self.further)])

    def means(self, x: Array) -> Array:
        if not self.censored:
            return self.predictors(x)
        scale = np.exp(self.predictors(x))
        return scale * -np.expm1(-HORIZON / scale)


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
    "DRITR, wave and product": Scenario(
        DRITR(alpha=0.1), effect=lambda x: np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2]
    ),
    "exponential effect": Scenario(effect=lambda x: 1.5 - np.exp(0.8 * x[:, 0]) + 0.3 * x[:, 1]),
    "rare events, unequal arms": Scenario(
        effect=constant(0.0), baseline=constant(0.015), rows=1500, width=4, share=0.94, events=True
    ),
    "many small sites": Scenario(rows=900, width=3, design="sites"),
    "three arms": Scenario(DRITR(), further=(lambda x: x[:, 2] - 0.5 * x[:, 0],), rows=750),
    "five arms": Scenario(
        further=(lambda x: -x[:, 0], lambda x: 0.1 + x[:, 2], constant(-0.5)), rows=1000
    ),
    "three arms, no effect": Scenario(effect=constant(0.0), further=(constant(0.0),), rows=750),
    "three arms, constant effects, budget": Scenario(
        DRITR(budget={2: BUDGET}), effect=constant(0.3), further=(constant(0.8),), rows=750
    ),
    "censored": Scenario(
        DRITR(horizon=HORIZON), baseline=lambda x: 0.3 - 0.6 * x[:, 0], rows=800, censored=True
    ),
    "censored, no effect": Scenario(
        RobustALearner(loss="squared", horizon=HORIZON),
        effect=constant(0.0),
        baseline=lambda x: 0.3 - 0.6 * x[:, 0],
        rows=800,
        censored=True,
    ),
}


def draw(scenario: Scenario, rng: np.random.Generator) -> dict[str, Any]:
    """One trial, as the arguments of `fit`."""
    count = scenario.rows
    x, noise = rng.normal(size=(count, scenario.width)), rng.normal(size=count)
    arm, extra = 1 * (rng.random(count) < scenario.share), dict[str, Any](propensity=scenario.share)
    if scenario.further:
        arms = 2 + len(scenario.further)
        arm, extra = rng.integers(arms, size=count), {"propensity": 1 / arms}
    elif scenario.design == "confounded":
        arm, extra = 1 * (rng.random(count) < special.expit(0.7 * x[:, 0] + 0.4 * x[:, 1])), {}
    elif scenario.design == "weighted":  # those with a high first covariate are undersampled
        x[:, 0] = np.abs(x[:, 0]) * np.where(rng.random(count) < 0.25, 1, -1)
        extra["sample_weight"] = np.where(x[:, 0] > 0, 3.0, 1.0)
    elif scenario.design == "clustered":  # uneven clusters share an arm, a covariate and an error
        cluster = rng.choice(CLUSTERS, count, p=rng.dirichlet(np.full(CLUSTERS, 6.0)))
        arm, x[:, 1] = rng.permutation(CLUSTERS)[cluster] % 2, rng.normal(size=CLUSTERS)[cluster]
        noise = np.sqrt(1 - CLUSTER_SD**2) * noise + rng.normal(0, CLUSTER_SD, CLUSTERS)[cluster]
        extra["clusters"] = cluster
    elif scenario.design == "sites":  # randomised, but the analyst does not say so
        sites = pd.Categorical(rng.zipf(1.3, count) % SITES)
        extra = {"X": pd.DataFrame(x).add_prefix("x").assign(site=sites)}
    mean = scenario.predictors(x)[arm, np.arange(count)]
    if scenario.censored:  # the first covariate is age: the old leave sooner, as do the treated
        event, leaving = rng.exponential(np.exp([mean, 1.3 - 0.6 * x[:, 0] - 0.7 * arm]))
        extra["status"] = event <= leaving
        return {"X": x, "y": np.minimum(event, leaving), "treatment": arm} | extra
    y = 1.0 * (special.ndtr(noise) < mean) if scenario.events else mean + noise
    return {"X": x, "y": y, "treatment": arm} | extra


@cache
def arm_means(name: str) -> tuple[Array, Array, Array]:
    """A weighted population's covariates, its weights, and its mean outcomes under each arm.

    The tails decide a worst case, so the first covariate is drawn twice as wide and weighted back.
    """
    scenario = SCENARIOS[name]
    x = stats.norm.ppf(stats.qmc.Sobol(scenario.width, seed=0).random(2**14))
    weights = np.exp(-1.5 * x[:, 0] ** 2)
    x[:, 0] *= 2
    return x, weights / weights.sum(), scenario.means(x)


def true_decisions(x: Array, table: Any, scores: Array) -> Array:
    """Each rule's chance of each arm for `x`. Rules are linear, so the trial's scores show them."""
    design, width = pd.get_dummies(pd.DataFrame(table), dtype=float), x.shape[1]
    rules = np.linalg.pinv(design.assign(one=1.0).to_numpy()) @ scores
    lines = rules[:, -1:] + x @ rules[:, :width]
    if design.shape[1] > width:
        # A site bears on nothing, and the population has the trial's mix of them.
        rows = np.random.default_rng(0).integers(len(design), size=len(x))
        lines += (design.to_numpy()[:, width:] @ rules[:, width:-1])[:, rows]
    return np.eye(scores.shape[2])[lines.round(12).argmax(axis=2)]


def true_worst(values: Array, weights: Array) -> float:
    """The smallest mean within `RADIUS` at k = 2, by a direct search of the dual."""

    def dual(eta: float) -> float:
        return RADIUS * np.sqrt(weights @ np.maximum(-values - eta, 0) ** 2) + eta

    mean = weights @ values
    ends = (-mean - 3 * np.sqrt(weights @ (values - mean) ** 2) - 1e-9, -values.min())
    found = optimize.minimize_scalar(dual, bounds=ends, options={"xatol": 1e-4})
    return -min(found.fun, dual(ends[1]))


@cache
def true_worst_of_arm(name: str, arm: int) -> float:
    _, weights, means = arm_means(name)
    return true_worst(means[arm], weights)


def true_quantile(means: Array, weights: Array, chance: Array, tau: float) -> float:
    def below(q: float) -> float:
        return weights @ (chance * special.ndtr(q - means.T)).sum(axis=1) - tau

    return optimize.brentq(below, -10, 10, xtol=1e-4)


def check(row: pd.Series, truth: float) -> dict[str, float]:
    """Whether an interval covers, and its width. One that is withheld does not cover."""
    low, high = row["low"], row["high"]
    return {"covers": low - 1e-9 <= truth <= high + 1e-9, "width": high - low}


def replicate(job: tuple[str, int]) -> pd.DataFrame:
    """For each interval of one simulated trial, whether it covers its truth, and its width."""
    warnings.simplefilter("ignore", DritrWarning)
    name, seed = job
    scenario, rng = SCENARIOS[name], np.random.default_rng([seed, list(SCENARIOS).index(name)])
    trial = draw(scenario, rng)
    if scenario.fresh:
        result = evaluate(clone(scenario.estimator).fit(**draw(scenario, rng)), **trial)
    else:
        result = cross_evaluate(scenario.estimator, **trial)

    (x, weights, means), held = arm_means(name), result.held
    decisions = true_decisions(x, trial["X"], held.rule_scores)
    policies = {"rule": decisions.mean(axis=0)} | {r.row: r.policy.chance for r in result.rivals}
    truth = {key: weights @ (chance * means.T).sum(axis=1) for key, chance in policies.items()}
    table = result.table
    if result.tau is not None:
        truth = {key: true_quantile(means, weights, p, result.tau) for key, p in policies.items()}
        table = result.quantiles
    truth |= {rival.gain_row: truth["rule"] - truth[rival.row] for rival in result.rivals}
    found = {key: check(table.loc[key], value) for key, value in truth.items()}
    rows = ["treat_none", "treat_all"]
    gain = "gain_over_none"
    if scenario.further:
        rows, gain = [f"all[{arm}]" for arm in range(len(means))], "gain_over[0]"
    if held.is_cross_fitted and result.tau is None:
        plain = replace(result, held=replace(held, rule_scores=own_scores(held))).table
        found["(plain K-fold gain)"] = check(plain.loc[gain], truth[gain])

    curve, values = result.worst_case(RADII, k=2), (decisions * means.T).sum(axis=2)
    two_best = np.sort(means, axis=0)[-2:].sum(axis=0)
    worst = {"rule": np.mean([true_worst(one, weights) for one in values])}
    worst |= {row: true_worst_of_arm(name, arm) for arm, row in enumerate(rows)}
    worst["advantage"] = np.mean([true_worst(2 * one - two_best, weights) for one in values])
    for key, value in worst.items():
        improves = (np.diff(curve.loc[key, "estimate"]) > 1e-9).any()
        found[f"worst {key}"] = check(curve.loc[key, RADIUS], value) | {"improves": improves}
    claimed = (result.quantile_verdict or result.verdict).gain_shown
    # A random rival's shares follow the rule's if that overspends, so they stay out of its name.
    names = [re.sub(r" [\d.]+%", "", key) for key in found]
    return pd.DataFrame(found.values(), names, dtype=float).assign(claimed=claimed)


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
        found = pd.concat(parallel_map(replicate, jobs, name, options.jobs))
        means = found.groupby(level=0, sort=False).mean()
        print(
            f"{name}: gain claimed in {found['claimed'].mean():.1%}, "
            f"{found['improves'].sum():.0f} curves improve with c, "
            f"{found['width'].isna().sum()} intervals withheld"
        )
        for key, row in means.iterrows():
            print(f"  {key:24} covers {row['covers']:6.1%}, width {row['width']:.3g}", flush=True)


if __name__ == "__main__":
    main()
