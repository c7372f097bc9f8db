"""A clinic can afford one of two tests: the rule may use either, but not both."""

import pyomo.environ as pyo
from pyomo.gdp import Disjunction

from dritr_models import RobustALearner
from dritr_models.studies.designs import study_one

trial = study_one(200, seed=0)


def one_test(model):
    first, second = model.coef["x1"], model.coef["x2"]
    first.bounds = second.bounds = -20, 20  # the transformation takes its big-M from these
    model.tests = pyo.Block()
    model.tests.either = Disjunction(expr=[[first == 0], [second == 0]])
    pyo.TransformationFactory("gdp.bigm").apply_to(model.tests)


learner = RobustALearner("pinball", edits=[one_test])
learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
print(learner.rule_)
print(learner.solution_.model_class, learner.solution_.status)
