"""Seeded property tests: what must not change a decision."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from small_trials import METHODS, draw, fit, true_effect

from dritr_models.core.checks import seed_from
from dritr_models.nuisance.rewards import find_rewards

CASES = [(method, seed, {}) for seed, method in enumerate(METHODS, start=10)]
CASES += [("dr", 20, {"budget": 0.25}), ("huber", 21, {"budget": 0.25})]


@pytest.mark.parametrize(("method", "seed", "parameters"), CASES)
def test_units_order_and_labels_change_no_decision(method, seed, parameters):
    X, y, arm = draw(120, seed)
    target, rng = draw(60, seed + 100)[0], np.random.default_rng(seed)

    def decide(y=y, arm=arm, change=lambda table: table, **more):
        rows = {"target": change(target)} if method == "calibrated" else {}
        estimator = fit(method, change(X), y, arm, rows=rows, **parameters, **more)
        return estimator.predict(change(X).sort_index())

    def rescale(table):
        return table.assign(age=age * (table.age + 80), dose=dose * table.dose)

    expected, (age, dose, outcome) = decide(), 10 ** rng.uniform(-4, 4, 3)
    assert (decide(outcome * (y - 30), change=rescale) == expected).all()
    assert (decide(change=lambda table: table.sample(frac=1, random_state=seed)) == expected).all()
    assert (decide(change=lambda table: table.add_suffix(" (baseline)")) == expected).all()
    assert (decide(change=lambda table: table.iloc[:, ::-1]) == expected).all()
    assert (decide(-y, 1 - arm, arms=(1, 0), higher_is_better=False) == 1 - expected).all()
    if not parameters:  # a budget is for the second arm alone
        agreement = np.mean(decide(y, 1 - arm) == 1 - expected)
        assert agreement == 1


def test_a_budget_with_no_sign_of_a_difference_ranks_by_ridge():
    X, y, arm = draw(200, 3)
    y = y - (arm - 0.5) * true_effect(X) + 2 * arm
    first = fit("dr", X, y, arm, budget=0.3)
    assert first.effect_model_ == "constant"
    assert any("no difference between patients" in note for note in first.notes_)
    assert first.predict(X).sum() == 60
    ridge = make_pipeline(StandardScaler(), Ridge(len(X)))
    table = X.assign(site=X.site == "south")
    ranking = ridge.fit(
        table, np.diff(find_rewards(first.trial_, seed_from(0)).scores)[:, 0]
    ).predict(table)
    assert np.corrcoef(ranking, first.decision_function(X))[0, 1] == pytest.approx(1)
    assert not fit("dr", X, y, arm, budget=1.0).notes_


def test_slopes_of_rounding_size_do_not_decide_who_is_treated():
    X, y, arm = draw(200, 3)
    estimator = fit("dr", X, y + 3 * arm, arm, alpha=1e8, budget=0.3)
    score = estimator.decision_function(X)
    assert score.std() > 0.1 and np.corrcoef(score, true_effect(X))[0, 1] > 0.9
    assert (score > 0).sum() == 60
