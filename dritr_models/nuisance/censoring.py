"""Turning censored times into a complete outcome with the same mean.

With G the chance of staying in follow-up and m(t) the expected outcome of those who pass time t,

    Y* = (Y if it is known, else m(censoring time)) / G(end) - sum over t <= end of m(t) d(1/G(t))

has the mean of Y if either G or m is right (Rubin and van der Laan 2007; Cui et al. 2023).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.survival import LEAST_FOLLOWED, FollowUp
from dritr_models.data.trial import Trial
from dritr_models.nuisance.hazards import Cox, Curves, SurvivalModel, Times
from dritr_models.nuisance.users_model import cross_fit_survival

_KNOTS = 64
"""m is constant between knots: so many at quantiles, and half as many at even steps."""
_CHUNK = 2_000
_LEAST_CHANCE = LEAST_FOLLOWED / 2
"""Where one patient's G is smaller, m takes over, so that no patient stands for over forty."""


def complete_outcomes(trial: Trial, model: Any = None, seed: int = 0) -> Trial:
    """The trial with Y* for its outcome, if it has censored times. `model` is the user's own."""
    follow_up = trial.follow_up
    if follow_up is None:
        return trial
    outcome, weights = follow_up.outcome, np.ones(len(trial))
    if not follow_up.is_known.all():
        time, is_known = np.minimum(follow_up.time, follow_up.horizon), follow_up.is_known
        both = _event_times(follow_up), Times(time, ~is_known, is_known)
        survival: SurvivalModel
        censoring: SurvivalModel
        if model is None:
            survival, censoring = (Cox.fit(trial, times).curves for times in both)
        else:
            folds = assign_folds(trial, FOLDS, seed)
            survival, censoring = (cross_fit_survival(model, trial, x, folds, seed) for x in both)
        for arm in range(len(trial.arms)):
            members = np.flatnonzero(trial.arm == arm)
            knots = _knots(time[members], follow_up.horizon)
            for first in range(0, len(members), _CHUNK):
                rows = members[first : first + _CHUNK]
                part = follow_up.take(rows)
                expected = _expected(part, knots, survival(rows, arm))
                outcome[rows], weights[rows] = _complete(
                    part, knots, expected, censoring(rows, arm)
                )
    return replace(trial, outcome=outcome, follow_up=replace(follow_up, weights=weights))


def modelled_outcomes(trial: Trial) -> Array | None:
    """Each row's expected outcome under each arm by Cox's model, if that sees the effect vary."""
    follow_up = trial.follow_up
    if follow_up is None or follow_up.is_known.all():
        return None
    model = Cox.fit(trial, _event_times(follow_up))
    if not model.has_departures:
        return None
    knots, means = np.linspace(0, follow_up.horizon, _KNOTS // 4), np.empty(model.ratios.shape)
    for rows in np.array_split(np.arange(len(trial)), math.ceil(len(trial) / _CHUNK)):
        for arm in range(len(trial.arms)):
            curves = model.curves(rows, arm)
            means[rows, arm] = (curves(knots[:1]) * _expected(follow_up, knots, curves))[:, 0]
    return means


def survival_curve(trial: Trial, weights: Array, times: Array) -> Array:
    """The share who are event-free at each of `times`, among rows with these weights.

    For an arm or a rule, a row's weight is one over its propensity if its arm agrees, and else 0.
    Sampling and censoring are allowed for here. Without covariates, this is Kaplan-Meier's curve.
    """
    follow_up = trial.follow_up
    assert follow_up is not None and follow_up.weights is not None
    weights = weights * trial.weights * follow_up.weights
    ends = np.where(follow_up.event, follow_up.time, np.inf)
    ended = np.bincount(times.searchsorted(ends), weights, len(times) + 1)[:-1]
    return 1 - np.cumsum(ended) / weights.sum()


def _event_times(follow_up: FollowUp) -> Times:
    happened = follow_up.event & (follow_up.time <= follow_up.horizon)
    return Times(np.minimum(follow_up.time, follow_up.horizon), happened, np.zeros_like(happened))


def _knots(time: Array, horizon: float) -> Array:
    knots = np.unique(time)
    if len(knots) > 2 * _KNOTS:
        knots = np.quantile(time, np.linspace(0, 1, _KNOTS), method="nearest")
        knots = np.append(knots, np.linspace(0, horizon, _KNOTS // 2))
    return np.union1d(knots, [0.0, horizon])


def _just_before(times: Array) -> Array:
    return np.nextafter(times, -np.inf)


def _expected(follow_up: FollowUp, knots: Array, survival: Curves) -> Array:
    """m for each patient, at each knot but the last."""
    after = np.maximum(survival(knots), np.finfo(float).tiny)
    if follow_up.measure == "survival":
        return after[:, -1:] / after[:, :-1]
    areas = np.diff(knots) * (after[:, :-1] + survival(_just_before(knots[1:]))) / 2
    return knots[:-1] + np.cumsum(areas[:, ::-1], axis=1)[:, ::-1] / after[:, :-1]


def _complete(
    follow_up: FollowUp, knots: Array, expected: Array, followed: Curves
) -> tuple[Array, Array]:
    """Y*, and each row's weight among those whose outcome is known."""
    is_known, time = follow_up.is_known, np.minimum(follow_up.time, follow_up.horizon)
    end = np.where(is_known, _just_before(time), time)
    at_end = np.maximum(followed(end[:, None]), _LEAST_CHANCE)
    # G stops falling at each patient's own end, which cuts the sum off there.
    steps = np.diff(1 / np.maximum(followed(_just_before(knots)), at_end), axis=1)
    last = np.minimum(knots.searchsorted(time, "right"), len(knots) - 1) - 1
    seen = np.where(is_known, follow_up.outcome, expected[np.arange(len(time)), last])
    return seen / at_end[:, 0] - (expected * steps).sum(axis=1), is_known / at_end[:, 0]
