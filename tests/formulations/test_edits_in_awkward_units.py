"""Edits hold, and reach their optimum, however the covariates are scaled."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from mixed_units import EFFECT, FEW, FEW_EFFECTS, X, build, fit
from solver_support import INSTANCES, need

from dritr_models import (
    DRITR,
    AtMost,
    Bounds,
    EditError,
    Fix,
    InfeasibleError,
    Instance,
    IntegerPoints,
    LinearConstraint,
    RobustALearner,
    Sign,
    SolverError,
    export,
    solve,
)
from dritr_models.backends.catalogue import KNOWN


def exact(*edits):
    return DRITR(1, alpha=0.1, algorithm="exact", edits=list(edits))


def least_risk(slopes, table=FEW):
    """The best 0-1 risk over `slopes` and every threshold."""
    scores = table.to_numpy() @ np.transpose(slopes)
    gains = [
        np.where(score > threshold, 1, -1) @ FEW_EFFECTS
        for score in scores.T
        for threshold in [-np.inf, *score]
    ]
    return -max(gains) / np.abs(FEW_EFFECTS).sum()


def test_an_exact_scorecard_matches_enumeration():
    best = least_risk(list(product(range(-5, 6), repeat=2)))
    solution = exact(IntegerPoints()).fit(FEW, effect=FEW_EFFECTS).solution_
    assert solution.status == "optimal" and solution.objective == pytest.approx(best)
    instance = Instance.from_model(exact(IntegerPoints()).build_model(FEW, effect=FEW_EFFECTS))
    assert instance.changes is None and instance.rule.edits == (repr(IntegerPoints()),)
    assert instance.solve().solution.objective == pytest.approx(best)


def test_the_exact_box_makes_room_for_a_change_by_hand():
    model = exact().build_model(FEW, effect=FEW_EFFECTS)
    model.coef["age"].fix(1)
    age, bmi = (np.subtract.outer(column, column).ravel() for column in FEW.to_numpy().T)
    turns = np.unique(-age[bmi != 0] / bmi[bmi != 0])  # the slopes at which two patients swap
    slopes = [turns[0] - 1, *(turns[1:] + turns[:-1]) / 2, turns[-1] + 1]
    rule, best = solve(model), least_risk([(1, slope) for slope in slopes])
    assert rule.coef.age == 1 and rule.solution.objective == pytest.approx(best)


def test_a_score_held_at_zero_is_no_conflict():
    model = exact().build_model(FEW, effect=FEW_EFFECTS)
    model.side_constraints.add(model.score[0] == 0)
    rule = solve(model)
    assert -1e-9 < rule.decision_function(FEW)[0] <= 0 and rule.solution.status == "optimal"
    model.side_constraints.add(model.score[0] >= 1)
    with pytest.raises(InfeasibleError) as caught:
        solve(model)
    assert [line[:16] for line in caught.value.conflict] == ["side_constraints"] * 2


def test_an_exact_scorecard_in_wildly_different_units_matches_enumeration():
    table = X[["age", "platelets"]][:25]
    solution = exact(IntegerPoints(2)).fit(table, effect=FEW_EFFECTS).solution_
    best = least_risk(list(product(range(-2, 3), repeat=2)), table)
    assert solution.status == "optimal" and solution.objective == pytest.approx(best)


@pytest.mark.parametrize("solver", ["ipopt", "scip", "gurobi"])
def test_a_quadratic_constraint_in_tiny_units_holds(solver):
    need(solver)
    ball = fit(lambda m: m.side_constraints.add(m.coef["platelets"] ** 2 <= 1e-12), solver=solver)
    box = fit(Bounds("platelets", -1e-6, 1e-6))
    assert ball.coef_.platelets == pytest.approx(1e-6, rel=1e-4)
    assert ball.solution_.objective == pytest.approx(box.solution_.objective, rel=1e-6)


def test_a_product_in_tiny_units_holds():
    need("scip")

    def opposed(model):
        model.side_constraints.add(model.coef["age"] * model.coef["platelets"] <= 0)

    best = min(
        fit(Sign("age", a), Sign("platelets", b)).solution_.objective for a, b in ("+-", "-+")
    )
    assert fit(opposed, solver="scip").solution_.objective == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("loss", ["pinball", "squared", "huber"])
def test_at_most_finds_a_nearly_collinear_pair(loss):
    draws = np.random.default_rng(0)
    level, change, u, v, noise = draws.normal(size=(5, 200))
    table = pd.DataFrame({"pre": level, "post": level + 0.002 * change, "u": change + u, "v": v})
    arm = draws.integers(0, 2, 200)
    y, delta = (arm - 0.5) * 3 * change + 0.3 * noise, {"delta": 0.5} if loss == "huber" else {}
    searched, pair = (
        RobustALearner(loss, edits=edits, **delta).fit(table, y, treatment=arm, propensity=0.5)
        for edits in ([AtMost(2)], [Fix("u", 0), Fix("v", 0)])
    )
    assert searched.solution_.objective == pytest.approx(pair.solution_.objective, rel=1e-6)


def test_ipopt_reads_the_joint_model_at_infinite_k(tmp_path):
    need("ipopt")
    learner = DRITR(2, math.inf, 0.1, algorithm="joint", solver="ipopt")
    assert learner.fit(X, effect=EFFECT).solution_.status == "stationary"
    export(learner.build_model(X, effect=EFFECT), tmp_path / "m.nl")
    assert "\nV" not in (tmp_path / "m.nl").read_text()


def test_auto_solves_edits_with_abs():
    need("scip")

    def size(model):
        return abs(model.coef["age"]) + abs(model.coef["bmi"])

    diamond = [LinearConstraint({"age": 1, "bmi": sign}, -0.05, 0.05) for sign in (1, -1)]
    kinked = fit(lambda m: m.side_constraints.add(size(m) <= 0.05), loss="huber", delta=1.0)
    linear = fit(*diamond, loss="huber", delta=1.0)
    assert kinked.solution_.objective == pytest.approx(linear.solution_.objective, rel=1e-5)

    def lasso(model):
        model.penalty.expr += abs(model.coef["age"])

    at_zero = fit(Fix("age", 0)).solution_.objective
    assert fit(lasso).solution_.objective == pytest.approx(at_zero, rel=1e-5)


def test_auto_falls_back_on_the_next_solver(monkeypatch):
    need("ipopt")
    need("pounce")
    monkeypatch.setitem(KNOWN, "ipopt", replace(KNOWN["ipopt"], options={"no_such_option": 1}))
    instance = Instance.load(INSTANCES / "qcqp-median-ball.json")
    assert instance.solve().solution.solver == "pounce"
    with pytest.raises(SolverError, match="ipopt"):
        instance.solve("ipopt")


def test_assigning_to_a_coefficient_is_refused():
    def slope(model):
        model.coef["age"] = 0

    def intercept(model):
        model.intercept = 0

    for attempt in (lambda: fit(slope), lambda: fit(intercept), lambda: slope(build().clone())):
        with pytest.raises(EditError, match=r"\.fix\("):
            attempt()
