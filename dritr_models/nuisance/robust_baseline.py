"""A-learning's flexible baseline: a robust nonlinear fit of the outcome's level and its scale.

Any function of the covariates may serve as baseline or as row weight, so neither has to be right.
Both are cross-fitted, and each is used only if it predicts held-out rows better than its absence.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from sklearn.kernel_approximation import Nystroem

from dritr_models.core.arrays import Array, Index, effective_size, sample_rows, weighted_quantile
from dritr_models.core.design import Design
from dritr_models.nuisance.basis import LINE, PRODUCT, SmoothBasis
from dritr_models.nuisance.shrinkage import FREE, Prior

FOLDS = 10
_TRAINING_ROWS, _FEWEST_ROWS, _CHUNK = 7_000, 40, 2_000
_STUDENT = 4.0
"""The degrees of freedom of the working error law. A wild row gets next to no weight under it."""
_SCALE_RANGE = (1 / 3, 10.0)
"""Limits around the median scale, so that no group of patients takes over the fit."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """What the covariates say of each row, from models that did not see its fold."""

    offset: Array | None = None
    """The outcome's level; None if a line does as well."""
    scale: Array | None = None
    """The residual's scale, with median 1; None if a constant does as well."""


def fit_baseline(
    features: Array,
    contrast: Design,
    target: Array,
    weights: Array,
    folds: Index,
    *,
    seed: int,
    tied: bool,
) -> Baseline:
    """Regress `target` on `contrast` and on curves of the standardised `features`.

    If the outcomes are `tied`, their spread only mirrors their level and the rare value is no
    outlier, so the fit is close to least squares and has no scale.
    """
    if len(target) < _FEWEST_ROWS or not features.shape[1]:
        return Baseline()
    train = sample_rows(len(target), _TRAINING_ROWS)
    basis = _Basis.learn(features[train], seed)
    shares = weights[train] * effective_size(weights[train]) / weights[train].sum()
    curves = _Rows(basis.expand(features[train]), shares, folds[train])
    rows = replace(curves, columns=np.hstack([contrast.rows(train), curves.columns]))

    level = _Level.start(rows, target[train], basis.prior(contrast.width), tied).improved(7)
    if level.spread < 1e-6:  # an exact fit
        level_by_fold, scale_by_fold = level.by_fold_if_curved(), None
    else:
        level, scale_by_fold = (level, None) if tied else _with_scale(level, curves, basis)
        level_by_fold = level.by_fold_if_curved()

    offset = scale = None
    if level_by_fold is not None:
        offset = basis.predict(features, level_by_fold[contrast.width :], folds)
    if scale_by_fold is not None:
        scale = _to_scale(basis.predict(features, scale_by_fold, folds), weights)
    return Baseline(offset, scale)


