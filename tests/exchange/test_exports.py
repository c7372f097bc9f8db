"""Exported files, read by other tools with no help from the package."""

import json
import re
import subprocess

import highspy
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pyscipopt
import pytest
from solver_support import INSTANCES

from dritr_models import (
    AtMost,
    DritrWarning,
    InputError,
    Instance,
    IntegerPoints,
    LinearConstraint,
    RobustALearner,
    describe,
    export,
    solve,
)
from dritr_models.backends.catalogue import KNOWN

NAMES = ["a b", "a_b", "âge [ans], 'x'", "=1+1", "x" * 300, "<script>\nENDATA"]
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(50, 6)) * [1, 10, 0.1, 1, 1, 1], columns=NAMES)
ARM = np.arange(50) % 2
Y = (ARM - 0.5) * (X @ [1, -0.1, 10, 1, 0.5, -1]) + rng.normal(size=50)
RANGE = LinearConstraint({"a b": 1, "=1+1": 1}, -0.5, 0.5)


def build(loss, *edits):
    learner = RobustALearner(loss, edits=[RANGE, *edits])
    model = learner.build_model(X, Y, treatment=ARM, propensity=0.5)
    model.coef["a_b"].fix(-0.05)
    model.penalty.expr += 0.25
    return model


def by_highs(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.run()
    lp = highs.getLp()
    values = dict(zip(lp.col_names_, highs.getSolution().col_value, strict=True))
    return highs.getObjectiveValue(), values, lp.row_names_


def by_scip(path):
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(path))
    scip.optimize()
    return scip.getObjVal()


@pytest.mark.parametrize("suffix", ["mps", "lp"])
@pytest.mark.parametrize(
    ("loss", "edits"),
    [
        ("pinball", []),
        ("huber", []),
        ("pinball", [AtMost(4)]),
        ("pinball", [IntegerPoints(9, 0.05)]),
    ],
)
def test_other_readers_get_the_same_objective_and_rule(tmp_path, suffix, loss, edits):
    model, path = build(loss, *edits), tmp_path / f"model.{suffix}"
    with pytest.warns(DritrWarning, match=r"holds patient rows \(50"):
        table = export(model, path)
    rule = solve(model)
    objective, values, row_names = by_highs(path)
    assert objective == pytest.approx(rule.solution.objective, rel=1e-6)
    if (suffix, loss) != ("lp", "huber"):  # SCIP does not read Pyomo's quadratic LP files
        assert by_scip(path) == pytest.approx(rule.solution.objective, rel=1e-5)
    labels = table.set_index("coefficient")["label"]
    assert [values[labels[name]] for name in NAMES] == pytest.approx(list(rule.coef), abs=1e-3)
    assert {x for x in (*values, *row_names) if "CONSTANT" not in x} <= set(table["label"])
    assert path.read_bytes().isascii() and "the convex model" in path.read_text()[:60]
    assert model.coef["a_b"].fixed


def test_covariates_in_extreme_units_survive_a_reader(tmp_path):
    extreme = X * [1e-11, 1e11, 1, 1, 1, 1]
    model = RobustALearner("pinball").build_model(extreme, Y, treatment=ARM, propensity=0.5)
    export(model, tmp_path / "m.mps")
    found = [by_highs(tmp_path / "m.mps")[0], by_scip(tmp_path / "m.mps")]
    assert found == pytest.approx([solve(model).solution.objective] * 2, rel=1e-6)


def test_the_label_file_keeps_names_as_text(tmp_path):
    table = export(build("pinball"), tmp_path / "model.mps")
    written = pd.read_csv(tmp_path / "model.mps.labels.csv")
    assert written["label"].tolist() == table["label"].tolist()
    assert set(written["coefficient"].dropna()) == {"intercept", "'=1+1", *NAMES} - {"=1+1"}


@pytest.mark.parametrize(
    "name", ["milp-standard-exact", "miqp-huber-scorecard", "qcqp-median-ball"]
)
@pytest.mark.parametrize("suffix", ["mps", "nl"])
def test_scip_reads_every_kind_of_model(tmp_path, name, suffix):
    instance = Instance.load(INSTANCES / f"{name}.json")
    export(instance.build_model(), tmp_path / f"m.{suffix}")
    assert by_scip(tmp_path / f"m.{suffix}") == pytest.approx(
        instance.reference.objective, abs=2e-5
    )


