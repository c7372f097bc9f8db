"""Change a model by hand, solve it, and export it for another solver."""

from dritr_models import RobustALearner, describe, export, load_opt, solve

trial = load_opt()
model = RobustALearner("pinball", tau=0.75, higher_is_better=False).build_model(
    trial[["BL.PD.avg", "BL.CAL.avg", "Age"]],
    trial["V5.PD.avg"],
    treatment=trial["Group"] == "therapy",
    propensity=0.5,
)
model.coef["Age"].fix(0)
model.side_constraints.add(model.coef["BL.CAL.avg"] >= model.coef["BL.PD.avg"] / 2)

print(describe(model))
rule = solve(model)
print(rule, rule.solution.objective, sep="\n")
export(model, "model.mps")
