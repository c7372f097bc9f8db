"""Penalised least squares from a Gram matrix: a ridge that the evidence sets, and the lasso."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg.blas import dger

from dritr_models.core.arrays import Array, Index

FREE = 1e6
"""The prior variance of a coefficient that is not shrunk."""
_IDLE = 0.03
"""A group that would use fewer degrees of freedom than this drops out."""
_COLLINEAR = 1e-8
"""A column with less than this share of its variance to itself cannot join the lasso."""
_MOST_KINKS = 500


@dataclass(frozen=True, eq=False)
class Prior:
    """A ridge penalty with one variance for each group of columns, in units of the noise's."""

    groups: Index
    variance: Array
    doubt: Array
    """The degrees of freedom that each group must earn to stay."""
    largest: float = FREE / 2
    """No learned variance exceeds this."""

    @property
    def live(self) -> Index:
        """The columns that have not dropped out."""
        return np.flatnonzero(self.variance[self.groups])

    @property
    def ridge(self) -> Array:
        """The penalty on each live column."""
        return 1 / self.variance[self.groups[self.live]]

    def fit(self, gram: Array, moment: Array) -> tuple[Array, Array]:
        """The coefficients, and the degrees of freedom that each one uses."""
        live, ridge = self.live, self.ridge
        inverse = np.linalg.inv(gram[live][:, live] + np.diag(ridge))
        coefficients, freedom = np.zeros((2, len(moment)))
        coefficients[live], freedom[live] = inverse @ moment[live], 1 - ridge * inverse.diagonal()
        return coefficients, freedom

    def updated(self, coefficients: Array, freedom: Array, noise: float = 1.0) -> Self:
        """MacKay's (1992) step toward the variances of highest evidence."""
        earned = np.bincount(self.groups, freedom)
        variance = np.bincount(self.groups, coefficients**2) / (earned + self.doubt) / noise
        # The odds of a column's freedom grow in proportion to its variance.
        odds = np.bincount(self.groups, freedom / np.maximum(1 - freedom, 1e-12))
        stays = odds * variance > _IDLE * self.variance
        variance = np.where(stays, np.minimum(variance, self.largest), 0.0)
        return replace(self, variance=np.where(self.variance == FREE, FREE, variance))

    def only_free(self) -> Self:
        return replace(self, variance=np.where(self.variance == FREE, FREE, 0.0))


def lasso_path(gram: Array, moment: Array) -> Array:
    """The coefficients at each kink of the lasso's path, one line for each (Efron et al. 2004).

    Each row of the tableau gives a column's coefficient if it is active, and otherwise its
    covariance with the residual, as ``offset + penalty * slope``. Unlike scikit-learn's path, this
    one passes over collinear columns with no warning, which could not be silenced in one thread.
    """
    tableau = np.asfortranarray(np.column_stack([-gram, moment]))
    signs, path = np.zeros(len(moment)), []
    floor = _COLLINEAR * gram.diagonal().max()
    for _ in range(_MOST_KINKS):
        offset, slope, active = tableau[:, -1], tableau[:, :-1] @ signs, signs != 0
        rate = np.where(active, signs * slope, 1 - np.sign(offset) * slope)
        can_change = np.where(active, signs * offset < 0, -tableau.diagonal() > floor)
        kinks = np.abs(offset) / np.where(can_change & (rate > 0), rate, np.inf)
        j = kinks.argmax()
        path.append(active * (offset + kinks[j] * slope))
        if kinks[j] == 0:
            break
        signs[j] = 0.0 if active[j] else np.sign(offset[j])
        pivot, column = tableau[j, j], tableau[:, j].copy()
        row = tableau[j] / -pivot
        tableau = dger(1.0, column, row, a=tableau, overwrite_a=True)
        tableau[j], tableau[:, j] = row, column / pivot
        tableau[j, j] = 1 / pivot
    return np.array(path)
