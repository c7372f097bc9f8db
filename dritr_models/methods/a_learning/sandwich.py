"""The sandwich variance of A-learning's contrast (Xiao, Zhang and Lu 2019, Theorems 4 and 5).

The estimate solves ``sum_i w[i] * slope(r[i]) * z[i] = 0``. Its error is therefore close to a sum
of independent terms, one for each patient or cluster: the influences. Their Gram matrix is the
variance.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import ndtri

from dritr_models.core.arrays import Array, Index, effective_size, sample_rows, weighted_quantile
from dritr_models.core.design import Design
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem
from dritr_models.data.trial import Trial
from dritr_models.nuisance.learners import TRAINING_ROWS
from dritr_models.nuisance.propensity import CLIP, Propensity, fit_logistic

ON_KINK = 1e-6
"""A residual this close to a kink, in robust SDs of the outcome, lies on it."""
_CHUNK = 10_000
_MANY_CLUSTERS = 2_000
"""Beyond this, a cluster has too little leverage to need a correction of its own."""
_SATURATED = 0.999


@dataclass(frozen=True, eq=False)
class Regression:
    """A-learning's regression on one trial, with all that its rows were made from."""

    trial: Trial
    columns: Index
    """The contrast's columns among the trial's features."""
    problem: ConvexProblem
    chance: Propensity
    scale: Array | None = None
    """What each row of the problem was divided by."""

    @property
    def contrast(self) -> Array:
        """The features that the contrast's coefficients multiply."""
        return self.problem.space.mix(self.trial.columns(self.columns))

    @cached_property
    def logistic_fits(self) -> dict[int, Propensity]:
        """By arm, the regressions behind an estimated propensity. Two arms need only one."""
        trial, chance = self.trial, self.chance
        if chance.design is None:
            return {}
        if len(trial.arms) == 2:
            return {1: replace(chance, values=chance.values[:, 1])}
        features, received = trial.neutral_features, 1.0 * trial.received.T
        return {a: fit_logistic(features, x, trial.weights, None) for a, x in enumerate(received)}

    def by_unit(self, rows: Array) -> Array:
        """Sums over each cluster, if there are clusters."""
        if self.trial.clusters is None:
            return rows
        codes = np.unique(self.trial.clusters, return_inverse=True)[1]
        return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ rows


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The variance of the intercept and coefficients, in original units."""

    covariance: Array
    """NaN for a coefficient whose noise the data cannot show."""
    freedom: Array
    """Satterthwaite's degrees of freedom: about how many units each coefficient rests on."""


def sandwich(regression: Regression, loss: Loss, theta: Array) -> Sandwich:
    """The variance at the optimum `theta`, with the jackknife's correction for leverage."""
    problem, space = regression.problem, regression.problem.space
    to_original = np.array([space.to_original(e)[1:].ravel() for e in np.eye(space.rule_width)])
    slope, curvature = derivatives(loss, problem.residual(theta), problem.weights)

    whitening = _whitening(problem, problem.weights)
    root = np.sqrt(problem.weights)
    whitened = _times(problem.design, whitening) * root[:, None]
    slope, unseen = _left_out(whitened, root * slope, regression.trial.clusters)
    terms = influences(regression, theta, slope / root, curvature) @ to_original

    directions = whitening[: space.rule_width].T @ to_original
    shares = regression.by_unit((whitened @ directions * root[:, None]) ** 2)
    freedom = np.ones(space.rule_width)
    seen = ((unseen @ directions) ** 2).sum(axis=0) < 0.1 * (directions**2).sum(axis=0)
    held = problem.penalty.lasso[: space.rule_width].reshape(-1, space.size)
    seen &= (abs(space.contrasts[1:]) @ held).ravel() == 0
    freedom[seen] = [effective_size(share / share.max()) for share in shares.T[seen]]
    covariance = np.where(np.outer(seen, seen), terms.T @ terms, np.nan)
    return Sandwich(covariance, freedom.clip(1, max(len(terms) - 1, 1)))


def influences(regression: Regression, theta: Array, slope: Array, curvature: Array) -> Array:
    """Each independent unit's term in the error of the contrast's part of `theta`."""
    problem, size = regression.problem, regression.problem.space.rule_width
    whitening = _whitening(problem, problem.weights * curvature)
    bread = whitening @ whitening[:size].T
    levers = _times(problem.design, bread)
    terms = levers * (problem.weights * slope)[:, None]
    for arm in regression.logistic_fits:
        terms += _through_propensity(regression, arm, theta, slope, curvature, levers, bread[:size])
    return regression.by_unit(terms)


def derivatives(loss: Loss, residual: Array, weights: Array) -> tuple[Array, Array]:
    """The loss's slope at each residual, and an estimate of its expected curvature there."""
    slope = loss.value_and_slope(residual)[1]
    if loss.is_sharp:
        kinks = {-loss.dead_zone, loss.dead_zone}
        density = np.mean([_density(residual, kink, weights) for kink in kinks], axis=0)
        curvature = (loss.upper - loss.lower) * density
        slope = np.where(loss.distance_to_kink(residual) < ON_KINK, 0.0, slope)
    else:
        curvature = loss.is_curved(slope) / loss.softness
    # Few rows lie near a kink. A little of the mean keeps a rare category's curvature above 0.
    mean = float(np.average(curvature, weights=weights))
    return slope, curvature + (mean - curvature) * 0.02 if mean else np.ones(len(slope))


