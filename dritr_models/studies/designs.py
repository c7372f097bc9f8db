"""The papers' simulation designs, as generators of trials whose true effects are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_choice

Seed = int | np.random.Generator | np.random.SeedSequence | None
SUBGROUP_MEAN = np.array([-0.5, 0.5])
"""Of x1 and x2 in the mixture's first subgroup. The second has the opposite mean."""
STUDY_ONE_COVARIANCE = 0.5 ** abs(np.subtract.outer(range(3), range(3)))
STUDY_ONE_CONTRAST = np.array([0.0, 1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class SimulatedTrial:
    """Covariates x1, x2, ..., arms 0 and 1, and an outcome for which larger is better."""

    X: pd.DataFrame
    treatment: Array
    y: Array
    propensity: Array
    effect: Array
    """Each patient's true effect on the mean."""
    outcomes: Array
    """Each patient's outcome under arm 0 (first column) and under arm 1."""

    def value(self, score: Array) -> float:
        """The paper's value of a rule with these scores: the mean of the effect times ±1."""
        return float(np.mean(np.where(score > 0, self.effect, -self.effect)))


def mean_shift(n: int, mu: tuple[float, float] = (0.0, 0.0), seed: Seed = None) -> SimulatedTrial:
    """Mo, Qi and Liu (2021): ten normal covariates, the first two with mean `mu`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 10))
    x[:, :2] += mu
    return _assign(rng, x, 1 + x.mean(axis=1), mean_shift_effect(x), rng.normal(size=(n, 1)))


def mean_shift_effect(x: Array) -> Array:
    return x[:, 1] - (x[:, 0] ** 3 - 2 * x[:, 0])


def mixture(n: int, p_mix: float = 0.75, seed: Seed = None) -> SimulatedTrial:
    """Mo, Qi and Liu (2021): a hidden subgroup, of share `p_mix`, moves covariates and effect."""
    rng = np.random.default_rng(seed)
    group = np.where(rng.random(n) < p_mix, 1.0, -1.0)
    x = rng.normal(size=(n, 10))
    x[:, :2] += np.outer(group, SUBGROUP_MEAN)
    return _assign(rng, x, 1 + x.mean(axis=1), mixture_effect(x, group), rng.normal(size=(n, 1)))


def mixture_effect(x: Array, group: Array) -> Array:
    return -1.5 * group - 2 * x[:, 0] + x[:, 1]


def study_one(
    n: int,
    error: str = "normal",
    *,
    heterogeneous: bool = False,
    linear_baseline: bool = False,
    confounded: bool = False,
    seed: Seed = None,
) -> SimulatedTrial:
    """Xiao, Zhang and Lu (2019), Study I: Model I, or Model II with `linear_baseline`."""
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal(np.zeros(3), STUDY_ONE_COVARIANCE, n)
    first, second, third = x.T
    baseline = 0.5 + x @ [4, 1, -3] if linear_baseline else 1 + (first - second) * (first + third)
    noise = _errors(rng, n, check_choice("error", error, ("normal", "lognormal", "cauchy")))
    noise *= 0.5 + (first - second) ** 2 if heterogeneous else 1.0
    chance = expit(first - second) if confounded else 0.5
    return _assign(rng, x, baseline, x @ STUDY_ONE_CONTRAST[1:], noise[:, None], chance)


def study_two(
    n: int, error: str = "normal", *, d0: float = 5.0, confounded: bool = False, seed: Seed = None
) -> SimulatedTrial:
    """Xiao, Zhang and Lu (2019), Study II: treatment multiplies the error by ``1 + d0 * x1**2``."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, size=(n, 2))
    first, second = x.T
    noise = _errors(rng, n, check_choice("error", error, ("normal", "gamma")))
    both = np.column_stack([noise, (1 + d0 * first**2) * noise])
    chance = expit(first - second) if confounded else 0.5
    return _assign(rng, x, *study_two_means(x), both, chance)


def study_two_means(x: Array) -> tuple[Array, Array]:
    """Study II's baseline, and its effect on the mean."""
    first, second = x.T
    baseline = 1 + 0.5 * np.sin(np.pi * (first - second)) + 0.25 * (1 + first + 2 * second) ** 2
    return baseline, 0.5 + 2 * first - second


@dataclass(frozen=True)
class Toy:
    """Xiao, Zhang and Lu (2019), section E: one binary covariate, and uniform outcomes."""

    share: float
    """Of patients with x = 1."""
    ranges: tuple[tuple[tuple[float, float], ...], ...]
    """The outcome's lowest and highest value, by x and then by arm."""

    def trial(self, per_arm: int = 200) -> pd.DataFrame:
        """Columns x, treatment and y, with no chance in them: y runs over exact quantiles."""
        parts = []
        for x, share in enumerate((1 - self.share, self.share)):
            count = round(share * per_arm)
            for arm, (low, high) in enumerate(self.ranges[x]):
                y = low + (high - low) * (np.arange(count) + 0.5) / count
                parts.append(pd.DataFrame({"x": x, "treatment": arm, "y": y}))
        return pd.concat(parts, ignore_index=True)

    def median(self, arms: Sequence[int]) -> float:
        """The outcome's true median if patients get ``arms[x]``."""
        low, high = np.transpose([self.ranges[x][arm] for x, arm in enumerate(arms)])
        shares = np.array([1 - self.share, self.share])
        return brentq(
            lambda y: shares @ np.clip((y - low) / (high - low), 0, 1) - 0.5, low.min(), high.max()
        )


TOYS = {
    1: Toy(0.6, (((1, 2), (0, 1)), ((3, 4), (4, 5)))),  # the paper allows any share from 0.5
    2: Toy(0.45, (((9, 10), (0, 11)), ((9, 10), (11, 12)))),
}


def _errors(rng: np.random.Generator, n: int, law: str) -> Array:
    if law == "cauchy":
        return rng.standard_cauchy(n)
    if law == "gamma":
        return rng.exponential(size=n) - 1
    normal = rng.normal(size=n)
    return np.exp(normal) - np.exp(0.5) if law == "lognormal" else normal


def _assign(
    rng: np.random.Generator,
    x: Array,
    baseline: Array,
    effect: Array,
    noise: Array,
    chance: Array | float = 0.5,
) -> SimulatedTrial:
    propensity = np.zeros(len(x)) + chance
    treatment = (rng.random(len(x)) < propensity).astype(int)
    outcomes = baseline[:, None] + ([0, 1] - propensity[:, None]) * effect[:, None] + noise
    frame = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])
    y = outcomes[np.arange(len(x)), treatment]
    return SimulatedTrial(frame, treatment, y, propensity, effect, outcomes)
