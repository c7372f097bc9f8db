"""Guard against outcomes far below their fit: a penalty on the mean of the worst tenth."""

import pyomo.environ as pyo

from dritr_models import RobustALearner
from dritr_models.studies.designs import study_one

trial = study_one(200, seed=0)
TAIL, PRICE = 0.1, 0.2


def tail_penalty(model):
    """The conditional value at risk of the shortfall, after Rockafellar and Uryasev (2000)."""
    model.cutoff = pyo.Var()
    model.beyond = pyo.Var(model.rows, bounds=(0, None))
    for i in model.rows:
        model.side_constraints.add(model.beyond[i] >= -model.residual[i] - model.cutoff)
    total = sum(model.weight[i] for i in model.rows)
    excess = sum(model.weight[i] * model.beyond[i] for i in model.rows) / total
    model.penalty.expr += PRICE * (model.cutoff + excess / TAIL)


learner = RobustALearner("pinball", edits=[tail_penalty])
learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
print(learner.rule_)
print(learner.solution_.steps)
