"""One conformance suite for every solver, and how solvers are chosen and found."""

import json
import os
import shutil
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pyomo.environ as pyo
import pytest
from solver_support import INSTANCES, ROOT, need

from dritr_models import (
    AtMost,
    InfeasibleError,
    InputError,
    Instance,
    LicenceError,
    RobustALearner,
    Sign,
    SolverError,
    solve,
)
from dritr_models.backends import catalogue, verified
from dritr_models.backends.catalogue import KNOWN, ModelClass, find_solver
from dritr_models.backends.matrix import read_model
from dritr_models.studies.designs import study_one

CLASSES = {path.stem: path.stem.split("-")[0].upper() for path in sorted(INSTANCES.glob("*.json"))}
PAIRS = [(s, name) for s in KNOWN for name in CLASSES if CLASSES[name] in KNOWN[s].classes]


@cache
def load(name):
    return Instance.load(INSTANCES / f"{name}.json")


def fit(n=200, loss="huber", **parameters):
    trial = study_one(n, seed=0)
    learner = RobustALearner(loss, **parameters)
    return learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)


def test_the_instances_cover_every_class():
    assert set(CLASSES.values()) == set(get_args(ModelClass))
    assert {name: read_model(load(name).build_model()).model_class for name in CLASSES} == CLASSES


@pytest.mark.parametrize(("solver", "name"), PAIRS)
def test_every_solver_reaches_the_reference(solver, name):
    need(solver)
    rule, violation = load(name).attempt(solver, 60)
    assert rule.solution.solver == solver
    assert rule.solution.objective == pytest.approx(load(name).reference.objective, abs=1e-6)
    assert violation <= 2e-6
    if CLASSES[name] != "NLP":
        assert rule.solution.status == "optimal"


