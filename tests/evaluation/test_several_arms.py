"""The evidence from three arms on, against truths that are worked out from the design."""

import warnings
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dritr_models import DRITR, DritrWarning, PolicyTree, cross_evaluate, evaluate
from dritr_models.report.findings import Findings
from dritr_models.report.html import render_html

ARMS = ("obs", "low", "high")
CHANCES = {"obs": 0.5, "low": 0.3, "high": 0.2}
pytestmark = pytest.mark.filterwarnings("ignore::dritr_models.DritrWarning")


def means(X):
    return np.column_stack([X.u, X.u + X.v, X.u - X.v + 0.3])


def draw(n, seed, chances=CHANCES):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"]).assign(price=rng.random(n))
    arm = rng.choice(3, n, p=list(chances.values()))
    y = means(X)[np.arange(n), arm] + rng.normal(0, 0.5, n)
    return {"X": X, "y": y, "treatment": np.array(ARMS)[arm]}


def fit(**parameters):
    return DRITR(arms=ARMS, alpha=0.01, **parameters).fit(**draw(600, 0), propensity=CHANCES)


@cache
def plain():
    estimator, fresh = fit(), draw(3000, 1)
    return estimator, fresh, evaluate(estimator, **fresh)


def is_near(row, truth):
    return abs(row["estimate"] - truth) < 3 * row["se"] < 0.3


def test_values_and_gains_are_net_of_each_arms_cost():
    estimator, fresh = fit(cost={"low": 0.2, "high": "price"}), draw(3000, 1)
    X, table = fresh["X"], evaluate(estimator.rule_, **fresh).table
    net = pd.DataFrame(means(X) - np.c_[0 * X.u, 0 * X.u + 0.2, X.price], columns=ARMS)
    ours = (net * pd.get_dummies(estimator.predict(X))).sum(axis=1).mean()
    truth = {"rule": ours} | {f"all[{arm}]": net[arm].mean() for arm in ARMS}
    truth |= {f"gain_over[{arm}]": ours - net[arm].mean() for arm in ARMS}
    assert list(table.index) == list(truth)
    assert all(is_near(table.loc[row], value) for row, value in truth.items())
    assert estimator.score(**fresh) == pytest.approx(ours, abs=0.06)


def test_a_gain_must_hold_against_every_arm():
    estimator, fresh, result = plain()
    assert result.verdict.gain_shown and len(result.verdict.reasons) == 3
    lifted = evaluate(estimator, **fresh | {"y": fresh["y"] + 3 * (fresh["treatment"] == "high")})
    assert (lifted.table.loc[["gain_over[obs]", "gain_over[low]"], "low"] > 0).all()
    assert not lifted.verdict.gain_shown
    assert "worse than giving everyone high" in lifted.verdict.reasons[0]


def test_the_rivals_include_the_best_allocation_that_budgets_allow():
    rng, result = np.random.default_rng(0), plain()[2]
    for limits in [0.4, {"low": 0.5}, {"obs": 0.7, "low": 0.6, "high": 0.9}, {"obs": 0.2}]:
        capped = replace(result, settings={"budget": limits})
        allowed = np.array([x.policy.chance for x in capped.rivals if x.is_allowed])
        caps = capped.rivals_budgets
        for worth in rng.normal(size=(8, 3)):
            sides = [1.0 * cap.arms for cap in caps], [cap.limit for cap in caps]
            best = linprog(-worth, *sides, [[1, 1, 1]], [1])
            assert (allowed @ worth).max() == pytest.approx(-best.fun)


def test_an_arm_that_the_budget_rules_out_is_no_rival():
    trial = draw(900, 2)
    trial["y"] += 3 * (trial["treatment"] == "high")
    estimator = DRITR(arms=ARMS, alpha=0.01, budget={"high": 0.3})
    result = cross_evaluate(estimator, **trial, propensity=CHANCES, folds=3)
    assert result.table.loc["gain_over[high]", "high"] < 0
    assert result.table.loc["gain_over_random[low 70%, high 30%]", "low"] > 0
    assert result.verdict.gain_shown
    assert result.shares["high"] == pytest.approx(0.3, abs=0.04)
    assert result.ambiguity.c == 1.2


