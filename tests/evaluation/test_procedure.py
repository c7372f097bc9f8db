"""Which pipelines, searches and arguments can be cross-evaluated."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from small_trials import draw, make

from dritr_models import InputError, cross_evaluate

X, y, arm = draw(400)
TRIAL = {"X": X[["age", "dose"]], "y": y, "treatment": arm, "propensity": 0.5}


def test_a_pipeline_must_transform_its_target():
    steps = [("scale", StandardScaler()), ("rule", make("calibrated", candidates="paper"))]
    data = TRIAL | {"target": draw(300, 1)[0][["age", "dose"]], "folds": 2}
    with pytest.raises(InputError, match="transform_input"):
        cross_evaluate(Pipeline(steps), **data)
    if "transform_input" in Pipeline(steps).get_params():
        piped = cross_evaluate(Pipeline(steps, transform_input=["target"]), **data)
        plain = cross_evaluate(steps[1][1], **data)
        assert np.mean(piped.held.rule.chance == plain.held.rule.chance) > 0.9


@pytest.mark.parametrize(
    "grid",
    [
        {"rule__cost": [1.0]},
        [{"rule__budget": [0.1]}],
        {"rule__tau": [0.2]},
        {"rule__higher_is_better": [False]},
        {"rule": [make("huber", cost=1.0)]},
    ],
)
def test_a_search_may_not_vary_what_is_measured(grid):
    with pytest.raises(InputError, match="no common measure"):
        cross_evaluate(GridSearchCV(Pipeline([("rule", make("huber"))]), grid), **TRIAL)


@pytest.mark.parametrize("argument", [{"cv": 3}, {"weights": np.ones(400)}, {"n_jobs": 0}])
def test_a_wrong_argument_is_named(argument):
    with pytest.raises(InputError, match=next(iter(argument))):
        cross_evaluate(make("huber"), **TRIAL, **argument)
