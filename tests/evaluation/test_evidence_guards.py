"""Evidence that would mislead is corrected, withheld or refused."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from test_evaluation import learner, simulate

from dritr_models import (
    CalibratedDRITR,
    InputError,
    cross_evaluate,
    evaluate,
    load_rule,
    write_report,
)
from dritr_models.nuisance.correction import find_wild
from dritr_models.report.findings import Findings
from dritr_models.report.text import render_text

TRIAL, FRESH = simulate(400, 0), simulate(300, 1)
SHORT = {"radii": [2], "alphas": [0.1]}


@pytest.fixture(scope="module")
def fitted():
    return learner().fit(**TRIAL)


def confounded(seed):
    rng, X = np.random.default_rng(seed + 100), simulate(2000, seed)["X"]
    arm = 1 * (rng.random(2000) < 1 / (1 + np.exp(-1.2 * X["b"].to_numpy())))
    return {"X": X, "y": 2 * X["b"] - 0.5 * arm + rng.normal(size=2000), "treatment": arm}


def as_target(trial):
    return {"target" if name == "X" else f"target_{name}": x for name, x in trial.items()}


def pooled(*trials):
    rows = {name: np.concatenate([one[name] for one in trials]) for name in ("y", "treatment")}
    return rows | {"X": pd.concat([one["X"] for one in trials], ignore_index=True)}


def test_a_pipeline_is_adjusted_for_the_confounder_that_it_drops():
    keep = make_column_transformer(("passthrough", ["a"]))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(keep, learner()).fit(**confounded(0))
    fresh = confounded(1)
    fresh["X"] = fresh["X"].assign(later=fresh["y"], arm=fresh["treatment"])
    value = evaluate(pipeline, **fresh | {"treatment": "arm"}).table["estimate"]
    assert value["treat_all"] - value["treat_none"] == pytest.approx(-0.5, abs=0.2)
    assert evaluate(pipeline, **confounded(0)).in_sample


def test_a_pipeline_must_transform_its_target():
    steps = [("scale", StandardScaler()), ("rule", CalibratedDRITR("paper", **SHORT))]
    data = TRIAL | {"X": TRIAL["X"] + 5, "target": FRESH["X"] + 5, "folds": 2}
    with pytest.raises(InputError, match="transform_input"):
        cross_evaluate(Pipeline(steps), **data)
    if "transform_input" in Pipeline(steps).get_params():
        piped = cross_evaluate(Pipeline(steps, transform_input=["target"]), **data)
        plain = cross_evaluate(steps[1][1], **data)
        assert np.mean(piped.held.rule.chance == plain.held.rule.chance) > 0.9


def test_a_mistyped_target_outcome_is_named_and_leaves_the_correction():
    target = simulate(100, 4, lambda x: x["a"] - 1.8)
    typed = target | {"y": target["y"] + 99 * (np.arange(100) == 7)}
    clean, wild = (CalibratedDRITR(**SHORT).fit(**TRIAL, **as_target(x)) for x in (target, typed))
    assert wild.predict(target["X"]).mean() == pytest.approx(
        clean.predict(target["X"]).mean(), abs=0.06
    )
    assert wild.calibration_.change_chance > 0.9
    assert "position 7" in " ".join(wild.notes_)
    assert not clean.notes_


def test_rare_events_and_large_effects_are_not_wild():
    events = 1.0 * (np.arange(500) == 0)
    assert not find_wild(events, np.zeros(500), events - events.mean()).any()
    noise = np.random.default_rng(0).normal(size=500)
    assert not find_wild(noise + 30 * events, 20 * events, noise).any()


@pytest.mark.parametrize(
    "grid",
    [
        {"rule__cost": [1.0]},
        [{"rule__budget": [0.1]}],
        {"rule__tau": [0.2]},
        {"rule__higher_is_better": [False]},
        {"rule": [learner(cost=1.0)]},
    ],
)
def test_a_search_may_not_vary_what_is_measured(grid):
    with pytest.raises(InputError, match="no common measure"):
        cross_evaluate(GridSearchCV(Pipeline([("rule", learner())]), grid), **TRIAL)


@pytest.mark.parametrize("binary", [False, True])
def test_a_saved_rule_knows_its_discrete_rows(binary, tmp_path):
    def draw(seed):
        rng = np.random.default_rng(seed)
        X, y = pd.DataFrame(rng.integers(5, size=(200, 25))).add_prefix("q"), rng.normal(size=200)
        return {"X": X, "y": 1.0 * (y > 0) if binary else y, "treatment": rng.integers(2, size=200)}

    own = draw(0)
    learner().fit(**own).rule_.save(tmp_path / "rule.json")
    rule = load_rule(tmp_path / "rule.json")
    assert evaluate(rule, **{name: x[::-1] for name, x in own.items()}).in_sample
    assert evaluate(rule, **pooled(draw(1), own, draw(2))).in_sample
    assert not evaluate(rule, **pooled(draw(1), draw(2))).in_sample


def test_a_minority_of_fitting_rows_is_noticed(fitted):
    part = {name: TRIAL[name][:80] for name in ("X", "y", "treatment")}
    assert evaluate(fitted, **pooled(FRESH, part)).in_sample


def test_target_outcomes_that_calibration_used_are_not_fresh():
    used = CalibratedDRITR("paper", **SHORT).fit(**TRIAL, **as_target(FRESH))
    assert evaluate(used, **FRESH).in_sample
    assert evaluate(used.rule_, **FRESH).in_sample
    unused = CalibratedDRITR("paper", **SHORT).fit(**TRIAL, target=FRESH["X"])
    assert not evaluate(unused, **FRESH).in_sample
    assert not evaluate(unused.rule_, **FRESH).in_sample


def test_a_report_refuses_the_evaluation_of_something_else(fitted, tmp_path):
    others = {
        "rows": cross_evaluate(learner(), **FRESH),
        "cost": cross_evaluate(learner(cost=0.3), **TRIAL),
        "direction": cross_evaluate(learner(higher_is_better=False), **TRIAL),
        "arms": cross_evaluate(learner(arms=(1, 0)), **TRIAL),
        "coefficients": evaluate(learner().fit(**simulate(200, 2)), **FRESH),
        "whole result": evaluate(fitted, **FRESH).table,
    }
    for cause, other in others.items():
        with pytest.raises(InputError, match=cause):
            write_report(tmp_path / "report.html", fitted, other)
    assert not list(tmp_path.iterdir())


def test_a_report_takes_a_search_over_a_pipeline(tmp_path):
    pipeline = Pipeline([("scale", StandardScaler()), ("rule", learner())])
    search = GridSearchCV(pipeline, {"rule__loss": ["squared"]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(**TRIAL)
    write_report(tmp_path / "report.html", search, cross_evaluate(search, **TRIAL, folds=2))
    assert "as its pipeline transforms" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_tiny_worst_population_gets_no_interval(fitted):
    curve = evaluate(fitted, **FRESH).worst_case([1.5, 10]).loc["rule"]
    assert curve["low"].isna().tolist() == [False, True]
    assert curve["estimate"].notna().all()


def test_a_tied_quantile_gets_no_verdict(fitted):
    scale = FRESH | {"y": np.random.default_rng(0).integers(1, 5, 300)}
    assert "tied" in evaluate(fitted, **scale, tau=0.5).quantile_verdict.headline
    rounded = FRESH | {"y": FRESH["y"].round(2)}
    assert "tied" not in evaluate(fitted, **rounded, tau=0.5).quantile_verdict.headline


def test_a_known_propensity_is_taken_over_only_if_the_arms_bear_it_out(fitted):
    unsaid = FRESH | {"propensity": None}
    result = evaluate(fitted, **unsaid)
    pd.testing.assert_frame_equal(result.table, evaluate(fitted, **FRESH).table)
    assert "as at the fit" in result.notes[0]
    assert evaluate(fitted, **FRESH | {"propensity": ""}).held.trial.propensity is None
    for other in (unsaid | {"treatment": 1 * (np.arange(300) % 4 > 0)}, confounded(2)):
        result = evaluate(fitted, **other)
        assert result.held.trial.propensity is None
        assert "do not match" in result.notes[0]


def test_the_command_line_shares_that_default(dritr):
    for name, data in (("fit", TRIAL), ("new", FRESH), ("other", confounded(2))):
        data["X"].assign(y=data["y"], arm=data["treatment"]).to_csv(f"{name}.csv", index=False)
    options = ["--outcome", "y", "--treatment", "arm", "--covariates", "a,b,c", "--no-verdict"]
    dritr("fit", "fit.csv", *options, "--propensity", 0.5, "--method", "squared", "--out", "r.json")

    def notes(*arguments):
        return " ".join(
            json.loads(dritr("evaluate", "r.json", *arguments, "--json").stdout)["notes"]
        )

    assert "as at the fit" in notes("new.csv")
    assert "propensity" not in notes("new.csv", "--propensity", "")
    assert "do not match" in notes("other.csv")


def test_forgotten_clusters_and_weights_are_noted():
    rows = {"clusters": np.arange(400) // 4, "sample_weight": 1.0 + np.arange(400) % 2}
    rule = learner().fit(**TRIAL, **rows)
    assert "'sample_weight', 'clusters'" in evaluate(rule, **FRESH).notes[0]
    assert not evaluate(rule, **FRESH, clusters="", sample_weight="").notes


@pytest.mark.parametrize("argument", [{"cv": 3}, {"weights": np.ones(400)}, {"n_jobs": 0}])
def test_a_wrong_argument_is_named(argument):
    with pytest.raises(InputError, match=next(iter(argument))):
        cross_evaluate(learner(), **TRIAL, **argument)


def test_a_path_takes_no_target():
    with pytest.raises(InputError, match=r"calibrate\(path, target\)"):
        CalibratedDRITR().fit_path(**TRIAL, target=FRESH["X"])


def test_the_choice_of_loss_is_a_sentence():
    tied = learner(loss="auto").fit(**TRIAL | {"y": TRIAL["y"].clip(1.5) - 1.5})
    assert tied.loss_reason_.startswith("Squared loss was chosen because 8")


@pytest.mark.parametrize("slope", [0.0, 1e-9])
def test_a_constant_rule_is_put_in_words(fitted, slope):
    rule = fitted.rule_.with_coefficients(np.outer([0, 1], [2776.0, slope, 0.0, 0.0]), None)
    text = render_text(Findings.of(rule, evaluate(rule, **FRESH)))
    assert "The rule gives everyone arm 1." in text
    assert "score =" not in text