def _density(residual: Array, kink: float, weights: Array) -> Array:
    """Powell's kernel, whose mean given the covariates is the residual's density at `kink`."""
    below = ((residual < kink - ON_KINK) * 1.0 + (residual < kink + ON_KINK)) / 2
    level = float(np.clip(np.average(below, weights=weights), 0.01, 0.99))
    z = ndtri(level)
    # Hall and Sheather's (1988) bandwidth, as a share of the rows.
    reach = (3.84 * 1.5 * _normal(z) ** 2 / (2 * z * z + 1) / effective_size(weights)) ** (1 / 3)
    reach = min(reach, 0.95 * level, 0.95 * (1 - level))
    low, high = (weighted_quantile(residual, level + side * reach, weights) for side in (-1, 1))
    span = max(high - low, ON_KINK)
    kernel = _normal((residual - kink) / (0.4 * span))
    # A kernel overstates the density in a tail, so its mean is set by the quantiles' spacing.
    return kernel * (2 * reach / span / (np.average(kernel, weights=weights) or 1.0))


def _normal(z: Array) -> Array:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _through_propensity(
    regression: Regression,
    arm: int,
    theta: Array,
    slope: Array,
    curvature: Array,
    levers: Array,
    own: Array,
) -> Array:
    """Each row's pull on one arm's logistic regression, times the contrast's response to that."""
    trial, problem, chance = regression.trial, regression.problem, regression.logistic_fits[arm]
    assert chance.design is not None and chance.ridge is not None
    space, features, fitted = problem.space, regression.contrast, chance.values
    information, shifts = fitted * (1 - fitted), _shifts(regression, arm)
    effect = (shifts * (space.scores(features, theta) + trial.costs / space.unit)).sum(axis=1)
    moves = problem.weights * information * (np.abs(fitted - 0.5) < 0.5 - CLIP - 1e-12)
    if regression.scale is not None:
        moves /= regression.scale
    # The propensity stands in the residual, and again in the row that the slope multiplies.
    response = (chance.design.T * (moves * curvature * effect)) @ levers
    for factor, block in zip(
        (shifts @ space.contrasts).T, own.reshape(-1, space.size, len(own)), strict=True
    ):
        response -= (chance.design.T * (moves * slope * factor)) @ features @ block

    weights, used = np.zeros(len(trial)), sample_rows(len(trial), TRAINING_ROWS)
    weights[used] = problem.weights[used]
    hessian = Design.dense(chance.design).gram(weights * information)
    hessian += np.diag(chance.ridge) * problem.weights.sum() / effective_size(trial.weights)
    pulls = weights * ((trial.arm == arm) - fitted)
    return chance.design @ (linalg.pinvh(hessian) @ response) * pulls[:, None]


def _shifts(regression: Regression, arm: int) -> Array:
    """How each row's propensities follow one arm's fitted chance, as they must sum to 1."""
    propensity = regression.chance.values
    if propensity.shape[1] == 2:
        return np.broadcast_to([-1.0, 1.0], propensity.shape)
    total = np.sum([x.values.clip(CLIP, 1 - CLIP) for x in regression.logistic_fits.values()], 0)
    return (np.eye(propensity.shape[1])[arm] - propensity) / total[:, None]


def _left_out(whitened: Array, slope: Array, clusters: Index | None) -> tuple[Array, Array]:
    """The slopes as if each unit had been left out, and the directions that one unit fits alone.

    Along those the residuals are 0 whatever the noise.
    """
    groups = [] if clusters is None else _members(clusters)
    if not 0 < len(groups) <= _MANY_CLUSTERS:
        leverage = np.einsum("ij,ij->i", whitened, whitened)
        alone = leverage > _SATURATED
        return slope / np.where(alone, 1.0, 1 - leverage), whitened[alone]
    slope, unseen = slope.copy(), []
    for rows in groups:
        left, sizes, right = np.linalg.svd(whitened[rows], full_matrices=False)
        alone = sizes**2 > _SATURATED
        leverage = np.where(alone, 0.0, sizes**2)
        slope[rows] += left @ (slope[rows] @ left * leverage / (1 - leverage))
        unseen.append(right[alone])
    return slope, np.vstack(unseen)


def _members(clusters: Index) -> list[Index]:
    order = np.argsort(clusters, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1)


def _whitening(problem: ConvexProblem, weights: Array) -> Array:
    """A square root of the inverse Gram matrix, over the columns that are not held at 0."""
    free = problem.penalty.lasso == 0
    sizes, shapes = np.linalg.eigh(problem.design.gram(weights)[free][:, free])
    kept = sizes > 1e-13 * sizes[-1]
    root = np.zeros((len(free), np.count_nonzero(kept)))
    root[free] = shapes[:, kept] / np.sqrt(sizes[kept])
    return root


def _times(design: Design, matrix: Array) -> Array:
    product = np.empty((design.height, matrix.shape[1]))
    for first in range(0, design.height, _CHUNK):
        part = slice(first, first + _CHUNK)
        product[part] = design.rows(part) @ matrix
    return product
