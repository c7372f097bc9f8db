"""The worst case over a declared set, against sums that are worked out here."""

import numpy as np
import pytest
from scipy import optimize, special
from small_trials import draw, fit, make

from dritr_models import KL, Groups, InputError, Means, cross_evaluate, evaluate

X, y, arm = draw(3000, 1)
FRESH = {"X": X, "y": y, "treatment": arm, "propensity": 0.5}


@pytest.fixture(scope="module")
def result():
    covariates, *rest = draw()
    return evaluate(fit("huber", covariates[["age", "dose"]], *rest), **FRESH)


def test_groups_give_the_worst_group_s_mean(result):
    row = result.worst_case(ambiguity=[Groups("site")]).loc["treat_all", np.inf]
    means = X.assign(score=result.held.scored[:, 1]).groupby("site")["score"].mean()
    assert row["estimate"] == pytest.approx(means.min())
    assert row["low"] < 0.15 < row["high"]


def test_a_divergence_moves_a_normal_mean_as_theory_says(result):
    row = result.worst_case(ambiguity=[KL(0.1)]).loc["treat_all", np.inf]
    assert row["low"] < 0.15 - np.sqrt(0.2) < row["high"] < row["low"] + 0.25
    values = 0.15 + (X.age.to_numpy() - 50) / 10
    dual = optimize.minimize_scalar(
        lambda t: t * (special.logsumexp(-values / t, b=1 / len(X)) + 0.1), bounds=(0.1, 20)
    )
    assert row["estimate"] == pytest.approx(-dual.fun, abs=0.06)


def test_a_known_mean_pins_an_outcome_that_depends_on_it_alone(result):
    older = [Means({"age": 55})]
    row = result.worst_case(ambiguity=older).loc["treat_all"].iloc[0]
    assert row["low"] < 0.65 < row["high"] < row["low"] + 0.3
    assert result.worst_population(ambiguity=older).means.loc["age", "worst"] == pytest.approx(55)


def test_a_wide_divergence_leaves_the_ball_and_its_standard_errors(result):
    both, ball = result.worst_case(1.3, ambiguity=[KL(5)]), result.worst_case(1.3)
    assert both["estimate"].to_numpy() == pytest.approx(ball["estimate"], abs=0.01)
    assert both["se"].to_numpy() == pytest.approx(ball["se"], rel=0.02)


def test_a_rule_s_own_set_is_the_default():
    def older(model):
        ages = (model.share[i] * model.ratio[i] * model.x[i, "age"] for i in model.rows)
        model.side_constraints.add(sum(ages) >= 53)

    covariates, outcome, arms = draw()
    estimator = make("dr", alpha=0.1, ambiguity=[older])
    crossed = cross_evaluate(estimator, covariates, outcome, treatment=arms, folds=2)
    expected = crossed.worst_case(ambiguity=[Means({"age": (53, None)})])
    assert crossed.worst_case().to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-2)
    estimator.fit(covariates, outcome, treatment=arms)
    assert evaluate(estimator, **FRESH).worst_population().means.loc["age", "worst"] > 52.99
    with pytest.raises(InputError, match="older"):
        evaluate(estimator.rule_, **FRESH).worst_case()