def test_the_joint_model_goes_to_nl_but_not_to_mps(tmp_path):
    instance = Instance.load(INSTANCES / "nlp-dr-joint.json")
    (tmp_path / "m.mps").write_text("earlier")
    with pytest.raises(InputError, match=r"\.nl or \.gms"):
        export(instance.build_model(), tmp_path / "m.mps")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    table = export(instance.build_model(), tmp_path / "m.nl")
    subprocess.run([KNOWN["pounce"].executable, tmp_path / "m.nl", "-AMPL"], capture_output=True)
    labels = table[table["kind"] == "var"].set_index("coefficient")["label"]
    values = (tmp_path / "m.sol").read_text().split("objno")[0].split()[-len(labels) :]
    found = [float(values[int(labels[name][1:])]) for name in ("x1", "x2", "x3")]
    assert found == pytest.approx(instance.reference.coefficients, abs=1e-3)


def test_a_gams_file_declares_exactly_the_labels_of_its_table(tmp_path):
    table = export(build("huber", AtMost(4)), tmp_path / "m.gms")
    text = (tmp_path / "m.gms").read_text()
    assert set(re.findall(r"\b[xr]\d+_\w+", text)) == set(table["label"])
    assert table["label"].str.lower().is_unique and table["label"].str.len().max() <= 63
    assert "BINARY VARIABLES" in text and "SOLVE" in text and "script>" not in text


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'\.mps'"):
        export(build("pinball"), tmp_path / "model.xyz")


def test_the_statement_shows_the_model_but_no_patient_value():
    model = build("huber", AtMost(4))
    model.side_constraints.add(pyo.exp(model.coef["a b"]) / (1 + model.intercept**2) <= 3)
    statement = describe(model)
    for part in (
        "The convex model (MINLP): 177 variables (6 integer), 72 constraints.",
        '-0.5 <= coef["a b"] + coef["=1+1"] <= 0.5',
        'exp(coef["a b"])/(1 + intercept**2) <= 3',
        "above[.] - below[.] + core[.] == #",
        "fixed at -0.05: 'a_b'",
        "rows (50)",
    ):
        assert part in statement
    assert not re.search(r"\d\.\d{3}", statement)


def test_export_solve_and_compare_from_the_command_line(dritr, tmp_path):
    pd.DataFrame({"u": X["a b"], "v": X["=1+1"], "y": Y, "arm": ARM}).to_csv("t.csv", index=False)
    fit = ["t.csv", "--outcome", "y", "--treatment", "arm", "--covariates", "u,v"]
    fit += ["--propensity", 0.5, "--method", "pinball", "--sign", "u", "-"]
    assert "<= 0: 'u'" in dritr("export", *fit).stdout
    written = dritr("export", *fit, "--out", "m.mps")
    assert "convex model (LP)" in written.stdout and "holds patient rows" in written.stderr
    assert "holds patient rows" in dritr("export", *fit, "--out", "i.json").stderr
    solved = json.loads(dritr("solve", "i.json", "--solver", "scip", "--json").stdout)
    assert solved["solution"]["objective"] == pytest.approx(by_highs("m.mps")[0], rel=1e-7)
    assert solved["coef"]["u"] == 0 and solved["reference"]["agreement"] == 1
    assert "100.0% of decisions" in dritr("solve", "i.json", "--out", "rule.json").stdout
    assert "recommendation" in dritr("predict", "rule.json", "t.csv").stdout
    assert "would replace" in dritr("solve", "i.json", "--out", "i.json", code=1).stderr
    dritr("compare", "i.json", "--solvers", "highs,scip", "--check")
    compared = dritr("compare", "i.json", "--solvers", "highs,scip,absent")
    assert re.findall("optimal|not_installed", compared.stdout) == [
        *["optimal"] * 2,
        "not_installed",
    ]
