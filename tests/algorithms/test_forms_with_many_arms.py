"""The exact and joint models with three arms, against enumeration and the risk's definition."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from solver_support import need

import dritr_models as dm

ARMS = ["a", "b", "c"]
pytestmark = pytest.mark.filterwarnings("ignore::dritr_models.DritrWarning")


def case(n, p, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, p)), columns=[f"x{j}" for j in range(p)])
    return X, pd.DataFrame(rng.normal(size=(n, 3)), columns=ARMS)


def risk(rewards, arms, c=1.0):
    """The mean of the worst 1 / c of the centred losses."""
    table = rewards.to_numpy()
    second, best = np.sort(table)[:, -2:].T
    loss = (best + second - 2 * table[np.arange(len(table)), arms]) / np.mean(best - second)
    return min(eta + c * np.maximum(loss - eta, 0).mean() for eta in loss)


def is_linear(X, arms):
    rows = np.column_stack([np.ones(len(X)), X])
    leads = [
        np.kron(np.eye(3)[rival] - np.eye(3)[arm], row)
        for row, arm in zip(rows, arms, strict=True)
        for rival in {0, 1, 2} - {arm}
    ]
    return linprog(0 * leads[0], leads, -np.ones(len(leads)), bounds=(None, None)).success


def enumerated(X, rewards, c=1.0, allows=lambda arms: True):
    patterns = filter(allows, map(np.array, product(range(3), repeat=len(X))))
    ranked = sorted(patterns, key=lambda arms: risk(rewards, arms, c))
    return risk(rewards, next(arms for arms in ranked if is_linear(X, arms)), c)


def decisions(fit, X):
    return np.array([fit.rule_.arms.index(label) for label in fit.predict(X)])


def exact(X, rewards, c=1.0, **parameters):
    fit = dm.DRITR(c=c, k=math.inf, alpha=0.1, algorithm="exact", **parameters)
    fit.fit(X, rewards=rewards)
    assert fit.solution_.status == "optimal"
    assert fit.solution_.objective == pytest.approx(risk(rewards, decisions(fit, X), c), abs=1e-6)
    return fit


@pytest.mark.parametrize(("p", "c", "seed"), [(1, 1, 0), (2, 1, 1), (2, 2, 2), (1, 1.5, 3)])
def test_the_exact_rule_equals_enumeration(p, c, seed):
    X, rewards = case(7, p, seed)
    assert exact(X, rewards, c).solution_.objective == pytest.approx(enumerated(X, rewards, c))


def test_the_exact_rule_for_regret_equals_enumeration():
    X, rewards = case(6, 1, 10)
    regrets = rewards.max(axis=1).to_numpy()[:, None] - rewards.to_numpy()

    def worst_half(arms):
        return np.sort(regrets[range(6), arms])[3:].mean()

    fit = dm.DRITR(c=2, k=math.inf, alpha=0.1, algorithm="exact", risk="regret")
    ranked = sorted(product(range(3), repeat=6), key=worst_half)
    best = next(arms for arms in ranked if is_linear(X, arms))
    assert worst_half(decisions(fit.fit(X, rewards=rewards), X)) == pytest.approx(worst_half(best))


def test_rules_outside_the_margin_are_found():
    X, rewards = case(7, 1, 5)
    X.loc[0, "x0"] = 1e6
    best = enumerated(X.rank(), rewards)
    assert exact(X, rewards, missing_codes=[]).solution_.objective == pytest.approx(best)


@pytest.mark.parametrize("budget", [{"b": 0.15, "c": 0.3}, 0.3])
def test_budgets_hold_in_the_exact_model(budget):
    def allows(arms):
        if budget == 0.3:
            return np.mean(arms > 0) <= 0.3
        return np.mean(arms == 1) <= 0.15 and np.mean(arms == 2) <= 0.3

    X, rewards = case(7, 2, 4)
    rewards["a"] -= 1
    fit = exact(X, rewards, 1.5, budget=budget, arms=ARMS)
    assert allows(decisions(fit, X))
    assert fit.solution_.objective == pytest.approx(enumerated(X, rewards, 1.5, allows))


def test_a_rate_gap_holds_in_the_exact_model():
    def allows(arms):
        return all(abs(np.mean(arms[:3] == a) - np.mean(arms[3:] == a)) <= 0.2 for a in range(3))

    X, rewards = case(7, 2, 6)
    grouped = X.assign(group=list("uuuvvvv"))
    fit = exact(grouped, rewards, edits=[dm.RateGap("group", 0.2, blind=True)])
    assert fit.solution_.objective == pytest.approx(enumerated(X, rewards, allows=allows))
    assert fit.solution_.objective > enumerated(X, rewards)


def test_edits_hold_in_the_proof():
    X, rewards = case(7, 2, 7)
    fit = exact(X, rewards, edits=[dm.Fix("x1", 0)])
    assert fit.solution_.objective == pytest.approx(enumerated(X[["x0"]], rewards))


def test_whole_points_for_three_arms_equal_enumeration():
    def whole(model):
        for variable in model.coef.values():
            variable.domain, variable.bounds = pyo.Integers, (-1, 1)

    X, rewards = case(7, 1, 8)
    x, cuts = X["x0"].to_numpy(), np.linspace(-6, 6, 97)
    intercepts = np.array([(0, b, c) for b in cuts for c in cuts])
    patterns = {
        tuple(arms)
        for slopes in product([0], (-1, 0, 1), (-1, 0, 1))
        for arms in np.unique((intercepts[:, None] + np.outer(x, slopes)).argmax(axis=2), axis=0)
    }
    best = min(risk(rewards, list(arms)) for arms in patterns)
    assert exact(X, rewards, edits=[whole]).solution_.objective == pytest.approx(best)


def test_the_order_of_the_arms_changes_no_exact_decision():
    X, rewards = case(8, 1, 9)
    assert (exact(X, rewards).predict(X) == exact(X, rewards[["c", "a", "b"]]).predict(X)).all()


@pytest.mark.parametrize(("c", "k"), [(1, 2), (1.5, 2), (1.3, 3), (1.5, math.inf)])
def test_the_joint_model_is_the_smoothed_risk(c, k):
    need("ipopt")
    X, rewards = case(40, 2, 0)
    rewards += X.to_numpy() @ [[0, 1, -1], [0, 1, 1]]
    start = dm.DRITR(c=c, k=k, alpha=0.3).fit(X, rewards=rewards).solution_.objective
    joint = dm.DRITR(c=c, k=k, alpha=0.3, algorithm="joint")
    model = joint.build_model(X, rewards=rewards)
    assert pyo.value(model.objective) == pytest.approx(start)
    # The solver's own objective would be lower if it could gain from an inflated excess.
    assert dm.solve(model).solution.objective == pytest.approx(start, abs=1e-3)
    assert joint.fit(X, rewards=rewards).solution_.objective == pytest.approx(start, abs=1e-3)
