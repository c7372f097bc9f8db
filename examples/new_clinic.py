"""Learn at three clinics, for the patients of a fourth, and then test the rule there."""

from dritr_models import CalibratedDRITR, evaluate, load_opt

trial = load_opt()
source, target = trial[trial["Clinic"] != "KY"], trial[trial["Clinic"] == "KY"]
covariates = ["BL.PD.avg", "BL..BOP", "Age"]

estimator = CalibratedDRITR(arms=("control", "therapy"), higher_is_better=False, cost=0.3).fit(
    source[covariates],
    source["V5.PD.avg"],
    treatment=source["Group"],
    propensity=0.5,
    target=target[covariates],
)
print(estimator.calibration_)
print(evaluate(estimator, target, "V5.PD.avg", treatment="Group", propensity=0.5).table)
