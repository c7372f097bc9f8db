"""CalibratedDRITR: what it chooses, how its path is reused, and what it refuses."""

import io
import math
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from small_trials import draw, make

import dritr_models as dm
from dritr_models import CalibratedDRITR, DritrWarning, InputError
from dritr_models.nuisance.correction import find_wild
from dritr_models.report.path_plot import plot_path, plot_path_value
from dritr_models.studies.designs import mean_shift, mixture

FAR = (1.958, 1.958)
SOURCE, TARGET = mean_shift(1000, seed=1), mean_shift(50, FAR, seed=2)
SMALL, NEAR = mean_shift(250, seed=3), mean_shift(50, (1.0, 0.5), seed=4)
COLUMNS = ["x1", "x2", "x3"]
SHORT = {"radii": [2], "alphas": [0.1]}


def arguments(trial):
    return {"y": trial.y, "treatment": trial.treatment, "propensity": 0.5}


def outcomes(trial):
    return {f"target_{name}": value for name, value in arguments(trial).items()}


def fit_small(more=None, **parameters):
    given = arguments(SMALL) | {"target": NEAR.X} | (more or {})
    return CalibratedDRITR(**SHORT | parameters).fit(SMALL.X[COLUMNS], **given)


@pytest.fixture(scope="module")
def path():
    return CalibratedDRITR().fit_path(SOURCE.X, **arguments(SOURCE))


@pytest.fixture(scope="module")
def far(path):
    with pytest.warns(DritrWarning, match="outside the trial.*effective sample size"):
        return CalibratedDRITR().calibrate(path, TARGET.X)


def test_the_default_nearly_reaches_the_best_linear_rule_at_the_far_corner(path, far):
    test = mean_shift(50_000, FAR, seed=9)
    paper = CalibratedDRITR("paper").calibrate(path, TARGET.X)
    standard = test.value(path.decision_function(test.X).iloc[:, path.standard])
    assert standard + 3 < test.value(paper.decision_function(test.X))
    assert test.value(far.decision_function(test.X)) > 9.351 - 0.2
    assert far.solution_.solver


def test_the_account_names_winner_radius_covariates_and_size(far):
    account = far.calibration_
    assert list(account.table.index) == ["standard", "robust", "reweighted", "smoothed"]
    assert account.table.loc[account.winner, "gain"] > 2
    assert account.table.loc[account.winner, "treated"] == pytest.approx(
        far.predict(TARGET.X).mean(), abs=0.05
    )
    assert set(account.shift.covariates.index[:2]) == {"x1", "x2"}
    for words in (account.winner, "have shifted", "radius of about", "effective sample size"):
        assert words in str(account)


def test_a_target_trial_corrects_an_effect_that_covariates_cannot_reveal():
    source, target, test = mixture(1000, seed=1), mixture(50, 0.1, 2), mixture(50_000, 0.1, 3)
    blind = CalibratedDRITR().fit(source.X, **arguments(source), target=target.X)
    told = CalibratedDRITR().calibrate(blind.path_, target.X, **outcomes(target))
    assert told.calibration_.winner.endswith("corrected")
    assert told.calibration_.effect_change > 0.5
    assert test.value(told.decision_function(test.X)) > 1.55
    assert test.value(blind.decision_function(test.X)) < 1.3


def test_without_a_shift_the_source_rule_stays(path):
    targets = [mean_shift(50, seed=seed) for seed in range(20, 25)]
    fits = [CalibratedDRITR().calibrate(path, t.X, **outcomes(t)) for t in targets]
    standard = path.decision_function(SOURCE.X).iloc[:, path.standard] > 0
    assert sum(fit.calibration_.winner == "standard" for fit in fits) >= 3
    assert np.mean([fit.predict(SOURCE.X) == standard for fit in fits]) > 0.95


