"""A smooth basis for additive models: lines, natural splines and products of covariates."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg

from dritr_models.core.arrays import Array, Index, Mask, sample_rows

_KNOT_LEVELS = np.array([0.003, 0.04, 0.15, 0.32, 0.5, 0.68, 0.85, 0.96, 0.997])
_MOST_FOR_PRODUCTS, _MOST_FOR_DETAIL, _MOST_FOR_SPLINES = 15, 40, 300
LINE, BEND, DETAIL, PRODUCT = range(4)
ROUNDING = 1e-9
"""Standardised values this close together are the same."""


@dataclass(frozen=True, eq=False)
class _Spline:
    """One covariate's natural cubic splines: orthonormal, free of its line, smoothest first."""

    column: int
    knots: Array
    mixing: Array

    def expand(self, x: Array) -> Array:
        return _raw_spline(x, self.knots) @ self.mixing


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """Columns in groups, each of which a model may keep or drop as a whole."""

    splines: tuple[_Spline, ...]
    pairs: Index
    groups: Index
    """The group of each column after the leading ones."""
    kinds: Index
    """Whether each group is a LINE, a BEND, the DETAIL of a bend, or a PRODUCT."""

    @classmethod
    def learn(cls, features: Array, *, detail: bool = True, products: bool = True) -> "SmoothBasis":
        """The basis for standardised `features`. It never sees an outcome."""
        sample, width = features[sample_rows(len(features), 5000)], features.shape[1]
        detail = detail and width <= _MOST_FOR_DETAIL
        knots = np.quantile(sample, _KNOT_LEVELS[:: 1 if detail else 2], axis=0, method="nearest")
        candidates = range(width if width <= _MOST_FOR_SPLINES else 0)
        splines = [_learn_spline(j, sample[:, j], np.unique(knots[:, j])) for j in candidates]
        kept = tuple(spline for spline in splines if spline is not None)
        multiplied = range(width if products and width <= _MOST_FOR_PRODUCTS else 0)
        pairs = np.array(list(combinations(multiplied, 2)), dtype=np.intp).reshape(-1, 2)
        sized = [(LINE, 1)] * width
        for spline in kept:
            count = spline.mixing.shape[1]
            sized.append((BEND, min(count, 2)))
            if count > 2:
                sized.append((DETAIL, count - 2))
        kinds, sizes = np.array(sized + [(PRODUCT, 1)] * len(pairs)).T
        return cls(kept, pairs, np.repeat(np.arange(len(sizes)), sizes), kinds)

    def expand(self, features: Array) -> Array:
        """A column of ones, the features, their splines and their products."""
        tame = features.clip(-4, 4).T
        parts = [np.ones((1, len(features))), features.T]
        parts += [spline.expand(features[:, spline.column]).T for spline in self.splines]
        return np.concatenate([*parts, tame[self.pairs[:, 0]] * tame[self.pairs[:, 1]]]).T


def is_continuous(features: Array) -> Mask:
    """Which columns have more than two values."""
    low, high = features.min(axis=0) + ROUNDING, features.max(axis=0) - ROUNDING
    return ((features > low) & (features < high)).any(axis=0)


def _raw_spline(x: Array, knots: Array) -> Array:
    distance = np.abs(x - knots[:, None])
    return np.vstack([distance * distance * distance, np.ones(len(x)), x]).T


def _learn_spline(column: int, x: Array, knots: Array) -> _Spline | None:
    knots = knots[np.append(True, np.diff(knots) > 1e-3)]
    if len(knots) < 3:
        return None
    count, raw = len(knots), _raw_spline(x, knots)
    # Weights that are orthogonal to (1, knots) make the spline straight beyond the outer knots.
    natural = np.linalg.qr(np.column_stack([np.ones(count), knots]), mode="complete")[0][:, 2:]
    roughness = natural.T @ np.abs(knots[:, None] - knots) ** 3 @ natural
    line = raw[:, count:]
    mixing = np.vstack(
        [natural, -np.linalg.solve(line.T @ line, line.T @ (raw[:, :count] @ natural))]
    )
    curves = raw @ mixing
    sizes, shapes = linalg.eigh(curves.T @ curves / len(x), roughness, check_finite=False)
    useful = np.flatnonzero(sizes > 1e-9 * sizes[-1])[::-1]
    return _Spline(column, knots, mixing @ (shapes[:, useful] / np.sqrt(sizes[useful])))
