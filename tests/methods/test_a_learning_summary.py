"""RobustALearner.summary, against statsmodels, the jackknife and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from dritr_models import DritrError, RobustALearner
from dritr_models.formulations.edits import Bounds
from dritr_models.studies.designs import study_one


def fit(trial, rows=None, **parameters):
    rows = {"propensity": 0.5} | (rows or {})
    return RobustALearner(**parameters).fit(trial.X, trial.y, treatment=trial.treatment, **rows)


def design(trial, chance=0.5):
    W = sm.add_constant(trial.X.to_numpy())
    return np.hstack([(trial.treatment - chance)[:, None] * W, W])


def test_squared_loss_matches_statsmodels_with_weights_in_original_units():
    trial = study_one(200, heterogeneous=True, seed=0)
    trial.X["x1"] = 50 + 10 * trial.X["x1"]
    weights = np.random.default_rng(0).uniform(0.2, 3, 200)
    root = np.sqrt(weights)
    oracle = sm.OLS(root * trial.y, root[:, None] * design(trial)).fit(cov_type="HC3")
    for factor in (1, 100):
        summary = fit(trial, {"sample_weight": factor * weights}, loss="squared").summary()
        assert summary.covariance.to_numpy() == pytest.approx(oracle.cov_params()[:4, :4], rel=1e-5)
    assert summary.table.index.tolist() == ["intercept", "x1", "x2", "x3"]
    assert summary.table["p"].to_numpy() == pytest.approx(oracle.pvalues[:4], abs=0.01)


def test_clusters_match_the_jackknife():
    trial, clusters = study_one(240, seed=1), np.arange(240) % 12
    Z = design(trial)
    whole, *without = (
        np.linalg.lstsq(Z[clusters != g], trial.y[clusters != g])[0][:4] for g in range(-1, 12)
    )
    moves = np.array(without) - whole
    summary = fit(trial, {"clusters": clusters}, loss="squared").summary()
    assert summary.covariance.to_numpy() == pytest.approx(moves.T @ moves, rel=1e-5)
    table = summary.table
    assert (
        (table["high"] - table["estimate"]) / table["se"] >= stats.t.ppf(0.975, 11) - 1e-9
    ).all()
    assert "only 12 clusters" in summary.notes[0]


@pytest.mark.parametrize("cost", [0.0, 3.0])
def test_an_estimated_propensity_matches_stacked_estimating_equations(cost):
    trial = study_one(3000, confounded=True, seed=2)
    W = sm.add_constant(trial.X.to_numpy())

    def scores(parameters):
        chance = 1 / (1 + np.exp(-W @ parameters[8:]))
        Z = design(trial, chance)
        residual = trial.y - Z @ parameters[:8]
        return np.hstack([Z * residual[:, None], W * (trial.treatment - chance)[:, None]])

    logit = sm.Logit(trial.treatment, W).fit(disp=0)
    root = np.r_[np.linalg.lstsq(design(trial, logit.predict()), trial.y)[0], logit.params]
    slopes = [(scores(root + h) - scores(root - h)).sum(axis=0) / 2e-5 for h in 1e-5 * np.eye(12)]
    terms = scores(root) @ np.linalg.inv(slopes)
    summary = fit(trial, {"propensity": None}, loss="squared", cost=cost).summary()
    assert summary.table["se"].to_numpy() == pytest.approx(np.linalg.norm(terms, axis=0)[:4], 0.02)
    assert "estimated propensity" in summary.description


@pytest.mark.parametrize(
    ("parameters", "variance"),
    [
        ({"loss": "huber"}, 1 / 0.95),
        ({"loss": "pinball", "tau": 0.25}, 0.25 * 0.75 / stats.norm.pdf(0.6745) ** 2),
        ({"loss": "epsilon", "epsilon": 0.5}, stats.norm.sf(0.5) / 2 / stats.norm.pdf(0.5) ** 2),
    ],
    ids=["huber", "pinball", "epsilon"],
)
def test_robust_losses_match_their_variance_under_normal_errors(parameters, variance):
    trial = study_one(30_000, linear_baseline=True, seed=3)
    Z = design(trial)
    expected = np.sqrt(variance * np.linalg.inv(Z.T @ Z).diagonal()[:4])
    assert fit(trial, **parameters).summary().table["se"].to_numpy() == pytest.approx(
        expected, 0.08
    )


@pytest.mark.parametrize(("tau", "printed"), [(0.5, 0.17), (0.25, 0.22), (0.1, 0.45)])
def test_the_trace_matches_table_c3(tau, printed):
    fits = [fit(study_one(800, seed=seed), loss="pinball", tau=tau) for seed in range(20)]
    traces = [np.trace(learner.summary().covariance) for learner in fits]
    assert np.mean(traces) == pytest.approx(printed, rel=0.2)


def test_the_bootstrap_agrees_with_the_sandwich_on_clusters():
    trial, clusters = study_one(400, linear_baseline=True, seed=4), np.arange(400) // 8
    trial.y[:] += 3 * np.random.default_rng(4).normal(size=50)[clusters] * trial.treatment
    learner = fit(trial, {"clusters": clusters}, loss="huber")
    sandwich, bootstrap = learner.summary(), learner.summary("bootstrap", resamples=80)
    assert bootstrap.table["se"].to_numpy() == pytest.approx(sandwich.table["se"], rel=0.3)
    assert (
        sandwich.table["se"].iloc[0] > 1.4 * fit(trial, loss="huber").summary().table["se"].iloc[0]
    )


def test_the_bootstrap_is_the_same_on_any_number_of_workers():
    learner = fit(study_one(100, seed=5), loss="squared")
    one, two = (learner.summary("bootstrap", resamples=20, n_jobs=n).table for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)


def test_the_bootstrap_survives_a_category_with_two_rows():
    trial = study_one(100, seed=5)
    trial.X["site"], trial.treatment[:2] = ["rare"] * 2 + ["east"] * 98, (0, 1)
    table = fit(trial).summary("bootstrap", resamples=20).table
    assert table["se"].isna().tolist() == ["rare" in name for name in table.index]


@pytest.mark.parametrize("limit", [{"edits": [Bounds("x1", lower=2)]}, {"budget": 0.2}], ids=str)
def test_a_rule_that_was_moved_gets_no_sandwich(limit):
    learner = fit(study_one(200, seed=6), loss="squared", **limit)
    summary = learner.summary()
    assert summary.table["estimate"].tolist() == [learner.intercept_, *learner.coef_]
    assert summary.table.drop(columns="estimate").isna().all(axis=None)
    assert "bootstrap" in summary.notes[0]


def test_the_bootstrap_keeps_to_the_edits():
    learner = fit(study_one(200, seed=6), loss="squared", edits=[Bounds("x1", lower=0.7)])
    assert learner.coef_["x1"] == 0.7
    table = learner.summary("bootstrap", resamples=20).table
    assert table.loc["x1", "low"] == 0.7
    assert table["p"].isna().all()


def test_an_edit_that_does_not_bind_leaves_the_sandwich():
    trial = study_one(200, seed=6)
    edited = fit(trial, loss="huber", edits=[Bounds("x1", upper=9)]).summary()
    pd.testing.assert_frame_equal(edited.table, fit(trial, loss="huber").summary().table, atol=1e-4)
    assert "did not change" in edited.notes[0]


def test_ties_on_the_quantile_get_no_sandwich():
    trial = study_one(400, seed=7)
    trial.y[:] = np.round(0.3 * trial.y) + trial.treatment
    summary = fit(trial, loss="pinball", contrast=[], baseline_columns=[]).summary()
    assert summary.table["se"].isna().all()
    assert "tied" in summary.notes[0]


def test_a_summary_is_of_the_fit_whatever_happened_since():
    learner = fit(study_one(200, seed=8), baseline="flexible", random_state=None)
    before = learner.summary().table
    restored = pickle.loads(pickle.dumps(learner)).set_params(contrast=["x1"], baseline="linear")
    pd.testing.assert_frame_equal(restored.summary().table, before)


def test_the_interval_and_the_p_value_agree():
    learner = fit(study_one(100, seed=9))
    p = learner.summary().table.loc["intercept", "p"]
    ends = learner.summary(level=1 - p).table.loc["intercept", ["low", "high"]]
    assert ends.abs().min() == pytest.approx(0, abs=1e-8)


def test_names_stay_text_in_the_displays():
    trial = study_one(100, seed=9)
    trial.X.columns = ["<script>", "b", "c"]
    summary = fit(trial).summary()
    assert "<script>" in repr(summary)
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()


@pytest.mark.parametrize("argument", [{"method": "jack"}, {"level": 95}, {"resamples": 3}], ids=str)
def test_a_bad_argument_is_named(argument):
    with pytest.raises(DritrError, match=next(iter(argument))):
        fit(study_one(50, seed=0)).summary(**argument)


def test_a_summary_needs_a_fit():
    with pytest.raises(DritrError, match="Call fit first"):
        RobustALearner().summary()