def test_paper_candidates_maximise_the_papers_criteria(path):
    treats = (path.decision_function(NEAR.X) > 0).to_numpy()
    followed = treats == NEAR.treatment[:, None]
    observed = np.array([NEAR.y[rows].mean() for rows in followed.T])
    fit = CalibratedDRITR("paper").calibrate(path, NEAR.X, **outcomes(NEAR))
    chosen = path.index.get_loc((fit.alpha_, fit.c_))
    assert observed[chosen] == pytest.approx(observed.max())
    assert fit.calibration_.table["gain"].to_numpy() == pytest.approx(
        observed - observed[path.standard]
    )
    # A given effect that is linear is known exactly at the target's rows.
    fit = CalibratedDRITR("paper", edits=[dm.Fix("x2", 0)], **SHORT)
    fit.fit(SMALL.X[COLUMNS], effect=SMALL.X["x1"] - 2 * SMALL.X["x2"], target=NEAR.X)
    effect = (NEAR.X["x1"] - 2 * NEAR.X["x2"]).to_numpy()
    predicted = effect @ (fit.path_.decision_function(NEAR.X) > 0).to_numpy() / 50
    assert fit.calibration_.table["gain"].to_numpy() == pytest.approx(
        predicted - predicted[fit.path_.standard], abs=1e-4
    )


def test_path_table_agrees_with_its_coefficients(path):
    rule, effect = path.coefficients.loc[(0.3, 2.14)], path.effects.held_out
    treats = rule["intercept"] + SOURCE.X @ rule.iloc[1:] > 0
    gains = np.where(treats, effect, -effect)
    expected = [treats.mean(), gains.mean(), dm.worst_case(gains, 2.14).value]
    assert path.table.loc[(0.3, 2.14)].tolist() == pytest.approx(expected)


def test_a_reused_or_pickled_path_gives_the_rule_of_a_whole_fit():
    fit = fit_small(outcomes(NEAR))
    again = clone(fit).calibrate(pickle.loads(pickle.dumps(fit)).path_, NEAR.X, **outcomes(NEAR))
    assert again.coef_.to_numpy() == pytest.approx(fit.coef_.to_numpy())
    with pytest.raises(InputError, match="other values of 'cost'"):
        clone(fit).set_params(cost=1.0).calibrate(fit.path_, NEAR.X)


def test_direction_units_and_column_names_change_no_decision():
    expected = fit_small(outcomes(NEAR)).predict(SOURCE.X)
    labels = np.array(["placebo", "drug"])
    source, target = (
        t.X[COLUMNS].assign(y=100 - 7 * t.y, arm=labels[t.treatment]).iloc[::-1]
        for t in (SMALL, NEAR)
    )
    fit = CalibratedDRITR(arms=("placebo", "drug"), higher_is_better=False, **SHORT)
    named = {"target_y": "y", "target_treatment": "arm", "target_propensity": 0.5}
    fit.fit(source, "y", treatment="arm", propensity=0.5, target=target, **named)
    assert (fit.predict(SOURCE.X) == labels[expected]).all()


def test_edits_hold_for_every_candidate():
    fit = fit_small(edits=[dm.Fix(name, 0) for name in COLUMNS], radii=[1])
    assert (fit.coef_ == 0).all()
    assert fit.path_.coefficients[COLUMNS].abs().max().max() < 1e-7
    assert set(fit.calibration_.table["treated"]) <= {0, 1}


def test_the_model_of_the_winner_gives_its_rule():
    fit = fit_small()
    model = fit.build_model(SMALL.X[COLUMNS], **arguments(SMALL), target=NEAR.X)
    assert fit.candidate_ == "smoothed"
    assert dm.solve(model).coef.to_numpy() == pytest.approx(fit.coef_.to_numpy(), abs=1e-3)


def test_an_edit_that_names_patients_meets_only_the_source_rows():
    source = SMALL.X[["x1"]].head(40)
    frail = (source["x1"] > 1).to_numpy()

    def spare(model):
        for i in model.rows:
            if frail[i]:
                model.side_constraints.add(model.score[i] <= -0.1)

    fit = CalibratedDRITR(edits=[spare], radii=[1], alphas=[0.1])
    fit.fit(source, effect=source["x1"] + 0.1, target=NEAR.X)
    assert "smoothed" not in fit.calibration_.table.index
    assert fit.decision_function(source[frail]).max() <= -0.1 + 1e-6


@pytest.mark.parametrize("candidates", ["adapted", "paper"])
def test_a_budget_holds_on_the_target(candidates):
    fit = fit_small(candidates=candidates, budget=0.2)
    assert 0.1 <= fit.predict(NEAR.X).mean() <= 0.2
    assert fit.path_.grid.cost == 0


def test_a_cost_is_charged_in_the_target():
    assert fit_small(cost=2.0).predict(NEAR.X).mean() < fit_small().predict(NEAR.X).mean() - 0.2


