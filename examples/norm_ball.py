"""Keep a rule near a published one: a second-order cone, and what its radius costs."""

import pyomo.environ as pyo

from dritr_models import RobustALearner
from dritr_models.studies.designs import study_one

trial = study_one(300, seed=0)
PUBLISHED, RADIUS = {"x1": 1.0, "x2": -1.0, "x3": 0.0}, 0.5


def near_published(model):
    distance = pyo.sqrt(sum((model.coef[name] - b) ** 2 for name, b in PUBLISHED.items()))
    model.ball = pyo.Constraint(expr=distance <= RADIUS)


learner = RobustALearner("huber", edits=[near_published])
learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
print(learner.rule_)
print(f"A radius larger by 0.01 changes the loss by {0.01 * learner.solution_.duals['ball']:.5f}.")