@pytest.mark.parametrize("arm", [None, "high"])
def test_the_budget_curve_matches_the_truth(arm):
    estimator, fresh, result = plain()
    scores = estimator.decision_function(fresh["X"])
    truth = pd.DataFrame(means(fresh["X"]), columns=ARMS).stack()
    scarce = ["low", "high"] if arm is None else [arm]
    sides = scores[scarce], scores.drop(columns=scarce)
    chosen, passed = (truth[list(x.idxmax(axis=1).items())].to_numpy() for x in sides)
    first = (sides[0].max(axis=1) - sides[1].max(axis=1)).rank(pct=True) > 0.7
    curve = result.budget_curve([0.3], arm=arm).droplevel("budget")
    assert is_near(curve.loc["gain_over_none"], np.mean((chosen - passed) * first))
    assert is_near(curve.loc["gain_over_random"], np.mean((chosen - passed) * (first - 0.3)))


def test_worst_cases_start_at_the_values_and_fall():
    result = plain()[2]
    curve = result.worst_case([1, 1.3])["estimate"].unstack().drop("advantage")
    assert curve[1].to_dict() == pytest.approx(result.table["estimate"][curve.index].to_dict())
    assert len(curve) == 4 and (curve[1.3] < curve[1] - 0.3).all()
    assert result.worst_population(1.3, quantity="all[high]").means["shift"]["v"] > 0.2
    assert result.overlap.table["median"].to_dict() == pytest.approx(CHANCES)


def test_the_fits_allocation_is_used_unless_the_arms_contradict_it():
    estimator, _, result = plain()
    assert "0.5 for obs, 0.3 for low and 0.2 for high, as at the fit" in result.notes[0]
    other = evaluate(estimator, **draw(900, 3, {"obs": 0.5, "low": 0.2, "high": 0.3}))
    assert other.held.trial.propensity is None and "do not match" in other.notes[0]


def test_columns_of_propensities_are_found_again_and_kept_from_a_pipeline():
    def with_columns(trial):
        return trial | {"X": trial["X"].assign(p=0.5, q=0.3, r=0.2)}

    named, estimator = dict(zip(ARMS, "pqr", strict=True)), DRITR(arms=ARMS, alpha=0.01)
    trial = with_columns(draw(600, 0))
    with warnings.catch_warnings(action="error", category=DritrWarning):
        result = evaluate(estimator.fit(**trial, propensity=named), **with_columns(plain()[1]))
    pd.testing.assert_frame_equal(result.table, plain()[2].table)
    piped = make_pipeline(StandardScaler(), estimator)
    both = [cross_evaluate(x, **trial, propensity=named, folds=2) for x in (piped, estimator)]
    assert list(both[0].procedure.table) == ["u", "v", "price"]
    pd.testing.assert_frame_equal(both[0].table, both[1].table, atol=0.02)


def test_the_order_of_the_arms_changes_no_value():
    for order in list(permutations(ARMS))[3:5]:
        estimator = DRITR(arms=order, alpha=0.01).fit(**draw(600, 0), propensity=CHANCES)
        table, expected = evaluate(estimator, **plain()[1]).table, plain()[2].table
        pd.testing.assert_frame_equal(table.loc[expected.index], expected, atol=1e-3)


def test_reused_rows_get_no_verdict():
    estimator = plain()[0]
    assert all(evaluate(x, **draw(600, 0)).in_sample for x in (estimator, estimator.rule_))


def test_a_rule_with_no_coefficients_is_judged_and_reported():
    tree, trial = PolicyTree(depth=1, min_leaf=20, arms=ARMS), draw(400, 0)
    result = cross_evaluate(tree, **trial, propensity=CHANCES, folds=2)
    findings = Findings.of(tree.fit(**trial, propensity=CHANCES), result)
    assert result.verdict.gain_shown and result.ambiguity.c == 1
    assert "policy" in findings.as_dict() and '<pre class="formula">' in render_html(findings)
