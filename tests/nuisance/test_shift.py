"""Measuring a target's shift, and the models of the target that calibration builds on."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dritr_models.data.reading import read_trial
from dritr_models.nuisance.correction import Evidence, Prior, fit_correction
from dritr_models.nuisance.shift import measure_shift
from dritr_models.nuisance.smoothing import draw_smoothed, with_terms


def normals(n, seed, mean=0.0, sd=1.0):
    x = np.random.default_rng(seed).normal(size=(n, 4))
    x[:, 2] = mean + sd * x[:, 2]
    return pd.DataFrame(x, columns=list("abcd"))


@pytest.mark.parametrize(
    ("mean", "sd", "k", "radius"),
    [(0.8, 1, 2, math.exp(0.32)), (0.6, 1, 3, math.exp(0.36)), (0, 0.5, 2, 2 / 7**0.25)],
)
def test_estimated_radius_is_near_the_true_one(mean, sd, k, radius):
    shift = measure_shift(normals(4000, 0), normals(2000, 1, mean, sd), k)
    assert shift.radius == pytest.approx(radius, rel=0.06)
    assert shift.covariates.index[0] == "c"
    assert not shift.notes
    if k == 2:
        assert shift.effective_size == pytest.approx(4000 / radius**2, rel=0.12)


def test_a_monotone_change_of_scale_leaves_the_radius_alone():
    source, target = normals(1000, 0), normals(200, 1, 0.8)
    skewed = measure_shift(np.exp(2 * source), np.exp(2 * target))
    assert skewed.radius == pytest.approx(measure_shift(source, target).radius, rel=0.05)


def test_a_changed_mix_of_categories_needs_the_bernoulli_radius():
    source = normals(2000, 0).assign(site=["old"] * 1600 + ["new"] * 400)
    target = normals(1000, 1).assign(site=["old", "new"] * 500)
    assert measure_shift(source, target).radius == pytest.approx(1.25, rel=0.03)
    largest = measure_shift(source[["site"]], target, math.inf).radius
    assert largest == pytest.approx(2.5, rel=0.08)  # the largest of five folds' estimates


def test_weights_can_undo_a_shift():
    target = normals(1000, 1, 0.5)
    undone = measure_shift(normals(1000, 0), target, target_weight=np.exp(-0.5 * target["c"]))
    assert undone.radius < 1.01 < measure_shift(normals(1000, 0), target).radius


def test_chance_is_seldom_taken_for_a_shift():
    shifts = [measure_shift(normals(300, seed), normals(50, 100 + seed)) for seed in range(20)]
    assert sum(shift.radius == 1 for shift in shifts) >= 15
    assert max(shift.radius for shift in shifts) < 1.2
    assert not any(shift.notes for shift in shifts)


def test_a_target_outside_the_trial_is_named():
    shift = measure_shift(normals(500, 0), normals(50, 1, mean=40))
    assert shift.outside == 1
    assert shift.radius > 3
    assert "outside the trial" in shift.notes[0]
    assert "'c'" in shift.notes[0]
    assert shift.effective_size < 30


def test_smoothing_keeps_distributions_dependence_and_support():
    rng = np.random.default_rng(0)
    group, z = 1.0 * (rng.random(2000) < 0.5), rng.normal(size=(2000, 2))
    rows = np.column_stack([group, np.exp(z[:, 0] + group), z[:, 0] + z[:, 1]])
    drawn, parents = draw_smoothed(rows, 1 + 2 * group, 8000, rng)
    repeated = rows.repeat((1 + 2 * group).astype(int), axis=0)
    assert (drawn[:, 0] == group[parents]).all()
    assert np.isin(drawn[:, 1], rows[:, 1]).all()
    assert len(np.unique(drawn, axis=0)) > 7000
    assert stats.ks_2samp(drawn, repeated).statistic.max() < 0.03
    assert stats.spearmanr(drawn)[0] == pytest.approx(stats.spearmanr(repeated)[0], abs=0.03)


def test_terms_are_recomputed_for_drawn_rows():
    table = normals(60, 0).assign(site=list("xyz") * 20)
    trial = read_trial(table, None, None, effect=table["a"] + 1, terms=["a*site", "spline(b)"])
    rebuilt = with_terms(trial.encoding, trial.plain_features, trial.features[::-1])
    assert rebuilt == pytest.approx(trial.features)


def corrected(rows, change, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x, contrast = rng.normal(size=(rows, 3)), rng.integers(2, size=rows) - 0.5
    surprise = 3 + contrast * change(x) + noise * rng.normal(size=rows)
    evidence = Evidence(x, x[:, 0], contrast, surprise - surprise.mean())
    correction = fit_correction(evidence, Prior(1.0, 1.0, np.arange(3)), np.ones(rows))
    return correction.chance, correction.apply(x, x[:, 0]) - x[:, 0], change(x)


def test_a_large_trial_recovers_the_change_in_effect():
    chance, found, true = corrected(4000, lambda x: 0.7 - x[:, 1])
    assert chance > 0.999
    assert np.std(found - true) < 0.08
    assert found.mean() == pytest.approx(true.mean(), abs=0.08)


@pytest.mark.parametrize("noise", [1.0, 4.0])
def test_noise_alone_calls_for_little_correction(noise):
    fits = [corrected(50, lambda x: 0 * x[:, 0], noise, seed) for seed in range(30)]
    raw_error = 2 * noise / math.sqrt(50)
    assert np.mean([chance > 0.8 for chance, _, _ in fits]) <= 0.2
    assert np.mean([found.mean() ** 2 for _, found, _ in fits]) < raw_error**2 / 3
