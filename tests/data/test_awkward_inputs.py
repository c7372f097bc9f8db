"""Inputs that have broken comparable tools, each with its right result, for every estimator."""

import json
import pickle
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from small_trials import METHODS, draw, every_method, fit, make, reference, true_effect

from dritr_models import (
    DRITR,
    DritrWarning,
    InputError,
    OverlapError,
    RobustALearner,
    Status,
    load_rule,
)

X, Y, ARM = draw()
FOR_THE_MEAN = ["dr", "auto", "qlearn", "rwl", "calibrated"]


def assert_same_decisions(method, estimator, table=X):
    np.testing.assert_array_equal(
        estimator.decision_function(table) > 0, reference(method).decision_function(X) > 0
    )


def has_note(estimator, *words):
    return any(all(word in note for word in words) for note in estimator.notes_)


@every_method
def test_new_patients_are_matched_by_column_name(method):
    estimator = reference(method)
    shuffled = X[["site", "dose", "age"]].assign(id=np.arange(len(X)))
    assert_same_decisions(method, estimator, shuffled)
    assert np.mean(estimator.predict(X) == (true_effect(X) > 0)) > 0.75
    with pytest.raises(InputError, match="'age' was not found"):
        estimator.predict(X.drop(columns="age"))


@pytest.mark.parametrize(
    ("method", "labels"),
    [("huber", labels) for labels in [(1, 3), (-1, 1), (False, True), ("a", "b")]]
    + [(method, ("control", "drug")) for method in METHODS if method != "huber"],
)
def test_the_users_labels_come_back(method, labels):
    recommended = fit(method, X, Y, ARM.map(dict(enumerate(labels)))).predict(X).tolist()
    assert recommended == [labels[j] for j in reference(method).predict(X)]
    assert type(recommended[0]) is type(labels[0])
    with pytest.raises(InputError, match=r"7 has 2\. Correct the label"):
        fit(method, X, Y, ARM.mask(ARM.index < 2, 7))


@every_method
def test_series_are_aligned_by_index(method):
    table, y, arm = (x.set_axis(X.index + 1000) for x in (X, Y, ARM))
    assert_same_decisions(method, fit(method, table, y.sample(frac=1, random_state=0), arm[::-1]))
    with pytest.raises(InputError, match="index of y"):
        fit(method, X, Y.set_axis(Y.index + 1), ARM)


@every_method
def test_huge_and_tiny_covariates(method):
    table = X.assign(age=1e12 + 1e6 * X.age, dose=1e-6 * X.dose)
    assert_same_decisions(method, fit(method, table, Y, ARM), table)


