"""Seeded property tests: what must not change a decision."""

import numpy as np
import pytest
from small_trials import METHODS, draw, fit

CASES = [(method, seed, {}) for seed, method in enumerate(METHODS, start=10)]
CASES += [("dr", 20, {"budget": 0.25}), ("huber", 21, {"budget": 0.25})]


@pytest.mark.parametrize(("method", "seed", "parameters"), CASES)
def test_units_row_order_and_labels_change_no_decision(method, seed, parameters):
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
    assert (decide(-y, 1 - arm, arms=(1, 0), higher_is_better=False) == 1 - expected).all()
    if not parameters:  # a budget is for the second arm alone
        agreement = np.mean(decide(y, 1 - arm) == 1 - expected)
        assert agreement == 1
