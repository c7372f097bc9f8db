import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from scipy import optimize
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dritr_models import (
    DRITR,
    DritrWarning,
    Fix,
    InputError,
    RobustALearner,
    cross_evaluate,
    evaluate,
)
from dritr_models.evaluation.intervals import Sampling
from dritr_models.evaluation.procedure import Procedure


def simulate(n, seed, effect=lambda x: 0.2 + x["a"]):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    arm = rng.integers(2, size=n)
    y = (X["b"] + arm * effect(X) + rng.normal(size=n)).to_numpy()
    return {"X": X, "y": y, "treatment": arm, "propensity": 0.5}


def learner(**parameters):
    return RobustALearner(**{"loss": "squared", **parameters})


@pytest.fixture(scope="module")
def trial():
    return simulate(400, 0)


@pytest.fixture(scope="module")
def fitted(trial):
    return learner().fit(**trial)


@pytest.fixture(scope="module")
def crossed(trial):
    return cross_evaluate(learner(), **trial)


@pytest.fixture(scope="module")
def large(fitted):
    """An evaluation, with each patient's true mean under the two arms and the rule's decision."""
    fresh = simulate(20_000, 1)
    X = fresh["X"]
    truth = X["b"].to_numpy(), (X["b"] + 0.2 + X["a"]).to_numpy(), fitted.predict(X) == 1
    return evaluate(fitted, **fresh, tau=0.25), *truth


def assert_within(row, truth):
    assert abs(row["estimate"] - truth) < 3.5 * row["se"] < 0.12


def test_values_and_gains_match_the_truth(large):
    result, untreated, treated, treats = large
    rule = np.where(treats, treated, untreated).mean()
    truth = {"rule": rule, "treat_all": treated.mean(), "treat_none": untreated.mean()}
    truth |= {"gain_over_all": rule - treated.mean(), "gain_over_none": rule - untreated.mean()}
    assert list(result.table.index) == list(truth)
    assert list(result.table.columns) == ["estimate", "se", "low", "high"]
    for name, value in truth.items():
        assert_within(result.table.loc[name], value)
    assert result.verdict.gain_shown


def test_quantiles_match_the_truth(large):
    result, untreated, treated, treats = large
    noise = np.random.default_rng(2).normal(size=(20, len(treats)))
    rule = np.quantile(np.where(treats, treated, untreated) + noise, 0.25)
    assert_within(result.quantiles.loc["rule"], rule)
    assert_within(result.quantiles.loc["gain_over_all"], rule - np.quantile(treated + noise, 0.25))


@pytest.mark.parametrize("k", [2.0, 3.0, np.inf])
def test_worst_case_matches_a_direct_search_on_the_truth(large, k):
    result, untreated, treated, treats = large
    power, curve = 1 / (1 - 1 / k), result.worst_case([1, 1.5], k)
    truths = {
        "rule": np.where(treats, treated, untreated),
        "treat_none": untreated,
        "advantage": np.where(treats, 1, -1) * (treated - untreated),
    }
    for name, values in truths.items():

        def dual(eta, values=values):
            return 1.5 * np.mean(np.maximum(-values - eta, 0) ** power) ** (1 / power) + eta

        assert_within(curve.loc[name, 1.5], -optimize.minimize_scalar(dual, bounds=(-20, 9)).fun)
    assert curve.loc["rule", 1.0].iloc[:4].to_numpy() == pytest.approx(result.table.loc["rule"])


def test_the_worst_population_has_the_covariate_that_hurts(large):
    population = large[0].worst_population(1.5, quantity="treat_none")
    assert population.means["shift"].to_numpy() == pytest.approx([0, -1.05, 0], abs=0.1)
    assert population.weights.mean() == pytest.approx(1)
    assert population.effective_size == pytest.approx(20_000 / 1.5**2)


