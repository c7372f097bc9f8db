"""Censored times, against Kaplan-Meier by hand, statsmodels' Cox model and simulated truths."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from statsmodels.duration.hazard_regression import PHReg

from dritr_models import (
    DRITR,
    InputError,
    MarginalQuantileITR,
    PenalizedQLearner,
    ResidualWeightedITR,
    RobustALearner,
    load_rule,
)
from dritr_models.nuisance.censoring import survival_curve
from dritr_models.nuisance.hazards import Cox, Times


def simulate(n, seed=0, arms=2, tie=None, leaving=1.0):
    """The last arm helps where the marker is positive. The old leave sooner, most in that arm."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "marker": rng.normal(size=n)})
    arm = rng.integers(arms, size=n)
    last = arm == arms - 1
    event = rng.exponential(np.exp(last * X.marker - 0.7 * X.age))
    censoring = rng.exponential(2.5 * np.exp(-leaving * (0.4 + 0.4 * last) * X.age - 0.3 * last))
    if tie:
        event, censoring = np.ceil(event / tie) * tie, np.ceil(censoring / tie) * tie
    time, status = np.minimum(event, censoring), event <= censoring
    return SimpleNamespace(X=X, arm=arm, time=time, status=status, event=event)


def fit(estimator, data, **rows):
    return estimator.fit(data.X, data.time, treatment=data.arm, status=data.status, **rows)


def read(data, **parameters):
    return DRITR(**parameters).read(data.X, data.time, treatment=data.arm, status=data.status)


def kaplan_meier(time, status, horizon):
    steps, chances, alive = [0.0], [1.0], 1.0
    for t in sorted(set(time[status & (time <= horizon)])):
        alive *= 1 - np.sum(status & (time == t)) / np.sum(time >= t)
        steps.append(t)
        chances.append(alive)
    area = np.diff([*steps, horizon]) @ chances
    return SimpleNamespace(x=np.array(steps), y=np.array(chances), rmst=area, survival=alive)


class KaplanMeier(BaseEstimator):
    def fit(self, X, y):
        self.curve_ = kaplan_meier(y["time"], y["event"], y["time"].max())
        return self

    def predict_survival_function(self, X):
        return [self.curve_] * len(X)


@pytest.fixture
def no_slopes(monkeypatch):
    monkeypatch.setattr("dritr_models.nuisance.hazards._FEWEST_ENDS", np.inf)


@pytest.mark.parametrize("measure", ["rmst", "survival"])
@pytest.mark.parametrize("tie", [None, 0.25])
@pytest.mark.parametrize("seed", range(3))
def test_without_slopes_each_arm_has_its_kaplan_meier_value(no_slopes, measure, tie, seed):
    data = simulate(600, seed, arms=3, tie=tie)
    trial = read(data, horizon=1.5, measure=measure)
    for arm in range(3):
        rows = data.arm == arm
        curve = kaplan_meier(data.time[rows], data.status[rows], 1.5)
        assert trial.outcome[rows].mean() == pytest.approx(getattr(curve, measure), abs=1e-9)
        np.testing.assert_allclose(survival_curve(trial, 1.0 * rows, curve.x), curve.y, atol=1e-9)


@pytest.mark.parametrize("measure", ["rmst", "survival"])
@pytest.mark.parametrize("tie", [None, 0.5])
def test_censoring_by_arm_and_age_leaves_no_bias(measure, tie):
    data = simulate(40_000, tie=tie)
    truth = np.minimum(data.event, 1.5) if measure == "rmst" else 1.0 * (data.event > 1.5)
    error = read(data, horizon=1.5, measure=measure).outcome - truth
    for rows in (data.arm == 0, data.arm == 1, data.X.age > 1):
        assert abs(error[rows].mean()) < 3 * error[rows].std() / np.sqrt(rows.sum())


def test_the_hazard_ratios_are_those_of_a_cox_model():
    data = simulate(6_000, tie=0.1)
    data.arm = np.arange(6_000) % 2  # so that the arms share their slopes
    trial = read(data, horizon=1.5)
    model = Cox.fit(trial, Times(data.time, data.status, np.zeros(6_000, dtype=bool)))
    rows = np.flatnonzero(data.arm == 1)
    log_hazard = np.log(-np.log(model.curves(rows, 1)(np.array([1.0]))[:, 0]))
    X = data.X.to_numpy()[rows]
    slopes = np.linalg.lstsq(np.c_[X, np.ones(len(X))], log_hazard, rcond=None)[0][:2]
    expected = PHReg(data.time, data.X, data.status, strata=data.arm, ties="efron").fit().params
    np.testing.assert_allclose(slopes, expected, atol=0.015)


def test_times_that_are_all_known_give_the_plain_fit():
    data = simulate(300)
    plain = DRITR().fit(data.X, np.minimum(data.event, 2), treatment=data.arm)
    timed = DRITR(horizon=2).fit(data.X, data.event, treatment=data.arm, status=np.ones(300))
    np.testing.assert_array_equal(timed.coef_, plain.coef_)


@pytest.mark.parametrize(
    "estimator",
    [
        DRITR(),
        DRITR(measure="survival"),
        DRITR(survival_model=KaplanMeier()),
        ResidualWeightedITR(),
        PenalizedQLearner(),
        RobustALearner(),
        RobustALearner(loss="huber"),
        RobustALearner(loss="huber", baseline="flexible"),
        RobustALearner(loss="pinball", tau=0.4),
        MarginalQuantileITR(tau=0.4),
    ],
    ids=repr,
)
def test_every_method_finds_who_lives_longer(estimator):
    data = simulate(1_500)
    fit(estimator.set_params(horizon=1.5), data)
    assert np.mean(estimator.predict(data.X) == (data.X.marker > 0)) > 0.8


