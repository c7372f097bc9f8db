"""The joint NLP, the exact MILP, each iteration's majorant, and a rule's worst-case problem."""

import math
from itertools import combinations, product

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from solver_support import need

from dritr_models import (
    DRITR,
    EditError,
    InputError,
    Sign,
    build_worst_case,
    solve,
    solve_worst_case,
    worst_case,
)


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return X, (X.b - X.a**3 + 2 * X.a + rng.normal(size=n)).to_numpy()


@pytest.mark.parametrize("solver", ["ipopt", "pounce"])
@pytest.mark.parametrize(("c", "k"), [(1, 2), (1.3, 2), (1.3, 3), (1.2, 1.5), (1.5, math.inf)])
def test_the_joint_model_confirms_bsum(solver, c, k):
    need(solver)
    X, effect = draw(120)
    bsum = DRITR(c, k, 0.05).fit(X, effect=effect).solution_
    model = DRITR(c, k, 0.05).build_model(X, effect=effect, form="joint")
    assert pyo.value(model.objective) == pytest.approx(bsum.objective, abs=1e-8)
    joint = solve(model, solver).solution
    assert (joint.solver, joint.status, joint.model_class) == (solver, "stationary", "NLP")
    assert joint.objective == pytest.approx(bsum.objective, abs=1e-4)


def test_the_joint_algorithm_takes_an_edit_on_eta():
    X, effect = draw(80)
    free = DRITR(1.3, alpha=0.05, algorithm="joint").fit(X, effect=effect).solution_
    edits = [Sign("a", "+"), lambda model: model.eta.setlb(0.5)]
    held = DRITR(1.3, alpha=0.05, algorithm="joint", edits=edits).fit(X, effect=effect)
    assert (held.solution_.form, free.form) == ("joint", "joint")
    assert held.coef_.a >= 0 and held.solution_.objective > max(free.objective, 0.5)
    with pytest.raises(EditError, match="algorithm='joint'"):
        DRITR(1.3, alpha=0.05, edits=edits).fit(X, effect=effect)


def test_each_iterations_majorant_touches_the_risk_and_descends():
    X, effect = draw(80)
    learner = DRITR(1.3, alpha=0.05, accelerate=False)
    heights = []
    for iteration in (0, 1):
        model = learner.build_model(X, effect=effect, iteration=iteration)
        heights.append(solve(model).solution.objective)
    assert heights[0] > heights[1] >= learner.fit(X, effect=effect).solution_.objective
    with pytest.raises(InputError, match="BSUM took"):
        learner.build_model(X, effect=effect, iteration=10**6)


def every_linear_decision(points):
    """A line through two of the points, with each of the two put on either side."""
    yield from (np.full(len(points), side) for side in (False, True))
    for pair in combinations(range(len(points)), 2):
        across = (points[pair[1]] - points[pair[0]]) @ [[0, 1], [-1, 0]]
        for sign, *sides in product((1, -1), (False, True), (False, True)):
            treats = sign * (points - points[pair[0]]) @ across > 0
            treats[list(pair)] = sides
            yield treats


def tail_mean(losses, c):
    """The mean of the worst 1 / c of the losses."""
    shares = np.diff(np.minimum(c * np.arange(len(losses) + 1) / len(losses), 1))
    return shares @ np.sort(losses)[::-1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("c", [1, 1.6])
def test_the_exact_model_matches_enumeration(c, seed):
    X, effect = draw(14, seed)
    scaled = effect / np.abs(effect).mean()
    best = min(tail_mean(np.where(d, -scaled, scaled), c) for d in every_linear_decision(X.values))
    exact = DRITR(c, math.inf, 0.05, algorithm="exact").fit(X, effect=effect)
    reached = tail_mean(np.where(exact.predict(X) == 1, -scaled, scaled), c)
    solution = exact.solution_
    assert solution.status == "optimal"
    assert [reached, solution.objective, solution.bound] == pytest.approx([best] * 3, abs=1e-7)


@pytest.mark.parametrize("seconds", [0.01, 1.5])
def test_the_exact_model_stops_in_time_with_a_bound(seconds):
    X, effect = draw(600)
    exact = DRITR(1, alpha=0.05, algorithm="exact", time_limit=seconds).fit(X, effect=effect)
    solution, scaled = exact.solution_, effect / np.abs(effect).mean()
    assert solution.status == "time_limit"
    assert solution.objective == pytest.approx(np.where(exact.predict(X), -scaled, scaled).mean())
    assert -1 - 1e-9 <= solution.bound < solution.objective < 0
    assert solution.gap == pytest.approx(solution.objective - solution.bound)


def test_the_exact_model_takes_an_edit_on_decisions():
    X, effect = draw(20)

    def three_treated(model):
        model.side_constraints.add(sum(model.treat.values()) <= 3)

    exact = DRITR(1, alpha=0.05, algorithm="exact", edits=[three_treated]).fit(X, effect=effect)
    allowed = [d for d in every_linear_decision(X.values) if d.sum() <= 3]
    assert effect @ exact.predict(X) == pytest.approx(max(effect @ d for d in allowed))


def test_the_exact_model_is_refused_where_it_is_no_milp():
    X, effect = draw(20)
    with pytest.raises(InputError, match="c=1 or k=inf"):
        DRITR(1.5, 2, algorithm="exact").fit(X, effect=effect)


@pytest.mark.parametrize(("c", "k"), [(1, 2), (1.4, 2), (1.4, 3), (1.2, 1.5), (2, math.inf)])
def test_the_primal_worst_case_equals_the_dual(c, k):
    X, effect = draw(60)
    rule, weights = DRITR(alpha=0.05).fit(X, effect=effect).rule_, 1 + np.arange(60) % 3
    dual = worst_case(np.where(rule.predict(X), effect, -effect), c, k, weights)
    primal = solve_worst_case(build_worst_case(rule, X, effect, c, k, weights))
    assert primal.value == pytest.approx(dual.value, abs=1e-6)
    assert primal.weights == pytest.approx(dual.weights, abs=1e-3)


def test_the_worst_population_can_be_constrained():
    X, effect = draw(60)
    model = build_worst_case(DRITR(alpha=0.05).fit(X, effect=effect).rule_, X, effect, 2, math.inf)
    free = solve_worst_case(model)
    model.side_constraints.add(
        sum(model.share[i] * model.ratio[i] * X.b[i] for i in X.index) == 0.5
    )
    held = solve_worst_case(model)
    assert np.mean(held.weights * X.b) == pytest.approx(0.5)
    assert held.value > free.value
    with pytest.raises(InputError, match="solve_worst_case"):
        solve(model)
