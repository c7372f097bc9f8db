"""Options, solver objects and live logs reach the solver, and its limits are respected."""

import pyomo.environ as pyo
import pytest
from sklearn.base import clone
from small_trials import draw, make
from solver_support import need

from dritr_models import (
    InputError,
    Instance,
    IntegerPoints,
    SolverError,
    compare,
    export,
    solve,
)
from dritr_models.backends.catalogue import find_solver, read_options

X, Y, ARM = draw(60)
DESIGN = {"treatment": ARM, "propensity": 0.5}


def fit(**parameters):
    return make("pinball", **parameters).fit(X, Y, **DESIGN)


@pytest.mark.parametrize("solver", ["auto", "highs"])
def test_options_reach_the_solver(solver):
    assert "IPX" not in fit(solver=solver).solution_.log.upper()
    assert "IPX" in fit(solver=solver, solver_options={"solver": "ipx"}).solution_.log.upper()
    with pytest.raises(SolverError, match="no option 'nonsense'"):
        fit(solver=solver, solver_options={"nonsense": 1})


@pytest.mark.parametrize("options", ["threads=1", {1: 2}, {"a": [1]}])
def test_bad_options_are_explained(options):
    with pytest.raises(InputError, match="solver_options must be a dict"):
        fit(solver_options=options)


def test_typed_options_keep_their_kinds():
    options = read_options(["a=1", "b = 1e-3", "limits/c=off", "d=True"])
    assert [(x, type(x)) for x in options.values()] == [
        (1, int), (1e-3, float), ("off", str), (True, bool),
    ]  # fmt: skip
    with pytest.raises(InputError, match="NAME=VALUE"):
        read_options(["threads"])


@pytest.mark.parametrize("solver", ["highs", "scip", "ipopt", "gurobi"])
def test_the_log_is_printed_only_on_request(solver, capfd):
    need(solver)
    fit(solver=solver)
    assert capfd.readouterr().out == ""
    log = fit(solver=solver, verbose=True).solution_.log
    assert max(log.splitlines(), key=len).strip() in capfd.readouterr().out


@pytest.mark.parametrize(
    "name", ["highs", "appsi_highs", "ipopt", "gurobi_direct", "gurobi_persistent", "cplex_direct"]
)
def test_a_pyomo_solver_object_gives_the_answer(name):
    family = name.removeprefix("appsi_").partition("_")[0]
    need(family)
    own = pyo.SolverFactory(name)
    learner = fit(solver=own, time_limit=30)
    assert (learner.solution_.solver, learner.solution_.status) == (family, "optimal")
    assert learner.solution_.objective == pytest.approx(fit().solution_.objective, rel=1e-6)
    assert not dict(own.options.items())
    again = clone(learner).fit(X, Y, **DESIGN)
    assert again.solution_.objective == pytest.approx(learner.solution_.objective, rel=1e-6)


def test_a_solver_object_keeps_its_options_and_its_limits():
    need("ipopt")
    own = pyo.SolverFactory("ipopt")
    own.options["max_iter"] = 1
    with pytest.raises(SolverError, match="no usable answer"):
        fit(solver=own)
    with pytest.raises(SolverError, match=r"cannot solve.*MILP"):
        fit(solver=own, edits=[IntegerPoints(3, 0.1)])
    instance = Instance.from_estimator(make("pinball"), X, Y, **DESIGN)
    table = compare(instance, own, solver_options={"max_iter": 500})
    assert table[["solver", "status"]].values.tolist() == [["ipopt", "optimal"]]
    assert own.options["max_iter"] == 1
    with pytest.raises(InputError, match="SolverFactory"):
        fit(solver=object())


def test_cplex_stopped_by_a_node_limit_keeps_its_best_rule():
    need("cplex")
    wide = X.assign(**{f"z{j}": draw(60, j)[0].dose for j in range(1, 13)})
    model = make("pinball", edits=[IntegerPoints(9, 0.1)]).build_model(wide, Y, **DESIGN)
    stopped = solve(model, "cplex", solver_options={"mip_limits_nodes": 1}).solution
    assert stopped.status == "feasible"
    assert stopped.bound < stopped.objective < 1.1 * stopped.bound


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_glpk_reads_an_exported_file(sense, tmp_path):
    glpk = pytest.importorskip("swiglpk")
    model = make("pinball").build_model(X, Y, **DESIGN)
    model.objective.expr *= int(sense)
    model.objective.sense = sense
    export(model, tmp_path / "model.mps")
    problem = glpk.glp_create_prob()
    assert glpk.glp_read_mps(problem, glpk.GLP_MPS_FILE, None, str(tmp_path / "model.mps")) == 0
    glpk.glp_simplex(problem, None)
    assert glpk.glp_get_obj_val(problem) == pytest.approx(fit().solution_.objective)


@pytest.mark.parametrize(
    ("interface", "name", "option"),
    [("scip_direct", "scip", "limits/gap"), ("appsi_highs", "highs", "mip_rel_gap")],
)
def test_an_object_whose_interface_fails_on_a_qp_gives_way_to_the_built_in(interface, name, option):
    need(name)
    own = pyo.SolverFactory(interface)
    own.options[option] = 0.25
    solver = find_solver(own)
    assert (solver.interface, solver.own, solver.options[option]) == (name, None, 0.25)
