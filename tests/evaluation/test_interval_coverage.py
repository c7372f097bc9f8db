"""Worst cases, rare events and small arms, on trials whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from dritr_models import RobustALearner, cross_evaluate, evaluate, write_report
from dritr_models.report.findings import Findings
from dritr_models.report.text import render_text


def draw(seed, n, outcome, share=0.5):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n, 2)), 1 * (rng.random(n) < share)
    return {"X": X, "y": outcome(rng, X, arm), "treatment": arm, "propensity": share}


def constant_effect(rng, X, arm):
    return 0.3 * arm + 0.1 * X[:, 0] + rng.normal(size=len(X))


def fixed_rule(**parameters):
    trial = draw(999, 200, lambda rng, X, arm: arm * X[:, 0] + rng.normal(size=200))
    return RobustALearner("squared", **parameters).fit(**trial).rule_


@pytest.fixture(scope="module")
def rule():
    return fixed_rule()


def covers(row, truth):
    return row["low"] <= truth <= row["high"]


@pytest.mark.parametrize("higher_is_better", [True, False])
@pytest.mark.parametrize("k", [1.2, 2.0, np.inf])
def test_no_worst_case_improves_and_no_radius_depends_on_another(higher_is_better, k):
    estimator = RobustALearner("squared", higher_is_better=higher_is_better)
    result = cross_evaluate(estimator, **draw(1, 200, constant_effect))
    radii = [1, 1.001, *np.linspace(1.05, 3, 14), 50, 1e9]
    curve = result.worst_case(radii, k)
    for name, estimates in curve["estimate"].groupby("quantity"):
        sign = 1 if higher_is_better or name == "advantage" else -1
        assert (sign * np.diff(estimates) <= 1e-12).all()
    alone = result.worst_case(radii[5], k)
    pd.testing.assert_frame_equal(alone, curve.loc[alone.index])


@pytest.mark.parametrize("effect", [lambda x: 2 * x - x**3, lambda x: -np.exp(x)])
def test_worst_cases_cover_where_the_effect_has_a_long_tail(rule, effect):
    values = effect(stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000))

    def dual(eta):
        return 1.5 * np.sqrt(np.mean(np.maximum(-values - eta, 0) ** 2)) + eta

    def outcome(rng, X, arm):
        return arm * effect(X[:, 1]) + rng.normal(size=len(X))

    truth = -optimize.minimize_scalar(dual, bounds=(-20, 20)).fun
    results = (evaluate(rule, **draw(seed, 600, outcome)) for seed in range(30))
    rows = pd.DataFrame(one.worst_case(1.5).loc["treat_all", 1.5] for one in results)
    assert sum(covers(row, truth) for _, row in rows.iterrows()) >= 27
    assert (rows["high"] - rows["low"]).median() < 8 * rows["estimate"].std()


@pytest.mark.parametrize(("usual", "event"), [(0, 1), (1, 0), (0, 2500.0)])
@pytest.mark.parametrize("higher_is_better", [True, False])
def test_an_arm_with_no_event_gets_wilsons_interval(usual, event, higher_is_better):
    arm, y = 1 * (np.arange(1000) >= 60), np.where(np.arange(1000) >= 985, event, usual)
    X = np.random.default_rng(0).normal(size=(1000, 2))
    rule = fixed_rule(higher_is_better=higher_is_better)
    result = evaluate(rule, X, y, treatment=arm, propensity=0.94)
    risks = (result.table.loc["treat_none", ["low", "high"]] - usual) / (event - usual)
    wilson = stats.binomtest(0, 60).proportion_ci(method="wilson")
    assert risks.max() == pytest.approx(wilson.high, rel=0.15)
    assert covers(result.table.loc["gain_over_none"], 0)
    assert covers(result.budget_curve([1]).loc["gain_over_none", 1], 0)
    assert result.events.table["events"].tolist() == ([60, 925] if usual else [0, 15])


def test_a_trial_with_no_event_leaves_room_for_some(rule):
    result = evaluate(rule, **draw(0, 200, lambda rng, X, arm: np.zeros(200)))
    assert 0.03 < result.table.loc["treat_all", "high"] < 0.05


def test_a_small_arm_has_few_degrees_of_freedom(rule):
    trial = draw(0, 200, lambda rng, X, arm: rng.normal(size=200), share=0.96)
    row = evaluate(rule, **trial).table.loc["treat_none"]
    assert (row["high"] - row["low"]) / 2 / row["se"] > stats.t.ppf(0.975, 12)


def test_events_are_counted_wherever_the_evidence_is_shown(rule, tmp_path):
    trial = draw(0, 200, lambda rng, X, arm: 1 * (np.arange(200) >= 195))
    result = evaluate(rule, **trial | {"treatment": np.arange(200) // 100})
    write_report(tmp_path / "report.html", rule, result)
    page, text = (
        (tmp_path / "report.html").read_text("utf-8"),
        render_text(Findings.of(rule, result)),
    )
    for shown in (repr(result), result._repr_html_(), page, text):
        assert "0 of 100 with arm 0, 5 of 100 with arm 1" in " ".join(shown.split())
    assert evaluate(rule, **draw(0, 200, constant_effect)).events is None


def test_a_quantile_on_a_short_scale_is_covered(rule):
    def scale(rng, X, arm):  # the median is 2, but only just
        return rng.choice([1, 2, 3], len(X), p=[0.2, 0.31, 0.49])

    tables = [evaluate(rule, **draw(seed, 200, scale), tau=0.5).quantiles for seed in range(15)]
    assert sum(covers(table.loc["treat_all"], 2) for table in tables) >= 14
    assert sum(covers(table.loc["gain_over_all"], 0) for table in tables) >= 14
