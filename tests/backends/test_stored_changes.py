"""An instance stores just what code changed, whatever the order of the edits."""

import numpy as np
import pytest

from dritr_models import Instance, LinearConstraint, RobustALearner, solve
from dritr_models.studies.designs import study_one


def test_code_before_a_record_stores_only_its_own_changes():
    def limits(model):
        model.side_constraints.add(model.coef["x1"] + model.coef["x2"] <= np.int64(-1))
        model.coef["x2"].setlb(np.float32(-0.5))
        model.coef["x3"].fix(np.int64(1))

    trial = study_one(40, seed=0)
    learner = RobustALearner("pinball", edits=[limits, LinearConstraint({"x1": 1}, upper=0)])
    model = learner.build_model(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
    instance = Instance.from_model(model)
    assert list(instance.changes.constraints) == ["side_constraints[1]"]
    assert not instance.changes.removed
    assert instance.solve().solution.objective == pytest.approx(solve(model).solution.objective)
