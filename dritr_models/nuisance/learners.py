"""The default regression: a few fast learners, compared on held-out folds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeRegressor

from dritr_models.core.arrays import Array, Index, effective_size, sample_rows
from dritr_models.nuisance.basis import BEND, DETAIL, LINE, PRODUCT, SmoothBasis
from dritr_models.nuisance.shrinkage import Prior, lasso_path

TRAINING_ROWS = 50_000
"""The default learners train on at most this many rows, and predict for all."""
_CHUNK = 10_000
_EVIDENCE_STEPS = 15
_SETTLED = 0.01
"""Prior variances that move by less than this share hardly move the fit."""
_DOUBT = {LINE: 0.25, BEND: 0.5, DETAIL: 1.0, PRODUCT: 1.5}
"""Degrees of freedom that a group must earn to stay. Products are many, and mostly absent."""


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A regression fitted once for each fold."""

    name: str
    held_out: Array
    """Each row's prediction, from models that did not see its fold."""
    predict: Callable[[Array], Array]
    """The mean prediction of the folds' models, for new standardised features."""
    variance: float = 0.0
    """The sampling variance of a typical prediction, by the jackknife over the folds."""


@dataclass(frozen=True, eq=False)
class _Moments:
    """All that a weighted least-squares learner needs to know of its rows."""

    gram: Array
    moment: Array
    total: float
    size: float


class DefaultLearner:
    """Cross-fits regressions on one set of features and folds."""

    def __init__(self, features: Array, folds: Index, seed: int) -> None:
        self._features, self._folds, self._seed = features, folds, seed
        self._training = sample_rows(len(features), TRAINING_ROWS)
        self._basis = SmoothBasis.learn(features)
        self._fold_rows = [
            self._training[folds[self._training] == f] for f in range(folds.max() + 1)
        ]

    def cross_fit(self, target: Array, weights: Array) -> CrossFit:
        """Weigh a constant, a lasso and an additive model, then add trees if they help."""
        center = float(weights @ target / weights.sum())
        scale = math.sqrt(weights @ (target - center) ** 2 / weights.sum()) or 1.0
        target = (target - center) / scale
        name, coefficients = self._best_smooth(target, weights)
        basis, mean_coefficients = self._basis, coefficients.mean(axis=1, keepdims=True)
        by_fold = _expand_times(basis, self._features, coefficients)
        held_out = by_fold[np.arange(len(target)), self._folds]
        trees, step, lift = self._grow_trees(target - held_out, weights)

        def predict(features: Array) -> Array:
            values = _expand_times(basis, features, mean_coefficients)[:, 0]
            plain = np.ascontiguousarray(features, dtype=np.float32)
            for tree in trees:
                values += step / len(trees) * tree.predict(plain, check_input=False)
            return center + scale * values

        name += " with trees" if trees else ""
        variance = scale**2 * by_fold.shape[1] * by_fold[self._training].var(axis=1).mean()
        return CrossFit(name, center + scale * (held_out + lift), predict, float(variance))

    def _best_smooth(self, target: Array, weights: Array) -> tuple[str, Array]:
        """The learner with the smallest held-out error, and the blend's coefficients by fold."""
        parts = [self._moments(rows, target, weights) for rows in self._fold_rows]
        inside = self._folds[self._training]
        training = [
            _pool(parts[:fold] + parts[fold + 1 :], weights[self._training[inside != fold]])
            for fold in range(len(parts))
        ]
        learners: dict[str, Callable[[_Moments], Array]] = {
            "constant": lambda moments: np.zeros(0),
            "sparse linear": lambda moments: _lasso(moments, self._features.shape[1]),
            "smooth additive": lambda moments: _adaptive_ridge(moments, self._basis),
        }
        fits = np.array([[_with_intercept(fit, m) for m in training] for fit in learners.values()])
        errors = np.array([sum(map(_squared_error, parts, by_fold)) for by_fold in fits])
        # Tempered held-out likelihoods: a clear winner takes all, and near-ties are averaged.
        noise = max(errors.min(), 1e-12 * weights.sum()) / effective_size(weights[self._training])
        belief = np.exp((errors.min() - errors) / (4 * noise))
        belief[belief < 0.01] = 0.0
        return list(learners)[belief.argmax()], np.average(fits, axis=0, weights=belief).T

    def _moments(self, rows: Index, target: Array, weights: Array) -> _Moments:
        root = np.sqrt(weights[rows])
        design, response = self._basis.expand(self._features[rows]), root * target[rows]
        design *= root[:, None]
        return _Moments(design.T @ design, response @ design, float(response @ response), len(rows))

    def _grow_trees(
        self, residual: Array, weights: Array
    ) -> tuple[list[DecisionTreeRegressor], float, Array | float]:
        """A forest on the residuals, if it clearly predicts them: its trees, step and predictions.

        Each tree is grown on two folds, and predicts the others.
        """
        if len(self._training) < 100 or len(self._fold_rows) < 4:
            return [], 0.0, 0.0
        plain = np.ascontiguousarray(self._features, dtype=np.float32)
        rng, training = np.random.RandomState(self._seed), self._training
        pairs, grown = list(combinations(range(len(self._fold_rows)), 2)), []
        for rounds, needed_z in ((1, 1.5), (4, 2.5)):
            for pair in pairs * rounds:
                rows = np.concatenate([self._fold_rows[fold] for fold in pair])
                rows = rows[np.argsort(residual[rows], kind="stable")]
                leaf = max(8, round(len(rows) ** 0.45))
                tree = DecisionTreeRegressor(
                    max_depth=8, min_samples_leaf=leaf, max_features=0.5, random_state=rng
                )
                with sklearn.config_context(skip_parameter_validation=True):
                    tree.fit(plain[rows], residual[rows], weights[rows], check_input=False)
                grown.append((tree, pair))
            guess = _out_of_fold(grown, plain[training], self._folds[training])
            agreement = weights[training] * guess * residual[training]
            if agreement.sum() <= needed_z * math.sqrt(agreement @ agreement):
                return [], 0.0, 0.0
        step = min(float(agreement.sum() / (weights[training] @ guess**2)), 2.0)
        return [tree for tree, _ in grown], step, step * _out_of_fold(grown, plain, self._folds)