@dataclass(frozen=True, eq=False)
class _Basis:
    """Lines, splines and products, then kernel features for what those cannot express."""

    smooth: SmoothBasis
    kernel: Nystroem

    @classmethod
    def learn(cls, features: Array, seed: int) -> "_Basis":
        count, width = features.shape
        kernel = Nystroem(gamma=1 / width, n_components=min(count // 16, 200), random_state=seed)
        return cls(SmoothBasis.learn(features), kernel.fit(features))

    def expand(self, features: Array) -> Array:
        return np.hstack([self.smooth.expand(features), self.kernel.transform(features)])

    def prior(self, leading: int = 0, *, free_lines: bool = True) -> Prior:
        """For `leading` free columns and then the basis. Products are many, and mostly absent."""
        kinds = self.smooth.kinds
        kernel = np.full(self.kernel.n_components, len(kinds) + 1)
        groups = np.concatenate([np.zeros(leading + 1, np.intp), self.smooth.groups + 1, kernel])
        variance = np.where((kinds == LINE) & free_lines, FREE, 0.1)
        doubt = np.where(kinds == PRODUCT, 1.0, 0.5)
        return Prior(groups, np.r_[FREE, variance, 1.0], np.r_[1.0, doubt, 0.5])

    def predict(self, features: Array, by_fold: Array, folds: Index) -> Array:
        parts = [slice(first, first + _CHUNK) for first in range(0, len(folds), _CHUNK)]
        return np.concatenate(
            [_own_fold(self.expand(features[part]), by_fold, folds[part]) for part in parts]
        )


@dataclass(frozen=True, eq=False)
class _Rows:
    """The training rows. Their weights add up to their effective number."""

    columns: Array
    weights: Array
    folds: Index

    def step(self, response: Array, precision: Array, prior: Prior) -> tuple[Array, Prior]:
        """A weighted ridge fit: its fitted values, and the prior that it suggests."""
        weights = self.weights * precision
        gram, moment = _moments(self.columns, response, weights)
        for _ in range(2):
            coefficients, freedom = prior.fit(gram, moment)
            fitted = self.columns @ coefficients
            noise = weights @ (response - fitted) ** 2 / max(self.weights.sum() - freedom.sum(), 1)
            prior = prior.updated(coefficients, freedom, max(float(noise), 1e-18))
        return fitted, prior

    def by_fold(self, response: Array, precision: Array, prior: Prior) -> Array:
        """For each fold, a column of coefficients that were fitted without it."""
        live = prior.live
        columns, weights = self.columns[:, live], self.weights * precision
        gram, moment = _moments(columns, response, weights)
        gram += np.diag(prior.ridge)
        coefficients = np.zeros((self.columns.shape[1], FOLDS))
        for fold in range(FOLDS):
            held = self.folds == fold
            own_gram, own_moment = _moments(columns[held], response[held], weights[held])
            coefficients[live, fold] = np.linalg.solve(gram - own_gram, moment - own_moment)
        return coefficients

    def held_out(self, by_fold: Array) -> Array:
        return _own_fold(self.columns, by_fold, self.folds)

    def clearly_positive(self, gains: Array, z: float) -> bool:
        weighted = self.weights * gains
        return bool(weighted.sum() > z * math.sqrt(weighted @ weighted))


@dataclass(frozen=True, eq=False)
class _Level:
    """A regression with Student errors, part way through iterative reweighting."""

    rows: _Rows
    target: Array
    prior: Prior
    tied: bool
    residual: Array
    scale: Array

    @classmethod
    def start(cls, rows: _Rows, target: Array, prior: Prior, tied: bool) -> "_Level":
        residual = target - weighted_quantile(target, 0.5, rows.weights)
        return cls(rows, target, prior, tied, residual, np.ones(len(target)))

    @property
    def spread(self) -> float:
        """The typical size of a residual where the scale is 1."""
        sizes = np.abs(self.residual) / self.scale
        if self.tied:
            return max(weighted_quantile(sizes, 0.99, self.rows.weights), 1.0)
        return max(weighted_quantile(sizes, 0.5, self.rows.weights) / 0.6745, 1e-9)

    @property
    def precision(self) -> Array:
        return 1 / (self.scale**2 + (self.residual / self.spread) ** 2 / _STUDENT)

    def improved(self, steps: int) -> "_Level":
        level = self
        for _ in range(steps):
            fitted, prior = level.rows.step(level.target, level.precision, level.prior)
            level = replace(level, residual=level.target - fitted, prior=prior)
        return level

    def cross_fit(self, prior: Prior) -> tuple[Array, Array]:
        """Each fold's coefficients, and the held-out residuals in units of `spread`."""
        by_fold = self.rows.by_fold(self.target, self.precision, prior)
        return by_fold, (self.target - self.rows.held_out(by_fold)) / self.spread

    def by_fold_if_curved(self) -> Array | None:
        by_fold, curved = self.cross_fit(self.prior)
        straight = self.cross_fit(self.prior.only_free())[1]
        floor = _STUDENT * self.scale**2
        gains = np.log((floor + straight**2) / (floor + curved**2))
        exact = np.median(np.abs(straight)) * self.spread < 1e-5
        return by_fold if self.rows.clearly_positive(gains, 1.5) and not exact else None


def _with_scale(level: _Level, curves: _Rows, basis: _Basis) -> tuple[_Level, Array | None]:
    """Refit the level under a fitted scale, and then the scale. None if no scale is called for."""
    by_fold = _fit_log_scale(level, curves, basis)
    if by_fold is None:
        return level, None
    scale = _to_scale(curves.held_out(by_fold), curves.weights)
    level = replace(level, scale=scale, prior=basis.prior(_leading(level, curves))).improved(3)
    return level, _fit_log_scale(level, curves, basis)


def _leading(level: _Level, curves: _Rows) -> int:
    return level.rows.columns.shape[1] - curves.columns.shape[1]


def _fit_log_scale(level: _Level, curves: _Rows, basis: _Basis) -> Array | None:
    """A gamma regression of the held-out residuals' sizes, by fold, if it beats a constant."""
    sizes = np.abs(level.cross_fit(level.prior)[1])
    prior, even = basis.prior(free_lines=False), np.ones(len(sizes))
    log_scale = np.log(level.scale)
    for _ in range(3):
        # Capped, so that one wild row cannot raise the scale of its neighbours.
        relative = np.minimum(sizes * np.exp(-log_scale), 3.0)
        response = log_scale + relative / np.average(relative, weights=curves.weights) - 1
        log_scale, prior = curves.step(response, even, prior)
    by_fold = curves.by_fold(response, even, prior)
    scale = _to_scale(curves.held_out(by_fold), curves.weights)
    gains = _surprise(sizes, even, curves.weights) - _surprise(sizes, scale, curves.weights)
    return by_fold if curves.clearly_positive(gains, 2.0) else None


def _surprise(sizes: Array, scale: Array, weights: Array) -> Array:
    """Each residual's negative log-likelihood, if the scale is known up to a factor."""
    scale = scale * max(weighted_quantile(sizes / scale, 0.5, weights) / 0.74, 1e-12)
    return np.log(scale) + (_STUDENT + 1) / 2 * np.log1p((sizes / scale) ** 2 / _STUDENT)


def _to_scale(log_scale: Array, weights: Array) -> Array:
    centred = log_scale - weighted_quantile(log_scale, 0.5, weights)
    return np.exp(centred.clip(*np.log(_SCALE_RANGE)))


def _moments(columns: Array, response: Array, weights: Array) -> tuple[Array, Array]:
    root = np.sqrt(weights)
    weighted = columns * root[:, None]
    return weighted.T @ weighted, (root * response) @ weighted


def _own_fold(columns: Array, by_fold: Array, folds: Index) -> Array:
    return (columns @ by_fold)[np.arange(len(folds)), folds]
