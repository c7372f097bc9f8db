"""Pipelines and searches around an estimator: weights, polars tables, and a target kept whole."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_html_repr

from dritr_models import (
    CalibratedDRITR,
    DritrWarning,
    InputError,
    RobustALearner,
    cross_evaluate,
    evaluate,
)
from dritr_models.evaluation.scoring import PipelineScorer


def simulate(seed, n=120):
    rng = np.random.default_rng(seed)
    X, arm = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]), rng.integers(2, size=n)
    y = (X["b"] + arm * X["a"]).to_numpy() + rng.normal(size=n)
    return X, {"y": y, "treatment": arm, "propensity": 0.5}


X, ROWS = simulate(0)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(X))


def learner(**parameters):
    return RobustALearner("squared", **parameters)


def calibrated():
    return CalibratedDRITR("paper", radii=[1, 2], alphas=[0.3])


SCALED = {
    "pipeline": make_pipeline(StandardScaler(), learner()),
    "columns": make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), learner()),
    "searched step": GridSearchCV(
        Pipeline([("scale", "passthrough"), ("rule", learner())]),
        {"scale": [StandardScaler()]},
        cv=2,
    ),
}


@pytest.mark.parametrize("name", SCALED)
def test_scaling_changes_neither_weighted_evidence_nor_stability(name):
    piped, plain = (
        cross_evaluate(estimator, X, **ROWS, sample_weight=WEIGHTS, folds=2)
        for estimator in (SCALED[name], learner())
    )
    pd.testing.assert_frame_equal(piped.table, plain.table)
    pd.testing.assert_series_equal(piped.stability(10).agreement, plain.stability(10).agreement)


class Recorder(StandardScaler):
    got_weights = []  # noqa: RUF012

    def fit(self, X, y=None, sample_weight=None):
        self.got_weights.append(sample_weight is not None)
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(("wish", "gets"), [(None, True), (False, False)])
def test_a_step_gets_weights_unless_it_declines_them(wish, gets):
    with sklearn.config_context(enable_metadata_routing=True):
        step = Recorder().set_fit_request(sample_weight=wish)
    Recorder.got_weights.clear()
    cross_evaluate(make_pipeline(step, learner()), X, **ROWS, sample_weight=WEIGHTS, folds=2)
    assert Recorder.got_weights == [gets, gets]
    assert BaseEstimator.get_metadata_routing(step).fit.requests["sample_weight"] is wish


BY_NAME = {
    "alone": learner(contrast=["a"]),
    "columns": SCALED["columns"],
    "search": GridSearchCV(learner(), {"contrast": [["b"], ["a"]]}, cv=2),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_a_polars_table_gives_what_pandas_does(name):
    fresh, rows = simulate(2)
    later = fresh.assign(arm=rows["treatment"], later=rows["y"] ** 3)
    results = []
    for table in (pd.DataFrame, pl.from_pandas):
        named = table(X.assign(arm=ROWS["treatment"]))
        crossed = cross_evaluate(BY_NAME[name], named, **ROWS | {"treatment": "arm"}, folds=2)
        with sklearn.config_context(enable_metadata_routing=True):
            fitted = clone(BY_NAME[name]).fit(table(X), **ROWS)
            score = fitted.score(table(later), **rows)
        judged = evaluate(fitted, table(later), **rows | {"treatment": "arm"})
        results.append([*crossed.table["estimate"], *judged.table["estimate"], score])
    assert results[1] == pytest.approx(results[0])


def test_a_step_written_for_polars_gets_polars():
    double = FunctionTransformer(lambda table: table.select(pl.all() * 2))
    piped = cross_evaluate(make_pipeline(double, learner()), pl.from_pandas(X), **ROWS, folds=2)
    pd.testing.assert_frame_equal(piped.table, cross_evaluate(learner(), X, **ROWS, folds=2).table)


@pytest.mark.parametrize("kind", [pd.DataFrame, np.asarray, pl.from_pandas])
def test_a_target_is_never_cut_into_folds(kind):
    table = X.assign(arm=ROWS["treatment"])
    given = {"treatment": "arm", "propensity": 0.5, "target": kind(X + 1)}
    with pytest.raises(ValueError, match="tuple of one"):
        GridSearchCV(calibrated(), {"k": [2]}, cv=2).fit(table, ROWS["y"], **given)
    with pytest.raises(ValueError, match="tuple of one"):
        cross_validate(calibrated(), table, ROWS["y"], cv=2, params=given)
    given["target"] = (given["target"],)
    folds = cross_validate(
        calibrated(), table, ROWS["y"], cv=2, params=given, return_estimator=True
    )
    assert [len(fitted.trial_.target) for fitted in folds["estimator"]] == [len(X)] * 2


def test_a_target_as_long_as_x_is_fine_outside_a_fold():
    assert len(clone(calibrated()).fit(X, **ROWS, target=X + 1).trial_.target) == len(X)


def test_cross_evaluate_keeps_a_searchs_target_whole():
    sizes = []

    def scoring(fitted, X, y):
        sizes.append(len(fitted.trial_.target))
        return 0.0

    rows = ROWS | {"treatment": np.arange(len(X)) % 2}
    search = GridSearchCV(calibrated(), {"k": [2]}, cv=2, scoring=scoring)
    cross_evaluate(search, X, **rows, target=X[:60], folds=2)
    assert sizes == [60] * 4


def test_the_pipeline_scorer_is_not_fooled_by_a_dropped_confounder():
    rng, table = np.random.default_rng(3), simulate(3, 1200)[0]
    arm = 1 * (rng.random(1200) < 1 / (1 + np.exp(-table["b"].to_numpy())))
    y = 3 * table["b"] - arm + rng.normal(size=1200)  # the arm harms, but goes to the healthy
    keeps = [make_column_transformer(("passthrough", names)) for names in (["a"], ["a", "b"])]
    pipeline = Pipeline([("keep", "passthrough"), ("rule", learner())])
    search = GridSearchCV(pipeline, {"keep": keeps}, cv=2, scoring=PipelineScorer())
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(table, y, treatment=arm)
    assert search.cv_results_["mean_test_score"] == pytest.approx([-1, 0], abs=0.3)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_search_over_a_pipeline_stops_when_it_cannot_score(n_jobs):
    search = GridSearchCV(SCALED["pipeline"], {}, cv=2, n_jobs=n_jobs)
    with pytest.raises(ValueError, match="pass treatment="):
        search.fit(X, ROWS["y"], robustalearner__treatment=ROWS["treatment"])


def test_score_raises_outside_a_fold():
    with sklearn.config_context(enable_metadata_routing=True):
        searches = [GridSearchCV(x, {}, cv=2) for x in (learner(), SCALED["pipeline"])]
        fits = [x.fit(X, **ROWS) for x in (learner(), clone(learner()), *searches)]
    for fitted in fits:
        with pytest.raises(InputError, match="pass treatment="):
            fitted.score(X, ROWS["y"])


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: make_pipeline(StandardScaler(), x), lambda x: GridSearchCV(x, {})],
)
def test_displaying_a_clone_changes_nothing(wrap):
    plain, aimed = clone(learner()), clone(calibrated())
    for estimator in (plain, aimed):
        estimator_html_repr(wrap(estimator))
    with pytest.raises(InputError, match="pass treatment="):
        plain.fit(X, **ROWS).score(X, ROWS["y"])
    assert len(aimed.fit(X, **ROWS, target=X + 1).trial_.target) == len(X)


def test_refits_are_quiet_without_a_warning_filter():
    filters = []

    def watch(table):
        filters.append([entry for entry in warnings.filters if entry[2] is DritrWarning])
        return table

    gaps = X.assign(a=X["a"].mask(X.index % 10 == 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DritrWarning)
        before = [entry for entry in warnings.filters if entry[2] is DritrWarning]
        pipeline = make_pipeline(FunctionTransformer(watch), learner())
        result = cross_evaluate(pipeline, gaps, **ROWS, folds=2)
    assert (
        [str(x.message) for x in caught if x.category is DritrWarning] == list(result.notes) != []
    )
    assert filters == [before] * 4