@every_method
@pytest.mark.parametrize(("times", "plus"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_the_outcomes_units(method, times, plus):
    assert_same_decisions(method, fit(method, X, times * Y + plus, ARM))


@pytest.mark.parametrize("method", ["huber", "pinball"])
def test_one_wild_outcome(method):
    moved = fit(method, X, Y.mask(Y.index == 3, 1e4 * Y.std()), ARM)
    assert np.mean(moved.predict(X) == reference(method).predict(X)) > 0.97


@every_method
def test_an_exact_fit(method):
    tuning = {"alpha": 0} if method == "qlearn" else {}
    estimator = fit(method, X, X.dose + (ARM - 0.5) * true_effect(X), ARM, **tuning)
    assert np.isfinite(estimator.coef_).all()
    assert np.mean(estimator.predict(X) == (true_effect(X) > 0)) > 0.75
    if method in ("huber", "pinball", "qlearn"):
        np.testing.assert_allclose(estimator.decision_function(X), true_effect(X), atol=1e-5)


@pytest.mark.parametrize("method", FOR_THE_MEAN)
def test_outcomes_that_are_mostly_one_value(method):
    table, y, arm = draw(600, seed=1)
    effect = true_effect(table)
    chance = 0.8 + 0.38 * (arm - 0.5) * np.sign(effect)
    success = 1.0 * (np.random.default_rng(0).random(600) < chance)
    for outcome in (y.clip(lower=0), success):
        assert np.mean(fit(method, table, outcome, arm).predict(table) == (effect > 0)) > 0.75


@pytest.mark.parametrize("method", ["pinball", "marginal"])
def test_a_flat_quantile_is_named(method):
    with pytest.raises(InputError, match="flat"):
        fit(method, X, 1.0 * (X.index % 10 > 0), ARM)


@pytest.mark.parametrize("method", [*FOR_THE_MEAN, "huber", "pinball", "marginal"])
def test_a_treatment_that_helps_most_and_harms_a_few_badly(method):
    table, _, arm = draw(1000, seed=2)
    rng = np.random.default_rng(3)
    y = arm * np.where(rng.random(1000) < 0.05, -40.0, 0.5) + rng.normal(0, 0.2, 1000)
    estimator = fit(method, table, y, arm)
    if method in FOR_THE_MEAN:
        assert estimator.predict(table).mean() < 0.2
    else:
        assert "not its mean" in estimator.rule_.aim or "rare large harm" in estimator.rule_.aim


@every_method
@pytest.mark.parametrize(
    "given", [{"cost": 0.1}, {"budget": 0.3}, {"rows": {"propensity": np.full(len(X), 0.5)}}]
)
def test_text_arms_need_an_order_when_it_matters(method, given):
    with pytest.raises(InputError, match="Which of 'drug', 'placebo'"):
        fit(method, X, Y, ARM.map({0: "placebo", 1: "drug"}), **given)


@every_method
def test_a_contradicted_propensity(method):
    with pytest.raises(InputError, match=r"90% of patients .* but 50% did"):
        fit(method, X, Y, ARM, rows={"propensity": 0.9})


def test_dropout_in_one_arm_does_not_contradict_the_propensity():
    table, y, arm = draw(2000)
    estimator = fit("huber", table, y.mask((arm == 1) & (y.index % 3 > 0)), arm)
    assert has_note(estimator, "0 of 1,000 in arm 0")


@pytest.mark.parametrize("method", ["pinball", "marginal"])
def test_tau_refers_to_the_recorded_outcome(method):
    """The second arm widens the outcome: a higher 0.9-quantile, and a lower 0.1-quantile."""
    table, _, arm = draw(600)
    y = np.random.default_rng(1).normal(size=600) * (1 + 3 * arm)
    for tau, share in [(0.9, 0), (0.1, 1)]:
        estimator = fit(method, table, y, arm, tau=tau, higher_is_better=False)
        assert estimator.predict(table).mean() == pytest.approx(share, abs=0.35)


@every_method
def test_a_category_with_two_rows(method):
    table = X.assign(site=X.site.mask(X.index < 2, "west"))
    estimator = fit(method, table, Y, ARM)
    assert np.isfinite(estimator.coef_["site[west]"])
    without = make(method).fit_trial(estimator.trial_.take(np.arange(2, len(X))))
    assert without.coef_.index.equals(estimator.coef_.index)
    assert np.isfinite(without.coef_).all()


@every_method
def test_columns_that_add_nothing(method):
    table = X.assign(same=1.0, copy=2 * X.age)
    estimator = fit(method, table, Y, ARM)
    assert has_note(estimator, "constant", "'same'") and has_note(estimator, "copy", "'copy'")
    assert_same_decisions(method, estimator, table)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(len(X), 200)))
    with pytest.raises(InputError, match="200 columns, but there are only 160"):
        fit(method, wide, Y, ARM)


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [(m, {"tau": tau}, "tau") for m in ("pinball", "marginal") for tau in (0, 1)]
    + [("dr", {"c": 0.5}, "c must"), ("dr", {"k": 1}, "k must"), ("calibrated", {"k": 1}, "k must")]
    + [(m, {"rows": {"sample_weight": X.dose}}, "cannot be negative") for m in METHODS]
    + [("huber", {"budget": 30}, "budget"), ("huber", {"missing_outcome": "fill"}, "'weight'")],
)
def test_impossible_parameters_stop_before_any_solve(method, given, message, monkeypatch):
    monkeypatch.delattr(type(make(method)), "_prepare")
    with pytest.raises(InputError, match=message):
        fit(method, X, Y, ARM, **given)


@every_method
def test_a_known_propensity_is_used_exactly(method, monkeypatch):
    monkeypatch.delattr("dritr_models.nuisance.propensity.fit_logistic")
    chance = np.where(X.site == "north", 0.45, 0.55)
    trial = fit(method, X.assign(p=chance), Y, ARM, rows={"propensity": "p"}).trial_
    assert "p" not in trial.encoding.names
    np.testing.assert_array_equal(trial.take(np.arange(40, 99)).propensity[:, 1], chance[40:99])


