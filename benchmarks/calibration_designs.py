"""The cells of the calibration benchmark: how to draw each one, and the true value of a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, stats

from dritr_models import DRITR
from dritr_models.studies.designs import SimulatedTrial, mean_shift, mixture

MEANS = (0.0, 0.734, 1.469, 1.958)
SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class Cell:
    """One target population. `value` takes an intercept and coefficients by name."""

    name: str
    draw: Callable[..., SimulatedTrial]
    value: Callable[[float, pd.Series], float]
    best: float
    is_shifted: bool = True


@dataclass(frozen=True)
class Design:
    draw: Callable[..., SimulatedTrial]
    cells: list[Cell]


def mean_shift_value(mu, intercept, coef):
    """Exact: given the score, the effect x2 - x1**3 + 2 * x1 has a cubic conditional mean."""
    (u, v), t = _direction(mu, intercept, coef)
    m = mu[0]
    first = v + 2 * u - 3 * u * (m**2 + 1 - u**2)
    cubic = [mu[1] + 2 * m - m**3 - 3 * m * (1 - u**2), first, -3 * m * u**2, -(u**3)]
    return float(_signed_moments(t) @ cubic)


def mixture_value(share, intercept, coef):
    """Exact: within each hidden group the covariates are normal and the effect is linear."""
    total = 0.0
    for group, weight in ((1, share), (-1, 1 - share)):
        (u, v), t = _direction((-group / 2, group / 2), intercept, coef)
        total += weight * (v - 2 * u) * _signed_moments(t)[1]  # the group's mean effect is 0
    return total


def _direction(mean, intercept, coef):
    """The first two entries of the rule's unit normal, and its threshold along that normal."""
    coef = np.asarray(coef)
    length = np.linalg.norm(coef) or 1e-12
    return coef[:2] / length, np.clip(-(intercept + coef[:2] @ mean) / length, -40, 40)


def _signed_moments(t):
    """The mean of z**j * sign(z - t) for a standard normal z, for j from 0 to 3."""
    above, density = stats.norm.sf(t), stats.norm.pdf(t)
    return 2 * np.array([above, density, above + t * density, (t**2 + 2) * density]) - [1, 0, 1, 0]


def _exact_cell(name, draw, value, is_shifted):
    def loss(point):
        return -value(point[0], [np.cos(point[1]), np.sin(point[1])])

    start = min(product(np.linspace(-4, 4, 17), np.linspace(0, 6.2, 24)), key=loss)
    best = -optimize.minimize(loss, start, method="Nelder-Mead").fun
    return Cell(name, draw, value, best, is_shifted)


def spread(n, sd=1.0, seed=None):
    """Correlated normals, of which one changes its spread. Its extremes are harmed."""
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal(np.zeros(6), 0.4 ** abs(np.subtract.outer(range(6), range(6))), n)
    x[:, 0] *= sd
    frame = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(6)])
    effect = 1 + x[:, 2] + 0.5 * x[:, 3] - 0.8 * x[:, 0] ** 2
    return _trial(rng, frame, np.sin(x[:, 1]) + x[:, 4], effect, rng.normal(size=n), 0.5)


def clinic(n, sites=(0.6, 0.25, 0.15), sicker=0.0, seed=None):
    """Skewed and categorical covariates that interact, heavy-tailed noise, and 2:1 allocation."""
    rng = np.random.default_rng(seed)
    site = rng.choice(3, n, p=sites)
    smoker = 1.0 * (rng.random(n) < 0.25 + 0.4 * sicker)
    marker = rng.lognormal(0.3 * smoker + 0.5 * sicker, 0.6)
    age, visits = 30 + 50 * rng.beta(2, 3, n), rng.poisson(1.5, n)
    frame = pd.DataFrame({"marker": marker, "age": age, "visits": visits, "smoker": smoker})
    frame["site"] = pd.Categorical.from_codes(site, ["city", "town", "village"])
    effect = np.array([0.8, 0.0, -0.8])[site] * (age - 50) / 10 + np.log(marker) - 0.8 * smoker
    return _trial(rng, frame, age / 20 - np.sqrt(marker), effect, rng.standard_t(4, n) / 1.4, 2 / 3)


def _trial(rng, frame, baseline, effect, noise, chance):
    treatment = (rng.random(len(frame)) < chance).astype(int)
    outcomes = (baseline + noise)[:, None] + np.outer(effect, [0, 1])
    y = outcomes[np.arange(len(frame)), treatment]
    return SimulatedTrial(frame, treatment, y, np.full(len(frame), chance), effect, outcomes)


def _sampled_cell(name, draw, is_shifted=True):
    """Values on 100,000 patients; the best rule is fitted to their true effects."""
    test = draw(100_000, seed=0)
    oracle = DRITR(c=1, alpha=1e-4).fit(test.X, effect=test.effect)
    columns = pd.get_dummies(test.X, prefix_sep="[", dtype=float)
    columns = columns.rename(columns=lambda name: name + "]" * ("[" in name))

    def value(intercept, coef):
        return test.value(intercept + columns[coef.index].to_numpy() @ coef.to_numpy())

    return Cell(name, draw, value, value(oracle.intercept_, oracle.coef_), is_shifted)


@cache
def load(name):
    """A design by name."""
    if name == "mean-shift":
        cells = [
            _exact_cell(str(mu), partial(mean_shift, mu=mu), partial(mean_shift_value, mu), any(mu))
            for mu in product(MEANS, MEANS)
        ]
        return Design(mean_shift, cells)
    if name == "mixture":
        cells = [
            _exact_cell(str(p), partial(mixture, p_mix=p), partial(mixture_value, p), p != 0.75)
            for p in SHARES
        ]
        return Design(mixture, cells)
    if name == "spread":
        return Design(spread, [_sampled_cell(f"SD {s}", partial(spread, sd=s)) for s in (0.5, 1.6)])
    rural = partial(clinic, sites=(0.15, 0.25, 0.6))
    cells = [_sampled_cell("rural", rural), _sampled_cell("sicker", partial(rural, sicker=1.0))]
    return Design(clinic, cells)
