"""Fit a rule, judge it on held-out patients, and save the rule and a report."""

from dritr_models import DRITR, cross_evaluate, load_opt, load_rule, write_report

trial = load_opt()  # or read_table("your-trial.xlsx")
X, y = trial[["BL.PD.avg", "BL..BOP", "Age", "Clinic"]], trial["V5.PD.avg"]
rows = {"treatment": trial["Group"], "propensity": 0.5}

estimator = DRITR(arms=("control", "therapy"), higher_is_better=False, cost=0.2).fit(X, y, **rows)
evidence = cross_evaluate(estimator, X, y, **rows)
print(evidence.verdict, estimator.rule_, sep="\n\n")

write_report("report.html", estimator, evidence)
estimator.rule_.save("rule.json")
print(load_rule("rule.json").predict(trial.head()))