@every_method
def test_no_overlap(method):
    for arm in (1 * (X.site == "north"), 1 * (X.age > X.age.median())):
        for propensity in (None, 0.5):
            with pytest.raises(OverlapError):
                fit(method, X, Y, arm, rows={"propensity": propensity})
    with pytest.raises(OverlapError, match="0 or 1"):
        fit(method, X, Y, ARM, rows={"propensity": np.where(X.index < 5, ARM, 0.5)})


def test_a_target_far_outside_the_trial():
    with pytest.warns(DritrWarning, match="outside the trial"):
        estimator = fit("calibrated", X, Y, ARM, rows={"target": X.assign(age=X.age + 45)})
    assert estimator.calibration_.shift.effective_size < len(X) / 4


@every_method
def test_missing_covariates(method):
    holes = X.assign(age=X.age.mask(X.index < 7), site=X.site.mask(X.index > 156))
    estimator = fit(method, holes, Y, ARM)
    assert has_note(estimator, "7 in 'age'", "3 in 'site'")
    filled = holes.fillna({"age": holes.age.mean(), "site": holes.site.mode()[0]})
    with pytest.warns(DritrWarning, match="5 in 'age'"):
        score = estimator.decision_function(holes[2:])
    np.testing.assert_allclose(score, estimator.decision_function(filled[2:]))


@every_method
def test_missing_outcomes_and_arms_are_counted(method):
    y = Y.mask(Y.index.isin([*ARM.index[ARM == 0][:3], *ARM.index[ARM == 1][:5]]))
    with pytest.warns(DritrWarning, match="3 of .* in arm 0.*5 of .* in arm 1"):
        estimator = fit(method, X, y, ARM.mask(ARM.index > 157))
    assert has_note(estimator, "2 rows with no arm")
    assert len(estimator.trial_) == 150


def test_weighting_undoes_dropout_that_depends_on_the_covariates():
    """The effect is dose + 1, and its mean is 1. Those with a high dose often drop out."""
    table, _, arm = draw(6000)
    rng = np.random.default_rng(1)
    y = (arm - 0.5) * (table.dose + 1) + rng.normal(0, 0.1, 6000)
    y = y.mask(rng.random(6000) < 1 / (1 + np.exp(1 - table.dose - 0.5 * arm)))
    mean_effect = {
        policy: fit("huber", table, y, arm, loss="squared", contrast=[], missing_outcome=policy)
        for policy in ("drop", "weight")
    }
    assert mean_effect["drop"].intercept_ < 0.8
    assert mean_effect["weight"].intercept_ == pytest.approx(1, abs=0.06)
    assert mean_effect["weight"].rule_.settings["missing_outcome"] == "weight"


@every_method
def test_untidy_cells_are_read_as_meant(method):
    clean = X.assign(age=X.age.mask(X.index < 2))
    untidy = X.assign(
        age=["n/a", "  ", *map(repr, X.age.tolist()[2:])],
        site=X.site.mask(X.index % 3 == 1, X.site.str.upper() + " "),
    )
    expected, found = (
        make(method).read(t, Y, treatment=ARM, **aim(method)) for t in (clean, untidy)
    )
    np.testing.assert_array_equal(found.features, expected.features)
    with pytest.raises(InputError, match="'age' must hold numbers, but has 'old' in row 5"):
        fit(method, untidy.assign(age=untidy.age.mask(X.index == 5, "old")), Y, ARM)


def aim(method, target=X):
    return {"target": target} if method == "calibrated" else {}


def test_measurements_with_units_do_not_become_categories():
    with pytest.raises(InputError, match="must hold numbers"):
        fit("huber", X.assign(age=X.age.round().astype(str) + " y"), Y, ARM)


def test_genotypes_keep_their_letter_case():
    estimator = fit("huber", X.assign(site=np.resize(["AA", "Aa", "aa"], len(X))), Y, ARM)
    assert list(estimator.coef_.index[2:]) == ["site[Aa]", "site[aa]"]


@every_method
def test_an_unseen_category(method):
    rule = reference(method).rule_.with_coefficients(np.outer([0, 1], np.ones(4)), None)
    with pytest.raises(InputError, match="'site' has 'east'"):
        rule.predict(X.assign(site="east"))