@pytest.mark.parametrize("solver", KNOWN)
def test_every_solver_fits_and_keeps_its_log(solver, capfd):
    need(solver)
    ours, default = (fit(edits=[Sign("x2", "+")], solver=name) for name in (solver, "auto"))
    assert ours.solution_.solver == solver and ours.solution_.log
    assert ours.solution_.objective == pytest.approx(default.solution_.objective, rel=1e-6)
    assert ours.coef_.to_numpy() == pytest.approx(default.coef_.to_numpy(), abs=2e-3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("solver", KNOWN)
def test_every_solver_reports_infeasible_and_unbounded_models(solver):
    need(solver)
    model = load("lp-epsilon-sign").build_model()
    model.side_constraints.add(model.coef["x2"] <= -1)
    with pytest.raises(InfeasibleError, match=r"coef\[x2\] >= 0"):
        solve(model, solver)
    assert model.coef["x2"].value is None
    model = load("lp-median").build_model()
    model.penalty.expr -= 100 * model.coef["x1"]
    with pytest.raises(SolverError, match="without limit"):
        solve(model, solver)


@pytest.mark.parametrize("solver", [name for name in KNOWN if "MILP" in KNOWN[name].classes])
def test_every_integer_solver_takes_a_start_and_proves_a_bound(solver):
    need(solver)
    solution = load("milp-standard-exact").solve(solver).solution
    expected = load("milp-standard-exact").reference.objective
    assert [solution.objective, solution.bound] == pytest.approx([expected] * 2, abs=1e-6)
    assert np.count_nonzero(fit(60, "pinball", edits=[AtMost(1)], solver=solver).coef_) == 1


@pytest.mark.parametrize("solver", ["gurobi", "cplex", "xpress"])
def test_a_licence_limit_has_its_own_error(solver):
    need(solver)
    try:
        solution = fit(1300, solver=solver, condense=False).solution_
    except LicenceError as error:
        assert f"licence of {solver} does not cover" in str(error)
    else:  # a full licence
        assert solution.objective == pytest.approx(fit(1300).solution_.objective, rel=1e-6)


def test_a_long_scip_log_does_not_hang(tmp_path):
    profile = tmp_path / "talkative.toml"
    profile.write_text('solver = "scip"\n[options]\n"display/freq" = 1\n"display/lpinfo" = true\n')
    assert len(load("milp-dr-exact").solve(profile).solution.log) > 2**16


def test_a_search_with_no_time_limit_still_ends(monkeypatch):
    monkeypatch.setattr(verified, "SEARCH_SECONDS", 0.5)
    trial = study_one(400, seed=0)
    model = RobustALearner("squared").build_model(trial.X, trial.y, treatment=trial.treatment)
    hard = np.random.default_rng(0).integers(100, size=(5, 40))
    model.pick, model.miss = pyo.Var(range(40), domain=pyo.Binary), pyo.Var(bounds=(0, None))
    for row, sign in ((row.tolist(), sign) for row in hard for sign in (1, -1)):
        total = sum(a * x for a, x in zip(row, model.pick.values(), strict=True))
        model.side_constraints.add(sign * (total - sum(row) // 2) <= model.miss)
    model.objective.expr = model.miss
    with pytest.warns(UserWarning, match="reached a time limit"):
        assert solve(model).solution.status == "time_limit"


def test_a_wrong_answer_called_optimal_is_refused(tmp_path):
    profile = tmp_path / "hasty.toml"
    loose = ("tol", "compl_inf_tol", "dual_inf_tol", "constr_viol_tol")
    profile.write_text('solver = "pounce"\n[options]\n' + "".join(f"{x} = 1e3\n" for x in loose))
    with pytest.raises(SolverError, match="hasty gave no usable answer"):
        load("lp-median").attempt(profile, None)


def test_any_pyomo_name_is_accepted():
    assert load("lp-median").solve("appsi_highs").solution.objective == pytest.approx(
        load("lp-median").reference.objective
    )
    with pytest.raises(SolverError, match="'no_such_solver' was not found"):
        load("lp-median").solve("no_such_solver")


def test_auto_names_the_solver_to_install(monkeypatch):
    monkeypatch.setattr(catalogue, "_has_module", lambda name: name == "highspy")
    with pytest.raises(SolverError, match=r"MIQP.*pip install pyscipopt"):
        fit(edits=[lambda model: setattr(model.coef["x1"], "domain", pyo.Integers)])


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("solver = ", InputError, "Cannot read solver profile"),
        ('solver = "highs"\nspeed = 3', InputError, "speed"),
        ('solver = "highs"\nexecutable = "x"', InputError, "has none"),
        ('solver = "highs"\n[options]\nspeed = 3', SolverError, "no option 'speed'"),
        ('solver = "scip"\n[options]\nspeed = 3', SolverError, "no option 'speed'"),
    ],
)
def test_a_bad_profile_is_explained(tmp_path, text, error, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(error, match=message):
        load("lp-median").solve(tmp_path / "mine.toml")


def test_there_is_a_profile_for_every_known_solver():
    profiles = [find_solver(path) for path in (ROOT / "solvers").glob("*.toml")]
    assert {p.name: replace(p, options={}) for p in profiles} == {
        name: replace(solver, options={}) for name, solver in KNOWN.items()
    }


@pytest.mark.skipif(os.name == "nt", reason="links an executable")
def test_ipopt_is_found_in_the_idaes_folder(tmp_path, monkeypatch):
    need("ipopt")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ipopt").symlink_to(KNOWN["ipopt"].executable)
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    monkeypatch.setattr("sys.prefix", str(tmp_path / "nowhere"))
    monkeypatch.setenv("IDAES_DATA", str(tmp_path / "nowhere"))
    assert not KNOWN["ipopt"].is_installed and not shutil.which("ipopt")
    monkeypatch.setenv("IDAES_DATA", str(tmp_path))
    solution = load("nlp-dr-joint").solve().solution
    assert solution.solver == "ipopt"
    assert solution.objective == pytest.approx(load("nlp-dr-joint").reference.objective, abs=1e-6)


def test_the_solvers_command_says_how_to_get_the_rest(dritr, monkeypatch):
    monkeypatch.setattr(catalogue, "_has_module", lambda name: name == "highspy")
    assert "pip install gurobipy" in dritr("solvers").stdout
    rows = {row["name"]: row for row in json.loads(dritr("solvers", "--json").stdout)}
    assert rows["highs"]["installed"] and not rows["scip"]["installed"]
    assert rows["highs"]["classes"] == ["LP", "MILP", "QP"]


def test_scip_solves_a_non_convex_edit_globally():
    def with_x2(edit):
        model = load("lp-median").build_model()
        model.coef["x2"].bounds = -9, 9
        model.side_constraints.add(edit(model.coef["x2"]))
        return solve(model, "scip").solution

    either = [with_x2(side).objective for side in (lambda x: x >= 3, lambda x: x <= -3)]
    solution = with_x2(lambda x: x**2 >= 9)
    assert (solution.model_class, solution.status) == ("NLP", "optimal")
    assert solution.objective == pytest.approx(min(either), abs=1e-6)
