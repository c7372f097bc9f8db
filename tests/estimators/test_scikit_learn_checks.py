"""scikit-learn's own checks of an estimator. They give no arms, so these tests supply some."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

import dritr_models as dm
from dritr_models.data.tables import as_frame

_WORDING = "the input is refused, but not in scikit-learn's words"
DO_NOT_APPLY = {
    "check_all_zero_sample_weights_error": _WORDING,
    "check_dtype_object": _WORDING,
    "check_estimators_empty_data_messages": _WORDING,
    "check_fit2d_1sample": _WORDING,
    "check_fit2d_predict1d": _WORDING,
    "check_n_features_in_after_fitting": _WORDING,
    "check_sample_weight_equivalence_on_dense_data": "weights are sampling weights, not counts",
    "check_sample_weight_equivalence_on_sparse_data": "weights are sampling weights, not counts",
    "check_estimators_nan_inf": "missing covariates are filled in",
    "check_complex_data": "a column that holds no real numbers is a category",
    **dict.fromkeys(
        (
            "check_estimator_sparse_tag",
            "check_estimator_sparse_array",
            "check_estimator_sparse_matrix",
        ),
        "sparse input is made dense, but not in every format",
    ),
}


class WithArms:
    def read(self, X, y=None, **rows):
        return super().read(X, y, **rows | self.design(X))

    def score(self, X, y):
        return super().score(X, y, treatment=self.design(X)["treatment"])

    def design(self, X):
        return {"treatment": np.arange(len(as_frame(X))) % 2, "propensity": 0.5}


class ALearner(WithArms, dm.RobustALearner): ...


class QLearner(WithArms, dm.PenalizedQLearner): ...


class Robust(WithArms, dm.DRITR): ...


class Weighted(WithArms, dm.ResidualWeightedITR): ...


class Quantile(WithArms, dm.MarginalQuantileITR):
    def read(self, X, y=None, **rows):
        """The checks give class labels, whose quantiles are flat, so their ties are broken."""
        y = np.asarray(y, dtype=float)
        return super().read(X, y + np.linspace(0, 0.5, y.size).reshape(y.shape), **rows)


class Calibrated(WithArms, dm.CalibratedDRITR):
    def design(self, X):
        return super().design(X) | {"target": X}


ESTIMATORS = [
    ALearner(),
    QLearner(),
    Robust(),
    Weighted(),
    Quantile(),
    Calibrated("paper", radii=(1, 2), alphas=(0.3,)),
]
CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
    for kind in ESTIMATORS
    for estimator, check in estimator_checks_generator(kind)
    if check.func.__name__ not in DO_NOT_APPLY
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learns_check(estimator, check):
    check(estimator)
