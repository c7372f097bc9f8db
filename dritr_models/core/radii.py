"""The radius c that a known shift needs, and the shifts that a radius covers.

A shift from P to Q needs ``c = ‖dQ/dP‖_k`` under P (Mo, Qi and Liu 2021, section S.1). Each family
has a `*_radius` function, which is infinite where no c will do, and a `*_range` that inverts it.
"""

import math
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_count, check_number
from dritr_models.core.errors import InputError

_FARTHEST = 1e12


def bernoulli_radius(p: float, q: float, k: float = 2.0) -> float:
    """The c that lets a group's share move from `p` to `q`."""
    p, q = _check_shares(p, q)
    with np.errstate(divide="ignore"):
        log_ratio = np.log([q / p, (1 - q) / (1 - p)])
    return ratio_norm(log_ratio, np.log([p, 1 - p]), _check_power(k))


def bernoulli_range(p: float, c: float, k: float = 2.0) -> tuple[float, float]:
    """The smallest and largest share that `c` covers, for a group whose share is `p`."""
    return mixture_range(p, c, k)


def normal_mean_radius(distance: float, k: float = 2.0) -> float:
    """The c that lets a normal mean move by `distance` SDs: for several, Mahalanobis distance."""
    distance, k = check_number("distance", distance), _check_power(k)
    return _exp((k - 1) * distance * distance / 2) if distance else 1.0


def normal_mean_range(c: float, k: float = 2.0) -> float:
    """The largest move of a normal mean that `c` covers, in SDs. It is 0 at k = ∞."""
    c, k = astuple(Ambiguity.checked(c, k))
    return math.sqrt(2 * math.log(c) / (k - 1))


def normal_scale_radius(sd_ratio: float, k: float = 2.0, dimension: int = 1) -> float:
    """The c that lets the SDs of `dimension` normal covariates be multiplied by `sd_ratio`."""
    sd_ratio, k = check_number("sd_ratio", sd_ratio, above=0), _check_power(k)
    log_peak = -check_count("dimension", dimension) * math.log(sd_ratio)
    if math.isinf(k):
        return _exp(log_peak) if sd_ratio <= 1 else math.inf
    precision = k * (sd_ratio**-2 - 1) + 1
    return _exp(log_peak - dimension * math.log(precision) / (2 * k)) if precision > 0 else math.inf


def normal_scale_range(c: float, k: float = 2.0, dimension: int = 1) -> tuple[float, float]:
    """The smallest and largest ratio of SDs that `c` covers."""
    c, k = astuple(Ambiguity.checked(c, k))

    def radius(sd_ratio: float) -> float:
        return normal_scale_radius(sd_ratio, k, dimension)

    return _edge(radius, c, 1.0, 1 / _FARTHEST), _edge(radius, c, 1.0, _FARTHEST)


def mixture_radius(p: float, q: float, k: float = 2.0, separation: float = math.inf) -> float:
    """The c that lets the weight of one of two normal components move from `p` to `q`.

    `separation` is the Mahalanobis distance between their means. The default, infinity, gives the
    Bernoulli radius, which is enough for any two components.
    """
    (p, q), k = _check_shares(p, q), _check_power(k)
    separation = check_number("separation", separation, at_least=0, allow_infinity=True)
    if separation == 0:
        return 1.0
    if separation > 40 or math.isinf(k):  # far out, each component has the field to itself
        return bernoulli_radius(p, q, k)
    # The ratio varies only along the line between the means, so one dimension is enough.
    x, step = np.linspace(-12, 12 + separation, 2001, retstep=True)
    components = -0.5 * np.array([(x - separation) ** 2, x**2]) - math.log(2 * math.pi) / 2
    source, target = (logsumexp(components, 0, [[w], [1 - w]]) for w in (p, q))
    return ratio_norm(target - source, source + math.log(step), k)


def mixture_range(
    p: float, c: float, k: float = 2.0, separation: float = math.inf
) -> tuple[float, float]:
    """The smallest and largest weight that `c` covers, for a component whose weight is `p`."""
    c, k = astuple(Ambiguity.checked(c, k))

    def radius(q: float) -> float:
        return mixture_radius(p, q, k, separation)

    return _edge(radius, c, p, 0.0), _edge(radius, c, p, 1.0)