@pytest.mark.parametrize(
    "parameters",
    [
        {"k": math.inf, "radii": None},
        {"terms": ["spline(x1)", "x1*x2"]},
        {"effect_model": DecisionTreeRegressor(min_samples_leaf=10)},
    ],
)
def test_other_settings_still_beat_treating_everyone_alike(parameters):
    test = mean_shift(5000, (1.0, 0.5), seed=5)
    fit = fit_small(outcomes(NEAR) | {"target_propensity": None}, **parameters)
    assert test.value(fit.decision_function(test.X)) > abs(test.effect.mean()) + 0.5


def test_one_wild_value_in_the_target_is_named_and_does_not_set_the_rule():
    typo = NEAR.X.copy()
    typo.loc[0, "x2"] = 1e7
    with pytest.warns(DritrWarning, match="1 of the target's rows lie over 10 SDs outside.*'x2'"):
        fit = fit_small({"target": typo})
    assert np.mean(fit.predict(NEAR.X) == fit_small().predict(NEAR.X)) >= 0.9


def test_a_target_in_other_units_gets_a_warning():
    with pytest.warns(DritrWarning, match="100% of its rows are beyond"):
        fit_small({"target": 1e6 * NEAR.X} | outcomes(NEAR))


def test_a_time_limit_still_gives_a_rule():
    with pytest.warns(DritrWarning, match="cut the calibration short"):
        assert np.isfinite(fit_small(time_limit=1e-3).coef_).all()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"target": None}, "Give a sample"),
        ({"target": NEAR.X.drop(columns="x2")}, "In the target: Covariate 'x2' was not found"),
        ({"target": NEAR.X.head(4)}, "at least 10"),
        ({"target_y": NEAR.y}, "both target_y and target_treatment"),
        (outcomes(NEAR) | {"target_treatment": np.ones(50)}, "In the target: .*Every arm needs"),
        (outcomes(NEAR) | {"target_propensity": 0.99}, "In the target: The given propensity"),
        (
            outcomes(NEAR)
            | {"treatment": np.array(["a", "b"])[SMALL.treatment], "target_propensity": 0.6},
            "It matters for the target's propensity",
        ),
    ],
)
def test_a_bad_target_gets_a_clear_error(more, message):
    with pytest.raises(InputError, match=message):
        fit_small(more)


def test_an_unseen_category_is_refused():
    source, target = SMALL.X.assign(site=["a", "b"] * 125), NEAR.X.assign(site="c")
    with pytest.raises(InputError, match="In the target: Column 'site' has 'c'"):
        CalibratedDRITR().fit(source, **arguments(SMALL), target=target)


@pytest.mark.parametrize("bad", [{"candidates": "all"}, {"radii": [0.5]}, {"alphas": []}, {"k": 1}])
def test_bad_parameters_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        fit_small(**bad)


def test_plots_draw_the_path(path, far):
    ax = plot_path(path, far.calibration_)
    assert {"x1", "x2"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    ax = plot_path_value(path, TARGET.X)
    gains = CalibratedDRITR("paper").calibrate(path, TARGET.X).calibration_.table["gain"]
    assert np.concatenate([line.get_ydata() for line in ax.lines]) == pytest.approx(
        gains.to_numpy()
    )
    ax.figure.savefig(io.BytesIO(), format="svg")


def test_a_mistyped_target_outcome_is_named_and_leaves_the_correction():
    X, y, arm = draw(100, 4)
    y, target = y - 2 * arm, {"target": X, "target_treatment": arm, "target_propensity": 0.5}
    source = dict(zip(("X", "y", "treatment"), draw(400), strict=True), propensity=0.5)
    clean, wild = (
        make("calibrated", **SHORT).fit(**source, **target, target_y=outcome)
        for outcome in (y, y + 99 * (np.arange(100) == 7))
    )
    assert wild.predict(X).mean() == pytest.approx(clean.predict(X).mean(), abs=0.06)
    assert wild.calibration_.change_chance > 0.9
    assert "position 7" in " ".join(wild.notes_)
    assert not clean.notes_


def test_rare_events_and_large_effects_are_not_wild():
    events = 1.0 * (np.arange(500) == 0)
    assert not find_wild(events, np.zeros(500), events - events.mean()).any()
    noise = np.random.default_rng(0).normal(size=500)
    assert not find_wild(noise + 30 * events, 20 * events, noise).any()


def test_a_path_takes_no_target():
    with pytest.raises(InputError, match=r"calibrate\(path, target\)"):
        CalibratedDRITR().fit_path(SMALL.X, **arguments(SMALL), target=NEAR.X)
