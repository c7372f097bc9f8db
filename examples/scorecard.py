"""A bedside scorecard: whole points, on at most two covariates."""

from dritr_models import AtMost, IntegerPoints, RobustALearner, load_opt

trial = load_opt()
findings = trial.assign(
    deep_pockets=trial["BL.PD.avg"] > 3,
    much_bleeding=trial["BL..BOP"] > 70,
    many_teeth=trial["N.qualifying.teeth"] > 14,
    over_30=trial["Age"] > 30,
)[["deep_pockets", "much_bleeding", "many_teeth", "over_30"]]

POINT = 0.1  # mm of pocket depth
card = RobustALearner(
    "pinball",
    arms=("control", "therapy"),
    higher_is_better=False,
    cost=0.3,
    edits=[IntegerPoints(limit=5, step=POINT), AtMost(2)],
).fit(findings, trial["V5.PD.avg"], treatment=trial["Group"], propensity=0.5)

print((card.coef_ / POINT).round().astype(int).to_string())
print(f"Treat above {-card.intercept_ / POINT:.1f} points.")