def test_the_users_model_gives_values_near_kaplan_meier():
    data = simulate(1_000, tie=0.25, leaving=0.0)
    trial = read(data, horizon=1.5, survival_model=KaplanMeier())
    expected = kaplan_meier(data.time[data.arm == 1], data.status[data.arm == 1], 1.5).rmst
    assert trial.outcome[data.arm == 1].mean() == pytest.approx(expected, abs=0.005)


def test_units_row_order_and_a_structured_outcome_change_nothing(tmp_path):
    data = simulate(400, arms=3)
    first = fit(DRITR(horizon=1.5), data)
    order = np.random.default_rng(0).permutation(400)
    y = np.rec.fromarrays([data.status, 365 * data.time], names="died,days")[order]
    second = DRITR(horizon=1.5 * 365).fit(data.X.iloc[order], y, treatment=data.arm[order])
    np.testing.assert_array_equal(second.predict(data.X), first.predict(data.X))
    second.rule_.save(tmp_path / "rule.json")
    assert load_rule(tmp_path / "rule.json").settings["horizon"] == 547.5


def test_a_shorter_time_can_be_better_and_a_budget_holds():
    data = simulate(800)
    treats = fit(DRITR(horizon=1.5, higher_is_better=False, budget=0.2), data).predict(data.X)
    assert treats.mean() <= 0.2
    assert (data.X.marker[treats == 1] < 0).all()


def test_score_is_the_rules_restricted_mean():
    estimator, fresh = fit(DRITR(horizon=1.5), simulate(800)), simulate(20_000, seed=1)
    follows = estimator.predict(fresh.X) == fresh.arm
    score = estimator.score(fresh.X, fresh.time, treatment=fresh.arm, status=fresh.status)
    assert score == pytest.approx(np.minimum(fresh.event, 1.5)[follows].mean(), abs=0.015)


def test_a_missing_status_is_a_missing_outcome():
    data = simulate(300)
    data.status = pd.Series(data.status, dtype="boolean", name="died").mask(np.arange(300) < 9)
    trial = read(data, horizon=1.5)
    assert len(trial) == 291
    assert "9 rows with no value of 'died'" in trial.notes[0]


@pytest.mark.parametrize(
    ("change", "parameters", "message"),
    [
        ({}, {}, r"so try horizon=\d"),
        ({}, {"horizon": 500}, "past follow-up.*latest horizon"),
        ({}, {"horizon": 1e-9}, "choose a horizon between"),
        ({}, {"horizon": 1, "measure": "median"}, "measure"),
        ({"status": None}, {"horizon": 1}, "need status="),
        ({"status": np.arange(200) % 3}, {"horizon": 1}, "has 3 codes"),
        ({"status": np.arange(200) % 2 + 1}, {"horizon": 1}, "--event LABEL"),
        ({"status": np.zeros(200)}, {"horizon": 0.5}, "no events in any arm"),
        ({"status": np.zeros(200)}, {}, "no events in any arm"),
        ({"time": np.linspace(-1, 5, 200)}, {"horizon": 1}, "cannot be negative"),
    ],
)
def test_bad_input_names_its_cause(change, parameters, message):
    with pytest.raises(InputError, match=message):
        read(SimpleNamespace(**vars(simulate(200)) | change), **parameters)


def test_the_horizons_that_errors_name_can_be_used():
    data = simulate(200)
    with pytest.raises(InputError) as caught:
        read(data, horizon=500)
    words = str(caught.value).replace(",", " ").replace(". ", " ").split()
    for horizon in (words[words.index("estimated") + 2], words[words.index("up") + 2]):
        assert np.isfinite(read(data, horizon=float(horizon)).outcome).all()


def test_the_status_cannot_be_a_covariate():
    data = simulate(200)
    data.X = data.X.assign(vital=np.where(data.status, "dead", "alive"))
    with pytest.raises(InputError, match="'vital' is a copy"):
        read(data, horizon=1)


def test_memory_does_not_grow_with_the_number_of_times():
    data = simulate(60_000)
    tracemalloc.start()
    read(data, horizon=1.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 8 * 70


def test_a_status_worked_out_from_a_column_is_not_looked_up_again():
    data = simulate(300)
    table = data.X.assign(lost=1 - data.status, arm=data.arm)
    estimator = DRITR(horizon=1).fit(data.X, data.time, treatment=table.arm, status=table.lost == 0)
    with pytest.raises(InputError, match="needs each patient's status"):
        estimator.score(table, data.time)
    with pytest.raises(InputError, match="reverse of a status"):
        estimator.fit(data.X, data.time, treatment=data.arm, status=table.lost.rename("CNSR"))


def test_an_arm_in_which_everyone_has_died_does_not_limit_the_horizon():
    data = simulate(600, arms=3)
    first = data.arm == 0
    data.time, data.status = np.where(first, data.time / 100, data.time), data.status | first
    data.status[np.flatnonzero(first)[data.time[first].argmin()]] = False
    expected = kaplan_meier(data.time[first], data.status[first], 1.5).rmst
    assert read(data, horizon=1.5).outcome[first].mean() == pytest.approx(expected, rel=0.02)


def test_a_cost_in_percentage_points_is_refused():
    with pytest.raises(InputError, match="chance from 0 to 1"):
        read(simulate(200), horizon=1, measure="survival", cost=5)
