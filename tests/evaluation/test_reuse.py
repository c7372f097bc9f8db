"""Rows that a rule was fitted on are known for what they are."""

import numpy as np
import pandas as pd
import pytest
from small_trials import draw, fit

from dritr_models import evaluate, load_rule

TRIAL, FRESH = draw(400), draw(300, 1)


def is_in_sample(rule, *trials):
    X, y, arm = (pd.concat(parts, ignore_index=True) for parts in zip(*trials, strict=True))
    return evaluate(rule, X, y, treatment=arm).in_sample


@pytest.mark.parametrize("binary", [False, True])
def test_a_saved_rule_knows_its_discrete_rows(binary, tmp_path):
    def answers(seed):
        rng = np.random.default_rng(seed)
        X, y = pd.DataFrame(rng.integers(5, size=(200, 25))).add_prefix("q"), rng.normal(size=200)
        return X, pd.Series(1.0 * (y > 0) if binary else y), pd.Series(rng.integers(2, size=200))

    own = answers(0)
    fit("auto", *own, loss="squared").rule_.save(tmp_path / "rule.json")
    rule = load_rule(tmp_path / "rule.json")
    assert is_in_sample(rule, [part[::-1] for part in own])
    assert is_in_sample(rule, answers(1), own, answers(2))
    assert not is_in_sample(rule, answers(1), answers(2))


def test_a_minority_of_fitting_rows_is_noticed():
    assert is_in_sample(fit("huber", *TRIAL), FRESH, [part[:80] for part in TRIAL])


def test_target_outcomes_that_calibration_used_are_not_fresh():
    target = dict(zip(("target", "target_y", "target_treatment"), FRESH, strict=True))
    used = fit("calibrated", *TRIAL, rows=target, candidates="paper")
    assert is_in_sample(used, FRESH) and is_in_sample(used.rule_, FRESH)
    unused = fit("calibrated", *TRIAL, rows={"target": FRESH[0]}, candidates="paper")
    assert not is_in_sample(unused, FRESH) and not is_in_sample(unused.rule_, FRESH)
