"""Which subjects and evaluations a report takes."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from small_trials import draw, make, reference

from dritr_models import InputError, PolicyTree, cross_evaluate, evaluate, write_report
from dritr_models.report.findings import Findings
from dritr_models.report.text import render_text

TRIAL, FRESH = (
    {"X": X, "y": y, "treatment": arm, "propensity": 0.5} for X, y, arm in (draw(), draw(seed=1))
)


def test_a_report_refuses_the_evaluation_of_something_else(tmp_path):
    fitted = reference("huber")
    others = {
        "rows": cross_evaluate(make("huber"), **FRESH),
        "cost": cross_evaluate(make("huber", cost=0.3), **TRIAL),
        "direction": cross_evaluate(make("huber", higher_is_better=False), **TRIAL),
        "arms": cross_evaluate(make("huber", arms=(1, 0)), **TRIAL),
        "coefficients": evaluate(reference("pinball"), **FRESH),
        "whole result": evaluate(fitted, **FRESH).table,
    }
    for cause, other in others.items():
        with pytest.raises(InputError, match=cause):
            write_report(tmp_path / "report.html", fitted, other)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("estimator", [make("huber"), PolicyTree(1, 20)])
def test_a_report_takes_a_search_over_a_pipeline(estimator, tmp_path):
    trial = TRIAL | {"X": TRIAL["X"][["age", "dose"]]}
    pipeline = Pipeline([("scale", StandardScaler()), ("rule", estimator)])
    search = GridSearchCV(pipeline, {"rule__random_state": [0]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(**trial)
    write_report(tmp_path / "report.html", search, cross_evaluate(search, **trial, folds=2))
    assert "as its pipeline transforms" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("slope", [0.0, 1e-9])
def test_a_constant_rule_is_put_in_words(slope):
    table = np.outer([0, 1], [2776.0, slope, 0.0, 0.0])
    rule = reference("huber").rule_.with_coefficients(table, None)
    text = render_text(Findings.of(rule, evaluate(rule, **FRESH)))
    assert "The rule gives everyone arm 1." in text
    assert "score =" not in text