def _squared_error(moments: _Moments, coefficients: Array) -> float:
    return moments.total + float(coefficients @ (moments.gram @ coefficients - 2 * moments.moment))


def _pool(parts: list[_Moments], weights: Array) -> _Moments:
    """The moments of several folds, with weights that add up to their effective sample size."""
    size = effective_size(weights)
    factor = size / weights.sum()
    return _Moments(
        factor * np.sum([part.gram for part in parts], axis=0),
        factor * np.sum([part.moment for part in parts], axis=0),
        factor * sum(part.total for part in parts),
        size,
    )


def _out_of_fold(
    grown: list[tuple[DecisionTreeRegressor, tuple[int, int]]],
    plain: NDArray[np.float32],
    folds: Index,
) -> Array:
    total, count = np.zeros((2, len(folds)))
    for tree, (first, second) in grown:
        unseen = (folds != first) & (folds != second)
        total += unseen * tree.predict(plain, check_input=False)
        count += unseen
    return total / count


def _expand_times(basis: SmoothBasis, features: Array, coefficients: Array) -> Array:
    if not coefficients[features.shape[1] + 1 :].any():
        return coefficients[0] + features @ coefficients[1 : features.shape[1] + 1]
    chunks = (features[first : first + _CHUNK] for first in range(0, len(features), _CHUNK))
    return np.concatenate([basis.expand(chunk) @ coefficients for chunk in chunks])


def _with_intercept(learner: Callable[[_Moments], Array], moments: _Moments) -> Array:
    means, mean = moments.gram[0, 1:] / moments.size, moments.moment[0] / moments.size
    slopes = learner(
        _Moments(
            moments.gram[1:, 1:] - moments.size * np.outer(means, means),
            moments.moment[1:] - moments.size * mean * means,
            moments.total - moments.size * mean**2,
            moments.size,
        )
    )
    slopes = np.append(slopes, np.zeros(len(means) - len(slopes)))
    return np.append(mean - means @ slopes, slopes)


def _lasso(moments: _Moments, width: int) -> Array:
    """The point on the lasso path of the plain features with the smallest corrected AIC."""
    gram, moment, size = moments.gram[:width, :width], moments.moment[:width], moments.size
    path = lasso_path(gram, moment).T
    errors = moments.total - 2 * moment @ path + (path * (gram @ path)).sum(axis=0)
    used = np.count_nonzero(np.abs(path) > 1e-12, axis=0) + 1
    penalty = 2 * used * size / np.maximum(size - used - 1, 1e-9)
    return path[:, np.argmin(size * np.log(np.maximum(errors, 1e-12)) + penalty)]


def _adaptive_ridge(moments: _Moments, basis: SmoothBasis) -> Array:
    """Ridge with a variance for each group, fitted by MacKay's updates; idle groups drop out."""
    doubt = np.array([_DOUBT[kind] for kind in range(len(_DOUBT))])[basis.kinds]
    prior = Prior(basis.groups, np.where(basis.kinds == LINE, 0.1, 0.02), doubt)
    for _ in range(_EVIDENCE_STEPS):
        slopes, freedom = prior.fit(moments.gram, moments.moment)
        noise = _squared_error(moments, slopes) / max(moments.size - 1 - freedom.sum(), 1.0)
        before, prior = prior, prior.updated(slopes, freedom, max(noise, 1e-9))
        if (np.abs(prior.variance - before.variance) <= _SETTLED * before.variance).all():
            break
    return slopes
