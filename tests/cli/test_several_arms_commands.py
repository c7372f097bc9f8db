"""Three arms on the command line, under labels that look like syntax."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from dritr_models import DRITR, Sign, load_rule

ARMS = ("usual care", "dose>=10", "<b>$x$@y")
NONE, DOSE, ODD = ARMS
DATA = ("trial.csv", "--covariates", "u,v", "--alpha", 0.01)
TRIAL = (*DATA, "--outcome", "y", "--treatment", "rx", *(x for a in ARMS for x in ("--arm", a)))


def each(option, values):
    return [x for arm, value in values.items() for x in (option, f"{arm}={value}")]


@pytest.fixture(autouse=True)
def table(tmp_path):
    for seed, name in enumerate(["fresh.csv", "trial.csv"]):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(450, 2)), columns=["u", "v"])
        table = table.assign(a=table.u, b=table.u + table.v, c=table.u - table.v, p=1 / 3)
        arm = rng.integers(3, size=450)
        y = table[["a", "b", "c"]].to_numpy()[np.arange(450), arm] + rng.normal(0, 0.5, 450)
        table = table.assign(y=y, rx=np.array(ARMS)[arm], price=rng.random(450))
        table.to_csv(tmp_path / name, index=False)
    return table


def test_options_by_arm_give_the_rule_that_python_gives(dritr, table):
    options = each("--cost", {DOSE: 0.1, ODD: "price"}) + each("--budget", {DOSE: 0.25})
    options += [*each("--propensity", dict.fromkeys(ARMS, "1/3")), "--sign", f"u@{ODD}", "-"]
    found = json.loads(dritr("fit", *TRIAL, *options, "--no-verdict", "--json").stdout)
    limits = {"cost": {DOSE: 0.1, ODD: "price"}, "budget": {DOSE: 0.25}}
    estimator = DRITR(arms=ARMS, alpha=0.01, edits=[Sign("u", "-", arm=ODD)], **limits)
    estimator.fit(table[["u", "v", "price"]], table.y, treatment=table.rx, propensity=1 / 3)
    pd.testing.assert_frame_equal(pd.DataFrame(found["coef"]), estimator.coef_, atol=1e-6)
    assert found["intercept"] == pytest.approx(estimator.intercept_.to_dict(), abs=1e-6)
    assert 0.2 < found["shares"][DOSE] <= 0.25


def test_a_saved_rule_predicts_and_is_judged_as_at_the_fit(dritr):
    options = each("--propensity", dict.fromkeys(ARMS, "p")) + each("--budget", {ODD: 0.2})
    dritr("fit", *TRIAL, *options, "--no-verdict", "--out", "rule.json")
    scored = pd.read_csv(io.StringIO(dritr("predict", "rule.json", "fresh.csv").stdout))
    scores = scored[[f"score[{arm}]" for arm in ARMS]].to_numpy()
    assert scores == pytest.approx(load_rule("rule.json").decision_function(scored).to_numpy())
    assert list(scored["recommendation"]) == [ARMS[j] for j in scores.argmax(axis=1)]
    result = dritr("evaluate", "rule.json", "fresh.csv", "--json", "--report", "report.html")
    evidence = json.loads(result.stdout)["evaluation"]
    assert evidence["verdict"]["gain_shown"] and f"gain_over[{ODD}]" in evidence["table"]
    assert list(evidence["budget_curves"]) == [ODD]
    with open("report.html", encoding="utf-8") as file:
        page = file.read()
    assert "The known chance of usual care was 33%" in page
    assert "<b>$x" not in page and "Giving everyone &lt;b&gt;$x$@y (over budget)" in page


def test_given_rewards_are_judged_only_if_they_are_external(dritr):
    named = each("--rewards", dict(zip(ARMS, "abc", strict=True)))
    alone = dritr("fit", *DATA, *named, "--json")
    listed = dritr("fit", *TRIAL, "--rewards", "a,b,c", "--external-effect", "--json")
    assert "There is no verdict" in alone.stderr
    first, second = json.loads(alone.stdout), json.loads(listed.stdout)
    assert (
        first["coef"][DOSE] == pytest.approx(second["coef"][DOSE]) and first["coef"][DOSE]["v"] > 0
    )
    assert "evaluation" not in first and second["evaluation"]["verdict"]["gain_shown"]


def test_an_exported_instance_solves_to_a_score_for_each_arm(dritr):
    dritr("export", *TRIAL, "--fix", f"u@{DOSE}", 0.25, "--out", "model.json")
    found = json.loads(dritr("solve", "model.json", "--json").stdout)
    assert found["coef"][DOSE]["u"] == pytest.approx(0.25) != found["coef"][ODD]["u"]
    assert f"score of {DOSE} =" in dritr("solve", "model.json").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cost", "1", "--cost", f"{DOSE}=2"], "once, or as ARM=VALUE"),
        (["--cost", "placebo=2"], "names 'placebo'"),
        (["--budget", f"{DOSE}=half"], "--budget takes a number"),
        (["--propensity", f"{DOSE}=0.5"], "each of the arms"),
        (["--at-most", "1@placebo"], "alone or as 3@ARM"),
        (["--arms", NONE, DOSE], "not both"),
        (["--rewards", "a,b"], "one column for each arm"),
        (["--rewards", "a,b,c", "--method", "qlearn"], "takes no --rewards"),
    ],
)
def test_bad_options_by_arm_are_explained(dritr, options, message):
    assert message in dritr("fit", *TRIAL, *options, code=1).stderr
