"""How the covariates are coded must change no decision."""

from itertools import combinations

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from small_trials import METHODS, fit

from dritr_models import DRITR


def draw(seed, n=240):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(30, 80, n), "dose": rng.normal(size=n)})
    X["sex"] = rng.permutation(np.arange(n) % 2)  # balanced, so counts alone cannot orient it
    X["site"] = rng.permutation(np.resize(list("abcd"), n))
    arm = rng.integers(0, 2, n)
    effect = (X.age - 55) / 25 + 0.6 * (X.site == "b") - 0.5 * X.sex
    return X, X.dose + (arm - 0.5) * effect + 0.7 * rng.normal(size=n), arm


def recode(X):
    sites = X.site.replace({"a": "z", "c": "aa"})
    return X.assign(age=2020 - X.age, sex=np.where(X.sex, "f", "m"), site=sites).iloc[:, ::-1]


CASES = [(method, {}) for method in METHODS] + [
    ("dr", {"budget": 0.3}),
    ("dr", {"terms": ["age*site", "spline(age)", "sex*dose"]}),
    ("qlearn", {"terms": ["age*site"], "alpha": 0.02}),
    ("huber", {"baseline": "flexible"}),
]


@pytest.mark.parametrize(("method", "parameters"), CASES)
def test_recoding_changes_no_score(method, parameters):
    X, y, arm = draw(len(method))
    target = draw(99, 80)[0].query("age > 50")
    scores = []
    for change in (lambda table: table, recode):
        rows = {"propensity": None} | ({"target": change(target)} if method == "calibrated" else {})
        estimator = fit(method, change(X), y, arm, rows=rows, **parameters)
        scores.append(estimator.decision_function(change(X)))
    assert scores[0].std() > 0
    assert scores[1] == pytest.approx(scores[0], abs=2e-3 * scores[0].std())


def test_a_level_in_one_arm_shares_the_commonest_levels_effect():
    X, y, arm = draw(3)
    X.loc[np.flatnonzero(arm)[:3], "site"] = "rare"
    first, second = (fit("huber", t, y, arm).decision_function(t) for t in (X, recode(X)))
    assert second == pytest.approx(first, abs=1e-4)


def test_the_ridge_penalty_sums_over_all_pairs_of_levels():
    X, y, _ = draw(1)
    X = X[["site"]].replace("d", "a")
    model = DRITR(c=1, alpha=2).build_model(X, effect=y, form="joint")
    for j, value in enumerate([0.3, 1.0, -2.0]):
        model.theta[j].set_value(value)
    levels = dict(
        zip("abc", [0, *model.origin.space.to_original(np.array([0.3, 1, -2]))[1, 1:]], strict=True)
    )
    share = X.site.value_counts(normalize=True)
    pairs = sum(
        share[a] * share[b] * (levels[a] - levels[b]) ** 2 for a, b in combinations("abc", 2)
    )
    assert pyo.value(model.penalty) == pytest.approx(pairs)


def test_actg175_recoded(actg175):
    trial = actg175[actg175.arms.isin([1, 2])]
    names = "age wtkg karnof cd40 cd80 hemo homo drugs race gender str2 symptom"
    X = trial[names.split()]
    recoded = X.assign(age=1992 - X.age, gender=1 - X.gender, race=1 - X.race).iloc[:, ::-1]
    first, second = (
        DRITR(arms=(2, 1)).fit(t, trial.cd420, treatment=trial.arms, propensity=0.5).predict(t)
        for t in (X, recoded)
    )
    assert (first == second).all()
