"""A rule for a clinic that is known only from the baseline table of its own report."""

from dritr_models import DRITR, Means, load_opt

trial = load_opt()
covariates = ["BL.PD.avg", "BL..BOP", "Age"]

# Older women, with deeper pockets than the trial's. A range allows for the table's own error.
clinic = Means({"Age": (28, 30), "BL.PD.avg": 3.1})

estimator = DRITR(ambiguity=[clinic], arms=("control", "therapy"), higher_is_better=False, cost=0.3)
estimator.fit(trial[covariates], trial["V5.PD.avg"], treatment=trial["Group"], propensity=0.5)
print(f"It aims for {estimator.rule_.aim}.")
print(estimator.rule_)
