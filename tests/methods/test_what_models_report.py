"""What every method passes on from its models: gains, steps, and tuning under an edited loss."""

import numpy as np
import pytest
from small_trials import draw, fit, true_effect

from dritr_models import PenalizedQLearner, Shrink


@pytest.mark.parametrize("method", ["dr", "huber"])
def test_a_budget_says_what_one_more_percent_would_gain(method):
    X, y, arm = draw(2000)
    solution = fit(method, X, y, arm, budget=0.2).solution_
    expected = np.quantile(true_effect(X), 0.795) / 100
    assert solution.gain_per_percent == {"1": pytest.approx(expected, rel=0.1)}
    assert len(solution.steps) and solution.duals.empty
    assert fit(method, X, y, arm, budget=0.9).solution_.gain_per_percent == {"1": 0}


def test_an_edit_reads_the_data_under_a_budget():
    def oldest_gain(model):
        oldest = max(model.rows, key=lambda i: model.x[i, "age"])
        model.side_constraints.add(model.score[oldest] >= 8)

    X, y, arm = draw()
    learner = fit("huber", X, y, arm, budget=0.2, edits=[oldest_gain])
    assert learner.decision_function(X)[X.age.argmax()] > 8 - 1e-6
    assert learner.predict(X).mean() <= 0.2


def test_the_lassos_penalty_is_tuned_under_an_edited_loss():
    def pulled(model):
        model.loss.expr += 100 * model.coef["age"] ** 2

    X, y, arm = draw(40)
    by_loss, by_penalty = (
        PenalizedQLearner(edits=[edit]).fit(X, y, treatment=arm, propensity=0.5).rule_.settings
        for edit in (pulled, Shrink("age", 100))
    )
    assert by_loss["alpha"] == by_penalty["alpha"]


def test_a_joint_fit_is_tuned_under_its_edits_and_lists_bsum_first():
    seen = set()

    def watch(model):
        model.loss.expr += model.coef["dose"] ** 2
        seen.add(len(model.rows))

    steps = fit("dr", *draw(30), algorithm="joint", edits=[watch]).solution_.steps
    assert steps.form.unique().tolist() == ["majorant", "joint"] and min(seen) < 30


def test_solver_settings_and_prices_on_the_command_line(dritr):
    X, y, arm = draw()
    X.assign(y=y, arm=arm).to_csv("trial.csv", index=False)
    fitting = "fit trial.csv --outcome y --treatment arm --covariates age,dose --method pinball"
    more = "--no-verdict --sign age - --solver-option solver=ipx --verbose"
    result = dritr(*fitting.split(), *more.split())
    assert "coef[age]" in result.stdout and "IPX" in result.stderr.upper()