def test_budget_curve_matches_the_truth(large):
    result, untreated, treated, _ = large
    curve, effect = result.budget_curve([0, 0.3, 1]), treated - untreated
    scores = result.held.rule_scores[0, :, 1]
    top = np.mean(effect * (scores > np.quantile(scores, 0.7)))
    assert_within(curve.loc["gain_over_none", 0.3], top)
    assert_within(curve.loc["gain_over_random", 0.3], top - 0.3 * effect.mean())
    assert curve.loc["gain_over_random", "estimate"][[0, 1]].tolist() == [0, 0]


def test_standard_errors_agree_with_statsmodels():
    rng = np.random.default_rng(0)
    clusters = np.arange(120) // 4
    scores = rng.normal(size=120) + rng.normal(size=30)[clusters]
    model = sm.OLS(scores, np.ones(120))
    oracle = model.fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    interval = Sampling(np.full(120, 1 / 120), clusters, 0.95).interval(scores)
    assert interval[2:] == pytest.approx(oracle.conf_int()[0])


def test_a_confounded_trial_is_adjusted(fitted):
    rng = np.random.default_rng(3)
    X = simulate(5000, 3)["X"]
    arm = 1 * (rng.random(5000) < 1 / (1 + np.exp(-X["b"])))
    result = evaluate(fitted, X, 2 * X["b"] + rng.normal(size=5000), treatment=arm)
    assert_within(result.table.loc["gain_over_none"], 0)
    assert result.overlap.table["effective_size"].sum() < 4500


def test_weights_change_the_population_and_their_scale_changes_nothing(fitted):
    fresh = simulate(3000, 4)
    weights = np.where(fresh["X"]["b"] > 0, 3.0, 1.0)
    table = evaluate(fitted, **fresh, sample_weight=weights).table
    assert_within(table.loc["treat_none"], np.average(fresh["X"]["b"], weights=weights))
    scaled = evaluate(fitted, **fresh, sample_weight=100 * weights).table
    pd.testing.assert_frame_equal(table, scaled)


def test_clusters_share_a_fold_and_widen_the_intervals(trial, crossed):
    clusters = np.argsort(np.argsort(trial["y"])) // 10
    result = cross_evaluate(learner(), **trial, clusters=clusters)
    assert (pd.Series(result.held.folds).groupby(clusters).nunique() == 1).all()
    assert result.table.loc["rule", "se"] > 2 * crossed.table.loc["rule", "se"]


def test_lower_is_better_mirrors_values_and_keeps_gains(trial):
    up = cross_evaluate(learner(cost=0.3), **trial, tau=0.3)
    mirrored = trial | {"y": -trial["y"]}
    down = cross_evaluate(learner(cost=0.3, higher_is_better=False), **mirrored, tau=0.7)
    for first, second in ((up.table, down.table), (up.quantiles, down.quantiles)):
        signs = np.array([-1, -1, -1, 1, 1])
        assert second["estimate"].to_numpy() == pytest.approx(signs * first["estimate"])
        assert (second["low"] < second["high"]).all()
    worst = [one.worst_case(1.5)["estimate"].to_numpy() for one in (up, down)]
    assert worst[1] == pytest.approx(worst[0] * [-1, -1, -1, 1])


def test_the_cost_is_charged_for_each_patient_treated(trial, crossed):
    priced = cross_evaluate(learner(cost=0.3), **trial).table["estimate"]
    change = priced - crossed.table["estimate"]
    assert change[["treat_all", "treat_none"]].tolist() == pytest.approx([-0.3, 0])


