"""`dritr demo`, `fit` and `predict`, as a user runs them."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest

from dritr_models import load_rule
from dritr_models.cli.options import METHODS

ACTG = "age,wtkg,karnof,cd40,cd80,hemo,homo,drugs,race,gender,str2,symptom"
OPT = ["--outcome", "V5.PD.avg", "--treatment", "Group", "--lower-is-better", "--no-verdict"]


def modules_after(*arguments):
    code = (
        "import sys; from dritr_models.cli import main\n"
        "main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    run = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(run, check=True, capture_output=True, text=True).stdout.split()


def test_the_demo_treats_deeper_pockets(dritr):
    result = json.loads(dritr("demo", "--json", "--no-verdict").stdout)
    assert result["coef"]["BL.PD.avg"] > 0
    assert 0 < result["treated"] < result["rows"] == 659


@pytest.mark.parametrize("method", METHODS)
def test_every_method_fits_and_predicts_actg175(dritr, actg175_file, method):
    dritr(
        *("fit", actg175_file, "--outcome", "cd420", "--treatment", "arms", "--arms", 2, 1),
        *("--covariates", ACTG, "--propensity", 0.5, "--method", method),
        *("--out", "rule.json", "--no-verdict"),
    )
    table = pd.read_csv(io.StringIO(dritr("predict", "rule.json", actg175_file).stdout))
    assert len(table) == 2139
    assert table["recommendation"].tolist() == [1 if score > 0 else 2 for score in table["score"]]
    expected = load_rule("rule.json").decision_function(pd.read_csv(actg175_file))
    assert table["score"].to_numpy() == pytest.approx(expected, rel=1e-5)


def test_edits_from_the_command_line_hold(dritr, opt_file):
    result = dritr(
        *("fit", opt_file, *OPT, "--covariates", "Age,BL.PD.avg,Clinic", "--method", "huber"),
        *("--fix", "Age", 0.01, "--sign", "Clinic[MN]", "-", "--json"),
        *("--constraint", "BL.PD.avg - 2 * Age <= 0.05"),
    )
    coef = json.loads(result.stdout)["coef"]
    assert (coef["Age"], coef["Clinic[MN]"]) == (0.01, 0)
    assert coef["BL.PD.avg"] == pytest.approx(0.07)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "measured after treatment"),
        (["--covariates", "Agee"], "Did you mean 'Age'"),
        (["--covariates", "Age", "--treatment", "BMI"], "2 to 10 arms"),
        (["--covariates", "Age", "--outcome", "Clinic"], "must hold numbers"),
        (["--covariates", "Age", "--c", 0.5], "c must be"),
        (["--covariates", "Age", "--tau", 0.3], "does not apply"),
        (["--covariates", "Age", "--constraint", "Age"], "Cannot read the constraint"),
    ],
)
def test_bad_input_is_a_short_message_and_keeps_files(dritr, opt_file, tmp_path, options, cause):
    (tmp_path / "rule.json").write_text("kept")
    result = dritr("fit", opt_file, *OPT, *options, "--out", "rule.json", code=1)
    assert cause in result.stderr
    assert not result.stdout
    assert (tmp_path / "rule.json").read_text() == "kept"


def test_help_and_predict_start_light(dritr, opt_file):
    dritr("fit", opt_file, *OPT, "--covariates", "Age,Clinic", "--out", "rule.json")
    assert not {"numpy", "pandas", "pydantic"} & set(modules_after("--help"))
    loaded = modules_after("predict", "rule.json", opt_file, "--out", "new.csv")
    assert not {"pyomo", "sklearn"} & set(loaded)
