"""How a small trial in the target changes the effects that the source predicts.

The target's outcomes, less the source's predictions, are regressed on

    (a line in the covariates)  +  (arm - propensity) * (offset + rescaling + a line)

with normal priors. The second bracket is the correction. The priors' sizes are unknown, so the fits
are averaged over a grid of sizes, each weighted by its evidence. Size 0 has much of the prior
weight: a correction that the outcomes do not call for vanishes.

An effect has one column fewer than there are arms: the coordinates of `even_contrasts`, in which
one prior for all columns treats all pairs of arms alike. With two arms it may be a plain vector.
"""

import math
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.special import softmax

from dritr_models.core.arrays import Array, Index, Mask

_OFFSETS = {0.0: 0.5, 0.25: 0.15, 0.5: 0.15, 1.0: 0.12, 2.0: 0.06, 6.0: 0.02}
_SLOPES = {0.0: 0.7, 0.3: 0.2, 1.0: 0.09, 3.0: 0.01}
"""Sizes of the correction's parts, relative to the source's effects, with their prior weights."""
_BASELINE_SLOPES = {0.2: 0.8, 1.5: 0.2}
_MOST_SLOPES = 20
_RELATIVE_ERROR = 0.25
"""Large predicted effects are taken to be wrong by this share, so their rows count for less."""
_NOISE_ROWS = 4.0
"""The source's residual variance counts as this many of the target's rows."""
_WILD, _MOST_WILD = 10.0, 0.03
"""A wild outcome is this many SDs out. More than this share of them are a tail, not mistakes."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The target's trial, set against the source's predictions."""

    covariates: Array
    effect: Array
    """What the source predicts for each row."""
    contrast: Array
    """The arm, minus its propensity, in the coordinates of `effect`."""
    surprise: Array
    """The benefit, minus what the source predicts under the arm that was given."""
    wild: Index = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows whose surprise was wild, and has been pulled in to the range of the others."""


@dataclass(frozen=True, eq=False)
class Prior:
    """What the source says of the sizes to expect."""

    noise: float
    """The SD of its residuals."""
    size: float
    """The typical size of its effects."""
    columns: Index
    """The covariates that get slopes."""

    @classmethod
    def from_source(
        cls, covariates: Array, gains: Array, weights: Array, variance: float
    ) -> "Prior":
        """`gains` has a column for each arm. The best two set the size, so no useless arm does."""
        second, best = np.sort(gains, axis=1)[:, -2:].T
        size = math.sqrt(np.average((best - second) ** 2, weights=weights))
        noise = max(math.sqrt(variance), 1e-3 * size) or 1.0
        relevance = ((gains.T * weights) @ covariates).std(axis=0)
        columns = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_SLOPES])
        return cls(noise, max(size, noise / 4), columns)


@dataclass(frozen=True, eq=False)
class Correction:
    """The posterior mean of the change in effect."""

    columns: Index
    center: Array
    coefficients: Array
    """The offsets, the rescaling, and then each column's slopes."""
    chance: float
    """The posterior probability that the effect changed by more than a rescaling."""

    def apply(self, covariates: Array, effect: Array) -> Array:
        """The corrected effects of rows whose source effects are `effect`."""
        count = _by_column(effect).shape[1]
        offsets, rescaling, slopes = np.split(self.coefficients, [count, count + 1])
        change = offsets + (covariates[:, self.columns] - self.center) @ slopes.reshape(count, -1).T
        return (1 + rescaling) * effect + change.reshape(effect.shape)


def find_wild(surprise: Array, effect: Array, source_residual: Array) -> Mask:
    """The few surprises that neither sample's noise, nor a wrong effect, can account for.

    One of them would pass for a very noisy target, and so cancel the whole correction.
    """
    distance = np.abs(surprise - np.median(surprise))
    scale = max(np.median(distance) / 0.6745, math.sqrt(np.mean(source_residual**2)))
    limit = np.maximum(_WILD * np.hypot(scale, effect), 2 * np.abs(source_residual).max())
    wild = (distance > limit) & (scale > 0)
    return wild & (wild.sum() <= max(1, _MOST_WILD * len(wild)))


def fit_correction(evidence: Evidence, prior: Prior, weights: Array) -> Correction:
    """Fit to the rows of `evidence`. Those with a weight of 0 are left out."""
    covariates = evidence.covariates[:, prior.columns]
    center = weights @ covariates / weights.sum()
    centred, effect, contrast = (
        covariates - center,
        *map(_by_column, (evidence.effect, evidence.contrast)),
    )
    expected = (contrast * effect).sum(axis=1)
    terms = np.column_stack([contrast, expected, *(x[:, None] * centred for x in contrast.T)])
    design = np.column_stack([terms, np.ones(len(terms)), effect, centred])
    doubt = _RELATIVE_ERROR * expected
    precision = weights / (prior.noise**2 + doubt**2)
    variances, log_prior, unchanged = _grid(prior, effect.shape[1])
    # Scaled by the prior's SDs, a part of size 0 needs no special case.
    scales = np.sqrt(variances)
    gram = (design.T * precision) @ design * scales[:, :, None] * scales[:, None, :]
    gram += np.eye(design.shape[1])
    moment = scales * ((precision * evidence.surprise) @ design)
    means = np.linalg.solve(gram, moment[:, :, None])[:, :, 0]
    unexplained = precision @ evidence.surprise**2 - (means * moment).sum(axis=1)
    # The noise level is integrated out, so a noisier target is not mistaken for a changed one.
    log_evidence = -(weights.sum() + _NOISE_ROWS) / 2 * np.log(unexplained.clip(0) + _NOISE_ROWS)
    posterior = softmax(log_prior + log_evidence - np.linalg.slogdet(gram)[1] / 2)
    coefficients = (posterior @ (scales * means))[: terms.shape[1]]
    return Correction(prior.columns, center, coefficients, float(posterior[~unchanged].sum()))


def _by_column(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _grid(prior: Prior, width: int) -> tuple[Array, Array, Mask]:
    """Each model's prior variances and log weight, and whether it leaves the effect unchanged."""
    count, variances, weights, unchanged = len(prior.columns), [], [], []
    for offset, slope, baseline in product(_OFFSETS, _SLOPES, _BASELINE_SLOPES):
        effect = [(offset * prior.size) ** 2] * width + [_RELATIVE_ERROR**2]
        effect += [(slope * prior.size) ** 2 / count] * (count * width)
        level = [(10 * prior.noise) ** 2] + [(_RELATIVE_ERROR / 5) ** 2] * width
        level += [(baseline * prior.noise) ** 2 / count] * count
        variances.append(effect + level)
        weights.append(_OFFSETS[offset] * _SLOPES[slope] * _BASELINE_SLOPES[baseline])
        unchanged.append(offset == slope == 0)
    return np.array(variances), np.log(weights), np.array(unchanged)
