"""An ambiguity set of one's own, written in Pyomo on the worst-case model."""

from dritr_models import DRITR, load_opt


def older_but_not_sicker(model):
    def mean(name):
        return sum(model.share[i] * model.ratio[i] * model.x[i, name] for i in model.rows)

    model.side_constraints.add(mean("Age") >= 28)
    model.side_constraints.add(mean("BL.PD.avg") <= 2.9)
    for i in model.rows:
        model.ratio[i].setlb(0.2)  # no kind of patient disappears


trial = load_opt()
estimator = DRITR(
    c=1.5,
    ambiguity=[older_but_not_sicker],
    arms=("control", "therapy"),
    higher_is_better=False,
    cost=0.3,
).fit(
    trial[["BL.PD.avg", "BL..BOP", "Age"]],
    trial["V5.PD.avg"],
    treatment=trial["Group"],
    propensity=0.5,
)
print(estimator.rule_)
