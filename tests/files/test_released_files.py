"""Files that release 0.1.0 wrote open whole, with the same scores and optima.

The files under fixtures/released were made from simulated patients. Never rewrite them.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from solver_support import need

from dritr_models import Instance, load_rule

FOLDER = Path(__file__).parents[1] / "fixtures" / "released"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def stored(kind, name):
    return json.loads((FOLDER / kind / f"{name}.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["rules"])
def test_a_released_rule_gives_the_same_scores(name, tmp_path):
    patients, expected = pd.read_csv(FOLDER / "patients.csv"), EXPECTED["rules"][name]
    rule = load_rule(FOLDER / "rules" / f"{name}.json")
    assert rule.decision_function(patients) == pytest.approx(expected["scores"], rel=1e-12)
    assert rule.predict(patients).tolist() == expected["recommended"]
    rule.save(tmp_path / "again.json")
    assert load_rule(tmp_path / "again.json") == rule


@pytest.mark.parametrize("name", EXPECTED["rules"])
def test_a_released_rule_keeps_its_record(name):
    rule, written = load_rule(FOLDER / "rules" / f"{name}.json"), stored("rules", name)["rule"]
    for field in ("method", "aim", "higher_is_better", "sources", "settings"):
        assert getattr(rule, field) == written[field]
    for field in ("arms", "columns", "edits"):
        assert list(getattr(rule, field)) == written[field]
    for field, value in written["solution"].items():
        assert getattr(rule.solution, field) == (tuple(value) if field == "history" else value)


@pytest.mark.parametrize("name", EXPECTED["instances"])
def test_a_released_instance_has_the_same_optimum(name, tmp_path):
    expected = EXPECTED["instances"][name]
    if expected["class"] not in ("LP", "QP", "MILP"):
        need("scip")
    instance = Instance.load(FOLDER / "instances" / f"{name}.json")
    assert instance.reference.objective == stored("instances", name)["reference"]["objective"]
    instance.save(tmp_path / "again.json")
    for version in (instance, Instance.load(tmp_path / "again.json")):
        solution = version.solve().solution
        assert solution.model_class == expected["class"]
        assert solution.objective == pytest.approx(expected["objective"], rel=1e-5, abs=1e-6)
