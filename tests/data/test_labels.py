"""Text that is nearly a number, outcomes in words, and paths that must not be written."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_trials import draw, fit

from dritr_models import InputError, load_rule

X, Y, ARM = draw()
HAPPENED = 1 * (Y > 0)
OPTIONS = [
    "--outcome",
    "y",
    "--treatment",
    "arm",
    "--covariates",
    "age,dose",
    "--method",
    "squared",
]


def save(y):
    X.assign(y=y, arm=ARM).to_csv("t.csv", index=False)


@pytest.mark.parametrize("word", ["unknown", "-", "ND", "<18"])
def test_measurements_among_words_do_not_become_categories(word):
    table = X.assign(age=X.age.round().astype(str).mask(X.index < 90, word))
    with pytest.raises(InputError, match=f"must hold numbers, but has '{word}'.*--categorical"):
        fit("huber", table, Y, ARM)
    trial = fit("huber", table.astype({"age": "category"}), Y, ARM).trial_
    assert word in trial.encoding.covariates[0].levels


def test_labels_that_are_one_number_stay_apart():
    site = pd.Series(np.resize(["1.1", "1.10", "1.2", "2.5"], len(X)))
    table = X.assign(site=site.astype("category"))
    estimator = fit("huber", table, Y, ARM, rows={"clusters": site})
    assert list(estimator.coef_.index[2:]) == ["site[1.10]", "site[1.2]", "site[2.5]"]
    assert len(set(estimator.trial_.clusters)) == 4
    scores = [estimator.decision_function(X.assign(site=x)) for x in ("1.1", "1.10", "2.50", 2.5)]
    assert (scores[0] != scores[1]).all() and (scores[2] == scores[3]).all()


def test_yes_and_no_are_one_and_zero():
    words = HAPPENED.map({1: "Yes", 0: "no "}).mask(X.index == 0)
    expected = fit("huber", X, HAPPENED.mask(X.index == 0), ARM).coef_
    pd.testing.assert_series_equal(fit("huber", X, words, ARM).coef_, expected)


def test_an_event_is_named_once(dritr):
    results = []
    named = ["--event", "Alive", "--higher-is-better"]
    for y, event in ((HAPPENED, []), (HAPPENED.map({1: "alive", 0: "dead"}), named)):
        save(y)
        dritr("fit", "t.csv", *OPTIONS, *event, "--no-verdict", "--out", "r.json")
        results.append(load_rule("r.json").coef.tolist())
    assert results[0] == results[1] and load_rule("r.json").sources["event"] == "alive"
    assert "--event LABEL" in dritr("fit", "t.csv", *OPTIONS, code=1).stderr
    assert "'dead'" in dritr("fit", "t.csv", *OPTIONS, "--event", "cured", named[-1], code=1).stderr
    fresh, y, arm = draw(seed=1)
    fresh.assign(y=np.where(y > 0, "alive", "dead"), arm=arm).to_csv("new.csv", index=False)
    dritr("evaluate", "r.json", "new.csv", "--json")


def test_a_constant_outcome_is_refused():
    with pytest.raises(InputError, match="'y' is 3 for every patient"):
        fit("dr", X, 0 * Y + 3, ARM)


@pytest.mark.parametrize("command", ["fit", "export"])
def test_an_output_is_no_profile_and_has_a_possible_name(command, dritr):
    save(Y)
    Path("p.json").write_text(profile := 'solver = "highs"')
    result = dritr(command, "t.csv", *OPTIONS, "--solver", "p.json", "--out", "p.json", code=1)
    assert "would replace" in result.stderr and Path("p.json").read_text() == profile
    result = dritr(command, "t.csv", *OPTIONS, "--out", "x" * 300 + ".json", code=1)
    assert "Cannot write" in result.stderr