def exponential_family_radius(
    log_partition: Callable[[Any], float], source: ArrayLike, target: ArrayLike, k: float = 2.0
) -> float:
    """The c that lets a natural parameter move from `source` to `target`, for a finite k.

    Outside its domain, `log_partition` may return infinity or NaN, or raise a ValueError.
    """
    k = check_number("k", k, above=1)
    start, end = np.asarray(source, dtype=float), np.asarray(target, dtype=float)
    at_start, at_end, beyond = (
        _extended(log_partition, start + reach * (end - start)) for reach in (0, 1, k)
    )
    if math.isinf(at_start):
        raise InputError(f"log_partition must be finite at the source's parameter, {source!r}.")
    if math.isinf(at_end) or math.isinf(beyond):
        return math.inf
    return _exp((beyond - at_start) / k - (at_end - at_start))


def exponential_family_range(
    log_partition: Callable[[Any], float],
    source: ArrayLike,
    c: float,
    k: float = 2.0,
    direction: ArrayLike = 1.0,
) -> tuple[float, float]:
    """The smallest and largest t for which `c` covers the parameter ``source + t * direction``."""
    c, k = astuple(Ambiguity.checked(c, k))

    def radius(t: float) -> float:
        moved = np.asarray(source, dtype=float) + t * np.asarray(direction, dtype=float)
        return exponential_family_radius(log_partition, source, moved, k)

    return _outward(radius, c, -1.0), _outward(radius, c, 1.0)


def describe_radius(c: float, k: float = 2.0) -> str:
    """The shifts that `c` covers, in plain words."""
    c, k = astuple(Ambiguity.checked(c, k))
    if c == 1:
        return "c = 1 covers no shift: only the trial's own population."
    largest = bernoulli_range(0.2, c, k)[1]
    group = f"a group growing from 20% of patients to {largest:.0%}"
    if math.isinf(k):
        return (
            f"c = {c:.3g} covers any population in which no kind of patient is more than {c:.3g} "
            f"times as common as in the trial, such as {group}."
        )
    low, high = normal_scale_range(c, k)
    return (
        f"c = {c:.3g} (k = {k:g}) covers any one of these shifts: a normal covariate's mean moving "
        f"by {normal_mean_range(c, k):.2f} SD, its SD changing by a factor of {low:.2f} to "
        f"{high:.2f}, or {group}."
    )


def ratio_norm(log_ratio: Array, log_mass: Array, k: float) -> float:
    """The k-norm of a density ratio over points with these probabilities, both as logarithms."""
    return _exp(log_ratio.max() if math.isinf(k) else logsumexp(k * log_ratio + log_mass) / k)


def _edge(radius: Callable[[float], float], c: float, inside: float, limit: float) -> float:
    """The point nearest `limit` that `c` covers. Bisection copes with an infinite radius."""
    if c == 1 and radius(limit) > 1:
        return inside
    if radius(limit) <= c:
        return limit
    while abs(limit - inside) > 1e-13 * max(abs(inside), 1e-6):
        middle = (inside + limit) / 2
        inside, limit = (middle, limit) if radius(middle) <= c else (inside, middle)
    return inside


def _outward(radius: Callable[[float], float], c: float, step: float) -> float:
    """The edge on the side of `step`, by doubling; infinite if `c` covers the whole ray."""
    while radius(step) <= c:
        if abs(step) > _FARTHEST:
            return step * math.inf
        step *= 2
    return _edge(radius, c, 0.0, step)


def _extended(log_partition: Callable[[Any], float], parameter: Array) -> float:
    try:
        with np.errstate(all="ignore"):
            value = float(log_partition(parameter))
    except (ValueError, OverflowError):
        return math.inf
    return value if math.isfinite(value) else math.inf


def _exp(log_radius: float) -> float:
    return math.exp(max(log_radius, 0.0)) if log_radius < 700 else math.inf


def _check_power(k: float) -> float:
    return Ambiguity.checked(k=k).k


def _check_shares(p: float, q: float) -> tuple[float, float]:
    return check_number("p", p, above=0, below=1), check_number("q", q, at_least=0, at_most=1)
