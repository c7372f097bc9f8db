"""The evidence on a censored time, in Python and on the command line, against known truths."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dritr_models import DRITR, InputError, cross_evaluate, evaluate, load_rule

pytestmark = pytest.mark.filterwarnings("ignore::dritr_models.DritrWarning")
ROWS = {"treatment": "arm", "status": "died", "propensity": 0.5}
FIT = ("fit", "trial.csv", "--outcome", "days", "--treatment", "arm", "--covariates", "age,marker")
FIT += ("--propensity", 0.5, "--alpha", 0.01, "--no-verdict", "--out", "rule.json")


def scale(table, arm):
    return 100 * np.exp(-0.6 * table.age + arm * table.marker)


def draw(n, seed):
    """The old and the treated leave sooner."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["age", "marker"])
    arm = rng.integers(2, size=n)
    event = rng.exponential(scale(table, arm))
    leaving = rng.exponential(300 * np.exp(-0.6 * table.age - 0.6 * arm))
    return table.assign(arm=arm, days=np.minimum(event, leaving), died=1 * (event <= leaving))


@cache
def fitted():
    return DRITR(horizon=120, alpha=0.01).fit(draw(600, 0), "days", **ROWS)


@cache
def fresh():
    table = draw(4000, 1)
    arms = {"rule": fitted().predict(table), "treat_all": 1, "treat_none": 0}
    return table, pd.DataFrame({row: scale(table, arm) for row, arm in arms.items()})


@pytest.fixture
def files(tmp_path):
    for name, table in (("trial.csv", draw(600, 0)), ("fresh.csv", draw(600, 2))):
        table.assign(CNSR=1 - table.died).to_csv(tmp_path / name, index=False)


def test_values_and_curves_match_the_truth():
    table, scales = fresh()
    result, truth = evaluate(fitted(), table, "days"), (scales * -np.expm1(-120 / scales)).mean()
    found = result.table.loc[truth.index]
    assert ((found["estimate"] - truth).abs() < 3 * found["se"]).all() and found["se"].max() < 1.2
    assert fitted().score(table, "days") == pytest.approx(truth["rule"], abs=3)
    for time, shares in result.survival([0, 40, 120]).iterrows():
        assert shares.to_dict() == pytest.approx(np.exp(-time / scales).mean().to_dict(), abs=0.03)
    early = table[table.days < 120].groupby("arm").died
    assert result.events.table["events"].tolist() == early.sum().tolist()
    assert result.events.table["censored"].tolist() == (early.size() - early.sum()).tolist()


def test_another_measure_is_given_in_percentage_points():
    table, scales = fresh()
    result = evaluate(fitted(), table, "days", horizon=60, measure="survival")
    assert result.table["estimate"]["rule"] == pytest.approx(
        np.exp(-60 / scales.rule).mean(), abs=0.03
    )
    assert f"{100 * result.table['estimate']['gain_over_all']:.1f} percentage points" in str(result)


def test_a_quantile_allows_for_censoring():
    table, scales = fresh()
    quantiles = evaluate(fitted(), table, "days", tau=0.4).quantiles["estimate"][scales.columns]
    assert np.exp(-quantiles / scales).mean().tolist() == pytest.approx([0.6] * 3, abs=0.03)


def test_a_pipeline_and_a_structured_outcome_are_judged_alike():
    table, estimator = draw(600, 0), DRITR(horizon=120, alpha=0.01)
    plain = cross_evaluate(estimator, table, "days", **ROWS, folds=2)
    y = np.rec.fromarrays([table.died == 1, table.days], names=["event", "time"])
    piped, rows = make_pipeline(StandardScaler(), estimator), ROWS | {"status": None}
    other = cross_evaluate(piped, table[["age", "marker", "arm"]], y, **rows, folds=2)
    arms = ["treat_all", "treat_none"]
    pd.testing.assert_frame_equal(plain.table.loc[arms], other.table.loc[arms])
    # The pipeline standardises each fold afresh, which moves a few close calls.
    assert (plain.held.rule.chance == other.held.rule.chance).mean() > 0.97
    assert evaluate(fitted(), table, y).in_sample


def test_reused_rows_are_known_among_others():
    pooled = pd.concat([draw(300, 5), draw(600, 0)], ignore_index=True)
    assert all(evaluate(x, pooled, "days").in_sample for x in (fitted(), fitted().rule_))


def test_a_censored_rule_needs_a_status():
    table = draw(400, 3).drop(columns="died")
    with pytest.raises(InputError, match="needs each patient's status"):
        evaluate(fitted(), table, "days")
    assert evaluate(fitted(), table, "days", status="").events.table["censored"].sum() == 0


def test_a_trial_with_no_event_leaves_room_for_some():
    row = evaluate(fitted(), draw(200, 3).assign(days=150, died=0), "days").table.loc["treat_all"]
    assert row["estimate"] == pytest.approx(120) and 110 < row["low"] < 119
    assert row["high"] <= 120


def test_the_label_of_the_event_stays_with_its_column(dritr, files):
    assert "--event 0" in dritr(*FIT, "--status", "CNSR", "--horizon", 120, code=1).stderr
    shown = dritr(*FIT, "--status", "CNSR", "--event", 0, "--horizon", 120).stdout
    assert "A longer time to CNSR = 0 is better." in " ".join(shown.split())
    expected = evaluate(fitted(), draw(600, 2), "days").table
    in_python = evaluate(load_rule("rule.json"), pd.read_csv("fresh.csv"), "days").table
    pd.testing.assert_frame_equal(in_python, expected, atol=0.2)
    pd.read_csv("fresh.csv").rename(columns={"CNSR": "censor"}).to_csv("other.csv", index=False)
    refusal = dritr("evaluate", "rule.json", "other.csv", "--status", "censor", code=1).stderr
    assert "Say which value of 'censor'" in refusal
    for options in [(), ("--status", "died"), ("--status", "died", "--event", 1)]:
        found = json.loads(dritr("evaluate", "rule.json", "fresh.csv", "--json", *options).stdout)
        table = pd.DataFrame(found["evaluation"]["table"]).T
        pd.testing.assert_frame_equal(table, expected, atol=0.2)
        assert found["evaluation"]["survival"][-1]["time"] == 120


def test_evaluate_refuses_a_censored_time_that_is_not_declared(dritr, files):
    dritr(*FIT, "--status", "")
    words = ("evaluate", "rule.json", "fresh.csv")
    assert "looks like a follow-up time" in dritr(*words, code=1).stderr
    assert "Mean days" in dritr(*words, "--status", "").stdout
    assert "--horizon" in dritr(*words, "--status", "died", code=1).stderr
    dritr(
        *words, "--status", "died", "--horizon", 90, "--measure", "survival", "--report", "r.html"
    )
    page = Path("r.html").read_text("utf-8")
    assert "Percent event-free when days is 90" in page and "Plot. Each curve rests on" in page
