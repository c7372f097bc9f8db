"""DRITR and BSUM, against the paper's objective written out independently."""

import copy
import math
import pickle

import numpy as np
import pytest
import small_trials
from scipy.optimize import minimize, minimize_scalar
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor

from dritr_models import DRITR, DritrError, DritrWarning, InputError, IntegerPoints, Sign
from dritr_models.studies.designs import mean_shift


def psi(u):
    return np.select([u >= 1, u >= 0, u >= -1], [0, (1 - u) ** 2, 2 - (1 + u) ** 2], 2)


def papers_objective(theta, X, effect, c, k, alpha):
    """Equation (3) of the supplement, minimised over λ and η, on standardised covariates."""
    score, effect = theta[0] + X @ theta[1:], effect / np.abs(effect).mean()
    penalty = alpha * theta[1:] @ theta[1:] / 2
    if c == 1:
        return np.mean(effect * (psi(score) - psi(-score)) / 2) + penalty
    power, largest = 1 if math.isinf(k) else k / (k - 1), np.abs(effect).max()
    losses, chances = np.append(effect, -effect), np.append(psi(score), psi(-score))

    def dual(eta):
        return c * np.mean(np.maximum(losses - eta, 0) ** power * chances) ** (1 / power) + eta

    bounds = (-largest * (c + 1) / (c - 1), largest)
    return minimize_scalar(dual, bounds=bounds, options={"xatol": 1e-11}).fun + penalty


def standardised(n, seed, columns=4):
    trial = mean_shift(n, seed=seed)
    X = trial.X.to_numpy()[:, :columns]
    return (X - X.mean(axis=0)) / X.std(axis=0), trial.effect


@pytest.mark.parametrize("k", [1.25, 2, 3, math.inf])
@pytest.mark.parametrize("c", [1, 1.19, 4, 20])
def test_bsum_descends_to_a_stationary_rule(c, k):
    X, effect = standardised(1000, seed=1)
    fitted = DRITR(c, k, alpha=0.1).fit(X, effect=effect)
    theta, solution = np.append(fitted.intercept_, fitted.coef_), fitted.solution_
    arguments = (X, effect, fitted.c_, k, 0.1)
    assert solution.status == "stationary"
    assert np.all(np.diff(solution.history) <= 0)
    assert solution.history[-1] == pytest.approx(solution.objective, abs=1e-8)
    # Here, chances near 1e-16 can set the risk, and a fifth root magnifies their rounding.
    error = 1e-4 if (c, k) == (20, 1.25) else 1e-7
    assert papers_objective(theta, *arguments) == pytest.approx(solution.objective, abs=error)
    for step in 1e-3 * np.vstack([np.eye(5), -np.eye(5)]):
        assert papers_objective(theta + step, *arguments) > solution.objective - 1e-7
    assert 0.2 < fitted.predict(X).mean() < 0.8


def test_no_start_of_a_general_optimiser_does_better():
    X, effect = standardised(150, seed=2, columns=2)
    objective = DRITR(c=2, alpha=0.1).fit(X, effect=effect).solution_.objective
    starts = np.random.default_rng(0).normal(size=(4, 3))
    rivals = [minimize(papers_objective, start, (X, effect, 2, 2, 0.1)).fun for start in starts]
    assert objective <= min(rivals) + 1e-6


@pytest.mark.parametrize("k", [2, math.inf])
def test_literal_and_plain_paths_reach_the_same_rule(k):
    X, effect = standardised(200, seed=3)
    fast, literal, plain = (
        DRITR(2, k, alpha=0.3, **options).fit(X, effect=effect)
        for options in ({}, {"condense": False}, {"accelerate": False})
    )
    assert literal.solution_.explicit_rows == 200 > fast.solution_.explicit_rows
    assert literal.solution_.objective == pytest.approx(fast.solution_.objective, abs=1e-7)
    assert plain.solution_.objective == pytest.approx(fast.solution_.objective, abs=1e-6)
    assert plain.solution_.iterations > fast.solution_.iterations


def test_a_degenerate_radius_is_lowered_and_reported():
    X, effect = standardised(300, seed=4)
    with pytest.warns(DritrWarning, match="the largest that does"):
        fitted = DRITR(c=20, k=1.1, alpha=0.1).fit(X, effect=effect)
    assert 1 <= fitted.c_ < 20
    assert np.abs(fitted.coef_).max() > 0.1


def test_a_larger_radius_protects_a_shifted_population():
    trial, here, far = (mean_shift(1000, seed=5), *(
        mean_shift(20_000, mu, seed=6) for mu in ((0, 0), (1.958, 1.958))
    ))  # fmt: skip
    standard, robust = (
        model.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
        for model in (DRITR(c=1), DRITR(c=4, alpha=1.0))
    )
    assert here.value(standard.decision_function(here.X)) > 0.9
    assert far.value(robust.decision_function(far.X)) > 7
    assert far.value(standard.decision_function(far.X)) < 4


@pytest.mark.parametrize("k", [2, math.inf])
def test_the_same_call_gives_the_same_rule(k):
    trial = mean_shift(300, seed=7)
    first, second = (DRITR(k=k).fit(trial.X, trial.y, treatment=trial.treatment) for _ in range(2))
    assert first.rule_.policy == second.rule_.policy
    assert pickle.loads(pickle.dumps(first)).rule_ == first.rule_


@pytest.mark.parametrize("effect", [1.0, -1.0, 0.0])
def test_a_constant_effect_gives_a_constant_rule(effect):
    X, _ = standardised(100, seed=8)
    fitted = DRITR(c=3).fit(X, effect=np.full(100, effect))
    assert set(fitted.predict(X)) == {int(effect > 0)}


