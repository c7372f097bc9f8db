"""A solver's "optimal" counts only with a bound, and a solve leaves the process as it was."""

import gc
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations

import highspy
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from solver_support import INSTANCES, need

from dritr_models import AtMost, Fix, Instance, RobustALearner, solve
from dritr_models.backends import verified
from dritr_models.backends.report import SolverReport, Termination

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 5)), columns=list("abcde"))
ARM = np.arange(60) % 2
Y = (ARM - 0.5) * (X @ [2, -2, 1.5, 1.5, 1]) + 0.3 * RNG.normal(size=60)
WIDE_GAPS = {
    "highs": "mip_rel_gap = 0.9",
    "scip": '"limits/gap" = 5.0',
    "gurobi": "MIPGap = 0.9",
    "cplex": "mip_tolerances_mipgap = 0.9",
    "xpress": "miprelstop = 0.9",
}


def fit(loss, edits=(), **parameters):
    learner = RobustALearner(loss, edits=list(edits), **parameters)
    return learner.fit(X, Y, treatment=ARM, propensity=0.5).solution_


def profile(folder, solver, options):
    (folder / "loose.toml").write_text(f'solver = "{solver}"\n[options]\n{options}\n')
    return folder / "loose.toml"


@cache
def best_pair(loss):
    """The optimum with two covariates, by enumeration."""
    return min(fit(loss, [Fix(name, 0) for name in out]).objective for out in combinations(X, 3))


@pytest.mark.parametrize("condense", [True, False])
@pytest.mark.parametrize(
    ("solver", "loss"), [*((name, "pinball") for name in WIDE_GAPS), ("scip", "squared")]
)
def test_a_wide_gap_is_not_optimal(solver, loss, condense, tmp_path):
    need(solver)
    loose = profile(tmp_path, solver, WIDE_GAPS[solver])
    solution, best = fit(loss, [AtMost(2)], solver=loose, condense=condense), best_pair(loss)
    assert solution.bound is None or solution.bound <= best + 1e-6
    if solution.status == "optimal":
        assert [solution.objective, solution.bound] == pytest.approx([best] * 2, rel=1e-4)


def two_wells():
    """A model whose coefficient of `a` is near -1 or 2. The data favour 2."""
    model = RobustALearner("squared").build_model(X, Y, treatment=ARM, propensity=0.5)
    slope = model.coef["a"]
    slope.bounds = -3, 3
    model.penalty.expr += (slope + 1) ** 2 * (slope - 2) ** 2
    return model


def test_a_wide_gap_on_a_non_convex_model_is_not_optimal(tmp_path):
    need("scip")
    loose = solve(two_wells(), profile(tmp_path, "scip", '"limits/absgap" = 1e9')).solution
    assert loose.status != "optimal"


@pytest.mark.parametrize("reports_a_bound", [False, True])
def test_a_local_solver_proves_nothing_of_a_non_convex_integer_model(reports_a_bound, monkeypatch):
    def local_search(solver, model, form, seconds, start):
        x = np.zeros(len(form.variables))  # a point that is feasible, and far from the best
        form.load_values(x)
        height = form.objective_scale * pyo.value(form.objective)
        return SolverReport(
            Termination.OPTIMAL, "optimal", x, 0.0, "", height if reports_a_bound else None
        )

    model = Instance.load(INSTANCES / "lp-median.json").build_model()
    model.split.deactivate()
    model.whole = pyo.Var(domain=pyo.Integers, bounds=(0, 3))
    model.penalty.expr += pyo.cos(model.whole)
    monkeypatch.setattr(verified, "run_external", local_search)
    monkeypatch.setattr("dritr_models.backends.catalogue._pyomo_finds", lambda _: True)
    solution = solve(model, "bonmin").solution
    assert (solution.model_class, solution.status, solution.bound) == ("MINLP", "feasible", None)


def test_a_convex_quadratic_constraint_gets_a_bound_of_its_own(tmp_path):
    need("ipopt")
    instance = Instance.load(INSTANCES / "qcqp-median-ball.json")
    tolerances = "tol = 1e3\ncompl_inf_tol = 1e3\ndual_inf_tol = 1e3\nmu_init = 1.0"
    best = instance.reference.objective
    tight = instance.solve("ipopt").solution
    loose = instance.solve(profile(tmp_path, "ipopt", tolerances)).solution
    assert tight.status == "optimal" and tight.bound == pytest.approx(best, rel=1e-6)
    assert loose.status == "feasible" and loose.bound <= best + 1e-7 < loose.objective


def test_fits_and_the_users_own_highs_solves_can_alternate():
    for threads in (2, 1, 3):
        assert fit("pinball").status == "optimal"
        highs = highspy.Highs()
        highs.silent()
        highs.setOptionValue("threads", threads)
        highs.maximize(highs.addVariable(ub=4))
        assert highs.getObjectiveValue() == 4
    assert fit("pinball").status == "optimal"


def test_fits_in_threads_leave_the_process_as_it_was():
    def state():
        logger, files = logging.getLogger("pyomo"), [os.fstat(fd).st_ino for fd in (1, 2)]
        logs = list(logger.handlers), logger.level, logger.propagate
        return sys.stdout, sys.stderr, files, logs, dict(os.environ), gc.isenabled()

    solvers = ["ipopt", "scip", "highs", "appsi_highs"] * 2
    need("ipopt")
    need("scip")
    alone, before = fit("pinball").objective, state()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: fit("pinball", solver=name).objective, solvers))
    assert state() == before
    assert found == pytest.approx([alone] * len(solvers), rel=1e-6)
