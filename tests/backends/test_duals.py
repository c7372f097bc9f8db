"""Shadow prices against finite differences, and cones and ordered sets in every solver."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import minimize
from solver_support import need

from dritr_models import (
    DRITR,
    AtMost,
    Bounds,
    EditError,
    Fix,
    Instance,
    LinearConstraint,
    RobustALearner,
    export,
    solve,
)

rng = np.random.default_rng(1)
N = 45
X = pd.DataFrame(rng.normal(size=(N, 3)) * [10, 0.1, 1] + [50, 0, 0], columns=["a", "b", "c"])
ARM = rng.permutation(N) % 2
Y = 100 * (X.c + (ARM - 0.5) * ((X.a - 50) / 5 - 15 * X.b + X.c) + rng.normal(size=N) / 2)
DESIGN = {"treatment": ARM, "propensity": 0.5}
SOLVERS = ["highs", "ipopt", "scip", "gurobi", "cplex", "xpress"]


def learner(loss, *edits, **parameters):
    tuning = {"delta": 60.0} if loss == "huber" else {}
    return RobustALearner(loss, edits=list(edits), **tuning, **parameters)


def solution(loss, *edits, **parameters):
    return learner(loss, *edits, **parameters).fit(X, Y, **DESIGN).solution_


def slope(objective, at, step):
    return (objective(at + step) - objective(at - step)) / (2 * step)


def limits(upper=5.0, total=-500.0):
    return (
        Bounds("a", upper=upper),
        LinearConstraint({"b": 1, "c": -2}, lower=total),
        Bounds("c", -1e4),
    )


@pytest.mark.parametrize("loss", ["huber", "pinball"])
def test_prices_match_finite_differences_in_every_solver(loss):
    expected = {
        "coef[a]": slope(lambda x: solution(loss, *limits(upper=x)).objective, 5, 1e-3),
        "side_constraints[1]": slope(
            lambda x: solution(loss, *limits(total=x)).objective, -500, 0.1
        ),
        "coef[c]": 0.0,
    }
    assert expected["coef[a]"] < 0 < expected["side_constraints[1]"]
    for solver, condense in [("highs", False), *((name, True) for name in SOLVERS)]:
        need(solver)
        duals = solution(loss, *limits(), solver=solver, condense=condense).duals
        assert duals.to_dict() == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("algorithm", ["bsum", "joint"])
def test_a_robust_rules_prices_are_those_of_its_risk(algorithm):
    def fit(upper, algorithm="bsum"):
        learner = DRITR(c=1.3, alpha=0.1, algorithm=algorithm, edits=[Bounds("a", upper=upper)])
        return learner.fit(X, effect=(X.a - 50) / 5 - 15 * X.b + Y / 200).solution_

    need("ipopt")
    expected = slope(lambda x: fit(x).objective, 0.02, 2e-4)
    assert fit(0.02, algorithm).duals["coef[a]"] == pytest.approx(expected, rel=5e-3)


def test_a_suffix_is_filled_afresh_and_a_fixed_variable_has_a_price():
    need("ipopt")
    model = learner("huber", *limits()).build_model(X, Y, **DESIGN)
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)

    def objective(value):
        model.coef["c"].fix(value)
        return solve(model).solution.objective

    expected = slope(objective, 30, 0.1)
    model.coef["c"].fix(30)
    duals = solve(model, "ipopt").solution.duals
    assert duals["coef[c]"] == pytest.approx(expected, rel=1e-3)
    assert model.dual[model.side_constraints[1]] == duals["side_constraints[1]"] > 0
    # Raising one outcome costs Huber's slope at its residual.
    slopes = np.clip([model.residual[i]() for i in model.rows], -60, 60) / N
    assert [model.dual[row] for row in model.split.values()] == pytest.approx(slopes, abs=1e-3)
    AtMost(2)(model)
    assert solve(model).solution.duals.empty and not len(model.dual)


SIZES = {"a": 10, "b": 0.1, "c": 1}


def cone(spelling, radius=120.0):
    def edit(model):
        square = sum((size * model.coef[name]) ** 2 for name, size in SIZES.items())
        model.t = pyo.Var(bounds=(0, radius))
        model.s = pyo.Var(bounds=(0, radius))
        model.side_constraints.add(
            {
                "root": lambda: pyo.sqrt(square) <= radius,
                "power": lambda: 2 * model.t >= 2 * square**0.5,
                "ball": lambda: square <= radius**2,
                "squares": lambda: square <= model.t**2,
                "rotated": lambda: square <= model.t * model.s,
            }[spelling]()
        )

    return edit


def least_squares_in_ball(radius):
    scaled = (X - X.mean()).to_numpy() / list(SIZES.values())
    ones = np.column_stack([np.ones(N), scaled])
    design, y = np.column_stack([(ARM - 0.5)[:, None] * ones, ones]), Y.to_numpy() / 100
    inside = {"type": "ineq", "fun": lambda b: (radius / 100) ** 2 - b[1:4] @ b[1:4]}
    found = minimize(
        lambda b: np.mean((y - design @ b) ** 2) / 2, np.zeros(8), constraints=inside, tol=1e-13
    )
    return 1e4 * found.fun


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_a_cone_gives_one_objective_however_it_is_spelled(solver):
    need(solver)
    best, price = least_squares_in_ball(120), slope(least_squares_in_ball, 120, 0.5)
    prices = {
        "root": {"side_constraints[1]": price},
        "power": {"side_constraints[1]": price / 2, "t": price},
        "ball": {"side_constraints[1]": price / 240},
        "squares": {"side_constraints[1]": price / 240, "t": price},
        "rotated": {"side_constraints[1]": price / 240, "t": price / 2, "s": price / 2},
    }
    for spelling, expected in prices.items():
        found = solution("squared", cone(spelling), solver=solver)
        assert (found.model_class, found.status) == ("QCQP", "optimal")
        assert found.objective == pytest.approx(best, rel=1e-5)
        assert found.duals[found.duals != 0].to_dict() == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_an_optimum_at_a_cones_tip(solver):
    def group_lasso(model):
        model.t = pyo.Var(bounds=(0, None))
        model.side_constraints.add((model.coef["b"] / 10) ** 2 + model.coef["c"] ** 2 <= model.t**2)
        model.penalty.expr += 2 * model.t

    need(solver)
    found = solution("pinball", group_lasso, solver=solver)
    without = solution("pinball", Fix("b", 0), Fix("c", 0))
    assert found.objective == pytest.approx(without.objective, rel=1e-5)
    assert found.status == "optimal"


def test_a_cone_on_three_arms_has_one_price_in_every_solver():
    def ball(model):
        square = sum((SIZES[name] * model.coef[arm, name]) ** 2 for arm, name in model.coef)
        model.ball = pyo.Constraint(expr=pyo.sqrt(square) <= 0.6)

    need("scip")
    need("cplex")
    rewards = pd.DataFrame({"x": 0.0, "y": (X.a - 50) / 5 - 15 * X.b + Y / 200, "z": X.c})
    first, second = (
        DRITR(alpha=0.1, edits=[ball], solver=solver).fit(X, rewards=rewards).solution_
        for solver in ("scip", "cplex")
    )
    assert first.objective == pytest.approx(second.objective, rel=1e-5)
    assert first.duals["ball"] == pytest.approx(second.duals["ball"], rel=1e-2)


def test_a_double_cone_is_not_taken_for_a_convex_one():
    def either_sign(model):
        model.side_constraints.add(model.coef["c"] ** 2 <= model.coef["a"] ** 2)

    need("ipopt")
    assert solution("squared", either_sign).model_class == "NLP"


def one_of_three(model):
    model.one = pyo.SOSConstraint(var=model.coef, sos=1)


def kinked_price(model):
    model.coef["c"].bounds = -200, 200
    model.price = pyo.Var()
    model.curve = pyo.Piecewise(
        model.price,
        model.coef["c"],
        pw_pts=[-200, 0, 40, 200],
        f_rule=[20, 0, 3, 4],
        pw_constr_type="EQ",
    )
    model.penalty.expr += model.price


@pytest.mark.parametrize("solver", ["highs", "scip", "gurobi", "cplex", "xpress"])
def test_ordered_sets_match_enumeration(solver):
    def on_piece(low, high, height, rate):
        def edit(model):
            model.penalty.expr += height + rate * (model.coef["c"] - low)

        return solution("pinball", Bounds("c", low, high), edit).objective

    need(solver)
    pairs = [("a", "b"), ("a", "c"), ("b", "c")]
    best = min(solution("pinball", Fix(x, 0), Fix(y, 0)).objective for x, y in pairs)
    assert solution("pinball", one_of_three, solver=solver).objective == pytest.approx(best)
    pieces = [(-200, 0, 20, -0.1), (0, 40, 0, 0.075), (40, 200, 3, 1 / 160)]
    best = min(on_piece(*piece) for piece in pieces)
    assert solution("pinball", kinked_price, solver=solver).objective == pytest.approx(best)


def test_an_ordered_set_follows_changes_by_hand():
    model = learner("pinball").build_model(X, Y, **DESIGN)
    one_of_three(model)
    assert np.count_nonzero(solve(model).coef) == 1
    model.one.deactivate()
    assert np.count_nonzero(solve(model).coef) == 3
    model.free = pyo.Var([1, 2])
    model.two = pyo.SOSConstraint(var=model.free, sos=1)
    with pytest.raises(EditError, match=r"free\[1\].*bound"):
        solve(model)


@pytest.mark.parametrize("edit", [kinked_price, cone("root"), cone("rotated")])
def test_sets_and_cones_survive_files(edit, tmp_path):
    need("scip")
    import pyscipopt

    model, expected = (
        learner("pinball", edit).build_model(X, Y, **DESIGN),
        solution("pinball", edit),
    )
    export(model, tmp_path / "model.json")
    again = Instance.load(tmp_path / "model.json").solve().solution
    assert again.objective == pytest.approx(expected.objective, rel=1e-5)
    export(model, tmp_path / "model.mps")
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(tmp_path / "model.mps"))
    scip.optimize()
    assert scip.getObjVal() == pytest.approx(expected.objective, rel=1e-5)