@every_method
def test_an_id_column_is_named(method):
    with pytest.raises(InputError, match=r"'patient' has 160 different values .* an ID"):
        fit(method, X.assign(patient=[f"P-{j}" for j in X.index]), Y, ARM)
    table = X.assign(id=X.index)
    trial = make(method).read(table, Y, treatment=ARM, **aim(method, table))
    assert any("'id' looks like an ID" in note for note in trial.notes)


FIXED_TUNING = {"huber": {"delta": 0.5}, "qlearn": {"alpha": 0.02}, "pinball": {"tau": 0.43}}
COUNTS = np.random.default_rng(5).integers(0, 4, len(X))


@pytest.mark.parametrize("method", [*FIXED_TUNING, "dr"])
def test_whole_weights_are_repeated_rows(method):
    def solve(rows, weights):
        table = X.iloc[rows].reset_index(drop=True)
        if method == "dr":
            return DRITR(alpha=0.1).fit(table, effect=true_effect(table), sample_weight=weights)
        data = table, Y.to_numpy()[rows], ARM.to_numpy()[rows]
        return fit(method, *data, rows={"sample_weight": weights}, **FIXED_TUNING[method])

    weighted, repeated = solve(X.index, COUNTS), solve(X.index.repeat(COUNTS), None)
    assert weighted.solution_.objective == pytest.approx(repeated.solution_.objective, rel=1e-6)
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


@every_method
def test_weights_have_no_scale_and_zero_drops_a_row(method):
    kept = COUNTS > 0
    whole = fit(method, X, Y, ARM, rows={"sample_weight": 100 * COUNTS, **aim(method)})
    part = fit(
        method, X[kept], Y[kept], ARM[kept], rows={"sample_weight": COUNTS[kept], **aim(method)}
    )
    np.testing.assert_array_equal(whole.predict(X), part.predict(X))


@pytest.mark.parametrize("method", ["huber", "qlearn", "dr"])
def test_memory_is_linear_in_the_rows(method):
    reference(method)  # so that imports do not count
    table, y, arm = draw(60_000)
    tracemalloc.start()
    fit(method, table, y, arm, **{"alpha": 0.03} if method == "dr" else {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * len(table)  # bytes; any matrix of rows by rows would need 300 times that


@pytest.mark.parametrize("method", ["rwl", "marginal"])
def test_a_search_that_cannot_finish(method):
    rng = np.random.default_rng(0)
    table, began = rng.normal(size=(400, 8)), time.process_time()
    data = table, rng.normal(size=400), np.arange(400) % 2
    estimator = fit(method, *data, algorithm="exact", time_limit=0.5)
    assert time.process_time() - began < 5
    assert estimator.solution_.status is Status.TIME_LIMIT
    assert estimator.solution_.gap is None or estimator.solution_.gap > 0
    assert set(estimator.predict(table)) <= {0, 1}


def test_saved_rules_score_alike_in_a_new_process(tmp_path):
    for method in METHODS:
        reference(method).rule_.save(tmp_path / f"{method}.json")
        text = (tmp_path / f"{method}.json").read_text()
        assert not any(f"{value:.9f}"[:-1] in text for value in [*X.age, *X.dose, *Y])
    (tmp_path / "X").write_bytes(pickle.dumps(X))
    script = (
        "import json, pickle, sys, dritr_models; X = pickle.load(open('X', 'rb'));"
        "rules = {name: dritr_models.load_rule(name + '.json') for name in sys.argv[1:]};"
        "print(json.dumps({name: r.decision_function(X).tolist() for name, r in rules.items()}))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *METHODS], cwd=tmp_path)
    assert json.loads(output) == {m: reference(m).decision_function(X).tolist() for m in METHODS}


@every_method
def test_odd_column_names(method, tmp_path):
    table = X.set_axis(["âge [years]", "<script>alert(1)</script>", "=1+1"], axis=1)
    rule = fit(method, table, Y, ARM).rule_
    rule.save(tmp_path / "rule.json")
    assert_same_decisions(method, load_rule(tmp_path / "rule.json"), table)
    assert "<script>" not in rule._repr_html_()


def test_odd_column_names_in_a_model():
    table = X.set_axis(["âge [years]", "a, b", "=1+1"], axis=1)
    model = RobustALearner().build_model(table, Y, treatment=ARM)
    assert list(model.coef) == ["âge [years]", "a, b", "=1+1[south]"]