def test_no_fold_sees_its_own_outcomes_and_edits_reach_every_fold(trial, crossed):
    held, X = crossed.held, trial["X"]
    rest = held.folds != 2
    rows = {"treatment": trial["treatment"][rest], "propensity": 0.5}
    by_hand = learner().fit(X[rest], trial["y"][rest], **rows).decision_function(X)
    assert held.rule_scores[2, :, 1] == pytest.approx(by_hand, abs=1e-6)
    edited = cross_evaluate(learner(edits=[Fix("a", 0.0)]), **trial).held.rule_scores
    slopes = np.linalg.lstsq(sm.add_constant(X.to_numpy()), edited[..., 1].T)[0]
    assert slopes[1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("effect", [0.0, 0.5])
def test_no_gain_is_claimed_without_one(effect):
    data = simulate(400, 5, lambda x: effect)
    verdict = cross_evaluate(learner(), **data).verdict
    assert not verdict.gain_shown
    assert "No gain from personalising" in str(verdict)


def test_an_unstable_rule_gets_wider_intervals_than_plain_k_fold(crossed):
    def widening(result):
        held = result.held
        plain = np.std(held.rule.value(held.scored) - held.scored[:, 0], ddof=1) / np.sqrt(
            len(held.trial)
        )
        return result.table.loc["gain_over_none", "se"] / plain

    noise = [cross_evaluate(learner(), **simulate(200, s, lambda x: 0)) for s in range(4)]
    assert 1 < widening(crossed) < 1.06 < np.mean([widening(one) for one in noise]) < 1.5


def test_a_budget_is_compared_with_random_allocation():
    result = cross_evaluate(learner(budget=0.3), **simulate(600, 6, lambda x: 3 + x["a"]))
    value = result.table["estimate"]
    assert value["random"] == pytest.approx(0.3 * value["treat_all"] + 0.7 * value["treat_none"])
    assert value["gain_over_all"] < 0
    assert result.verdict.gain_shown
    assert "30% at random" in str(result.verdict)


def test_overspending_a_budget_is_no_gain(trial):
    rule = learner(budget=0.3).fit(**trial).rule_
    fresh = simulate(1000, 7, lambda x: 2.0)
    fresh["X"]["a"] += 1
    with pytest.warns(DritrWarning, match="over its budget"):
        result = evaluate(rule, **fresh)
    assert result.random_share == pytest.approx(np.mean(rule.predict(fresh["X"])))
    assert not result.verdict.gain_shown


def test_the_fitting_rows_get_no_verdict(trial, fitted):
    for subject in (fitted, fitted.rule_):
        with pytest.warns(DritrWarning, match="fitted on these rows"):
            assert not evaluate(subject, **trial).verdict.gain_shown
        assert not evaluate(subject, **simulate(400, 8)).in_sample


def test_other_columns_are_not_adjusted_for(fitted):
    fresh = simulate(300, 9)
    leaky = fresh | {"X": fresh["X"].assign(later=fresh["y"]).iloc[:, ::-1]}
    pd.testing.assert_frame_equal(evaluate(fitted, **fresh).table, evaluate(fitted, **leaky).table)


def test_row_order_and_workers_change_nothing(trial, crossed):
    order = np.random.default_rng(0).permutation(400)
    rows = {"X": trial["X"].iloc[order], "y": trial["y"][order]}
    shuffled = trial | rows | {"treatment": trial["treatment"][order]}
    result = cross_evaluate(learner(), **shuffled, n_jobs=2)
    pd.testing.assert_frame_equal(result.table, crossed.table)
    agreement = result.stability(6, n_jobs=2).agreement.to_numpy()
    assert (agreement == crossed.stability(6).agreement.to_numpy()[order]).all()


def test_close_calls_are_the_unstable_ones(trial, fitted, crossed):
    agreement, margin = crossed.stability(20).agreement, abs(fitted.decision_function(trial["X"]))
    assert agreement[margin > 1].min() == 1
    assert agreement[margin < 0.1].mean() < 0.8


def test_an_evaluation_pickles_and_displays(crossed):
    copy = pickle.loads(pickle.dumps(crossed))
    assert repr(copy).startswith("Personalising improves")
    assert "gain_over_all" in copy._repr_html_()


def test_bad_requests_name_their_remedy(trial, fitted, crossed):
    with pytest.raises(InputError, match="external_effect"):
        cross_evaluate(DRITR(), **trial, effect=trial["y"])
    with pytest.raises(InputError, match="use evaluate"):
        cross_evaluate(fitted.rule_, **trial)
    with pytest.raises(InputError, match="Call fit"):
        evaluate(learner(), **trial)
    with pytest.raises(InputError, match="folds"):
        cross_evaluate(learner(), **trial, folds=1)
    with pytest.raises(InputError, match="c must be"):
        crossed.worst_case(0.5)
    with pytest.raises(InputError, match="pass treatment="):
        fitted.score(trial["X"], trial["y"])


def test_a_pipeline_is_judged_like_its_last_step(trial, fitted, crossed):
    pipeline = make_pipeline(StandardScaler(), learner())
    named = trial | {"X": trial["X"].assign(arm=trial["treatment"]), "treatment": "arm"}
    pd.testing.assert_frame_equal(cross_evaluate(pipeline, **named).table, crossed.table)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(**trial)
    fresh = simulate(300, 10)
    pd.testing.assert_frame_equal(
        evaluate(pipeline, **fresh).table, evaluate(fitted, **fresh).table
    )


GRID = {"contrast": [["c"], ["a"]]}


def test_a_search_is_rerun_in_each_fold_with_its_clusters(trial):
    search = GridSearchCV(learner(), GRID, cv=GroupKFold(2))
    result = cross_evaluate(search, **trial, clusters=np.arange(400) // 4, folds=3)
    for scores in result.held.rule_scores[..., 1]:
        assert np.corrcoef(scores, trial["X"]["a"])[0, 1] == pytest.approx(1)


def test_a_search_finds_the_better_rule_with_routing_or_a_named_column(trial):
    with sklearn.config_context(enable_metadata_routing=True):
        routed = GridSearchCV(learner(), GRID, cv=3).fit(**trial)
    X = trial["X"].assign(arm=trial["treatment"])
    named = GridSearchCV(learner(), GRID, cv=3).fit(X, trial["y"], treatment="arm", propensity=0.5)
    assert routed.best_params_ == named.best_params_ == {"contrast": ["a"]}
    assert routed.best_score_ == pytest.approx(named.best_score_)


def test_model_selection_stops_when_it_cannot_score(trial):
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        GridSearchCV(learner(), GRID, cv=2).fit(**trial)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(learner(), trial["X"], trial["y"], params={"treatment": trial["treatment"]})


def test_score_is_the_value_with_larger_always_better(trial, fitted):
    fresh = simulate(2000, 11)
    value = evaluate(fitted, **fresh).table.loc["rule"]
    assert fitted.score(**fresh) == pytest.approx(value["estimate"], abs=value["se"] / 2)
    lower = clone(fitted).set_params(higher_is_better=False).fit(**trial | {"y": -trial["y"]})
    assert lower.score(**fresh | {"y": -fresh["y"]}) == pytest.approx(fitted.score(**fresh))


@pytest.mark.parametrize("rows", [8, 30])
def test_tiny_trials_and_a_rare_category_give_finite_tables(rows):
    data = simulate(rows, 12) | {"treatment": np.arange(rows) % 2}
    data["X"] = data["X"][["a"]].assign(site=["rare"] * 2 + ["common"] * (rows - 2))
    result = cross_evaluate(learner(), **data, tau=0.5)
    for table in (result.table, result.worst_case()["estimate"], result.budget_curve()):
        assert np.isfinite(table.to_numpy()).all()
    assert len(result.stability(3).agreement) == rows


def test_stability_counts_the_resamples_that_fail(crossed, monkeypatch):
    refit, calls = Procedure.refit, iter(range(99))

    def fail_once(self, rows):
        if next(calls) == 1:
            raise InputError("no rule")
        return refit(self, rows)

    monkeypatch.setattr(Procedure, "refit", fail_once)
    assert "On 1 more" in repr(crossed.stability(4))


def test_a_tiny_worst_population_gets_no_interval(fitted):
    curve = evaluate(fitted, **simulate(300, 1)).worst_case([1.5, 10]).loc["rule"]
    assert curve["low"].isna().tolist() == [False, True]
    assert curve["estimate"].notna().all()


def test_a_tied_quantile_gets_no_verdict(fitted):
    fresh = simulate(300, 1)
    scale = fresh | {"y": np.random.default_rng(0).integers(1, 5, 300)}
    assert "tied" in evaluate(fitted, **scale, tau=0.5).quantile_verdict.headline
    rounded = fresh | {"y": fresh["y"].round(2)}
    assert "tied" not in evaluate(fitted, **rounded, tau=0.5).quantile_verdict.headline