def test_direction_and_cost_apply_to_a_given_effect():
    X, effect = standardised(200, seed=9)
    plain = DRITR(alpha=0.1).fit(X, effect=effect - 0.5)
    flipped = DRITR(alpha=0.1, higher_is_better=False, cost=0.5).fit(X, effect=-effect)
    assert flipped.coef_.to_numpy() == pytest.approx(plain.coef_.to_numpy())


def test_the_first_edited_step_is_taken_though_it_is_worse():
    X, effect = standardised(200, seed=10)
    for accelerate in (True, False):
        edited = DRITR(c=1, alpha=0.3, edits=[Sign("x1", "-")], accelerate=accelerate)
        assert edited.fit(X, effect=effect).coef_["x1"] <= 0


@pytest.mark.parametrize(
    "model", [RandomForestRegressor(15, min_samples_leaf=10), KNeighborsRegressor(25)]
)
def test_any_regressor_can_be_the_effect_model(model):
    trial = mean_shift(600, seed=11)
    X = trial.X[["x1", "x2"]]
    first, second = (
        DRITR(effect_model=model, alpha=0.1).fit(X, trial.y, treatment=trial.treatment)
        for _ in range(2)
    )
    assert first.effect_model_ == type(model).__name__
    assert trial.value(first.decision_function(X)) > 0.5
    assert first.intercept_ == second.intercept_


def test_an_effect_and_an_effect_model_are_not_both_taken():
    X, effect = standardised(50, seed=12)
    with pytest.raises(DritrError, match="not both"):
        DRITR(effect_model=KNeighborsRegressor()).fit(X, effect=effect)


def test_many_rows_end_stationary_on_all_of_them():
    X, effect = standardised(30_000, seed=13, columns=2)
    fitted = DRITR(c=1.5, alpha=0.1).fit(X, effect=effect)
    theta = np.append(fitted.intercept_, fitted.coef_)
    recomputed = papers_objective(theta, X, effect, 1.5, 2, 0.1)
    assert (fitted.solution_.status, fitted.solution_.rows) == ("stationary", 30_000)
    assert recomputed == pytest.approx(fitted.solution_.objective, abs=1e-7)


def test_patients_held_at_a_score_of_zero_are_not_treated():
    X, effect = standardised(150, seed=14)
    barred = np.flatnonzero(X[:, 1] > 1).tolist()

    def never_treat(model):
        for i in barred:
            model.side_constraints.add(model.score[i] <= 0)

    assert not DRITR(alpha=0.1, edits=[never_treat]).fit(X, effect=effect).predict(X[barred]).any()


def test_an_edit_that_reprices_the_majorant_is_refused():
    def halve(model):
        model.loss.expr *= 0.5

    X, effect = standardised(50, seed=15)
    with pytest.raises(DritrError, match="changes the loss itself"):
        DRITR(alpha=0.1, edits=[halve]).fit(X, effect=effect)


def test_a_scorecard_with_coarse_points_is_not_left_at_zero():
    rng = np.random.default_rng(1)
    X = rng.normal([55, 27], [12, 4], (150, 2))
    effect = 0.08 * (X[:, 0] - 55) - 0.15 * (X[:, 1] - 27) + 0.5 + rng.normal(size=150)
    card = DRITR(c=1, alpha=0.003, edits=[IntegerPoints(step=1)]).fit(X, effect=effect)
    assert card.coef_["x0"] >= 1


@pytest.mark.parametrize("parameters", [{"alpha": np.ones(2)}, {"condense": "False"}, {"k": 1}])
def test_a_bad_parameter_is_named(parameters):
    X, effect = standardised(50, seed=16)
    with pytest.raises(DritrError, match=f"{next(iter(parameters))} must be"):
        DRITR(**parameters).fit(X, effect=effect)


@pytest.mark.parametrize("edits", [[], [Sign("age", "+")]])
def test_one_effect_for_everyone_gives_one_arm_for_everyone(edits):
    X, y, arm = small_trials.draw(200, 3)
    y = y - (arm - 0.5) * small_trials.true_effect(X) + 0.3 * arm
    estimator = small_trials.fit("dr", X, y, arm.map({0: "pill", 1: "drip"}), edits=edits)
    assert estimator.effect_model_ == "constant"
    assert not estimator.coef_.any()
    assert str(estimator.rule_) == "Give everyone drip."


@small_trials.every_method
def test_a_failed_refit_leaves_no_rule(method):
    X, y, arm = small_trials.draw()
    estimator = copy.copy(small_trials.reference(method))
    with pytest.raises(InputError):
        estimator.fit(X, y[:-1].to_numpy(), treatment=arm)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_a_table_of_rewards_is_the_long_form_of_an_effect():
    X = small_trials.draw()[0]
    effect, level = small_trials.true_effect(X), 100 * X.dose
    table = X[[]].assign(drug=level + effect, placebo=level)
    short = DRITR(arms=("placebo", "drug"), cost=0.4).fit(X, effect=effect)
    for rewards in (table, table[["placebo", "drug"]].to_numpy()):
        long = DRITR(arms=("placebo", "drug"), cost=0.4).fit(X, rewards=rewards)
        assert long.decision_function(X) == pytest.approx(short.decision_function(X), abs=1e-5)
    assert DRITR().fit(X, rewards=table).rule_.arms == ("drug", "placebo")
    with pytest.raises(InputError, match="a column for each of the arms 'a', 'b'"):
        DRITR(arms=("a", "b")).fit(X, rewards=table)
