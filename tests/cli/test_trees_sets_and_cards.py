"""Trees, declared sets, scorecards and shadow prices, from the command line to the reports."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_trials import draw

from dritr_models import DRITR, KL, FixArm, Groups, Means, PolicyTree, RequireSplit, load_rule

FIT = ["fit", "trial.csv", "--outcome", "y", "--treatment", "arm", "--propensity", 0.5]
ALL, BLIND = [*FIT, "--covariates", "age,dose,site"], [*FIT, "--covariates", "age,dose"]
TREE = [*ALL, "--method", "tree", "--depth", 2, "--min-leaf", 20]
REPORT = ["--report", "report.html", "--resamples", 2]
X, y, arm = draw(300)


@pytest.fixture(autouse=True)
def files(dritr):
    for name, rows in (("trial", (X, y, arm)), ("new", draw(300, 1))):
        pd.concat(rows, axis=1).to_csv(f"{name}.csv", index=False)


def words(result):
    return " ".join(result.stdout.split())


def page():
    return Path("report.html").read_text("utf-8")


def test_a_tree_is_reported_saved_and_judged(dritr):
    text = words(dritr(*TREE, "--budget", 0.6, "--out", "tree.json", *REPORT))
    rule = load_rule("tree.json")
    assert all(condition in text for condition in rule.leaves["condition"])
    assert 'class="wide"' in page() and "Stability" in page()
    assert "against the budget" not in text + page()

    result = json.loads(dritr("evaluate", "tree.json", "new.csv", "--json").stdout)
    assert "budget_curve" not in result["evaluation"]
    new = pd.read_csv("new.csv")
    for leaf in result["leaves"]:
        inside = new.query(leaf["condition"])
        effect, truth = leaf["effects"]["1"], 0.3 + (inside.age - 50) / 5 - inside.dose
        assert leaf["rows"] == effect["n"] == len(inside)
        assert abs(effect["estimate"] - truth.mean()) < 3 * effect["se"]

    code = (
        "import sys; from dritr_models.cli import main\n"
        "main(['predict', 'tree.json', 'new.csv'], standalone_mode=False)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_tree_s_flags_are_its_records(dritr):
    flags = ["--require-split", "site=north", "--fix-arm", 0, "age>=60 and site=north,south"]
    dritr(*TREE, *flags, "--no-verdict", "--out", "tree.json")
    edits = [RequireSplit("site", ["north"]), FixArm(0, {"age": (60, None)})]
    twin = PolicyTree(2, 20, edits=edits).fit(X, y, treatment=arm, propensity=0.5)
    assert load_rule("tree.json").policy == twin.rule_.policy
    dritr(*TREE, "--forbid-split", "age", "--max-leaves", 2, "--no-verdict", "--out", "tree.json")
    rule = load_rule("tree.json")
    assert len(rule.leaves) == 2 and rule.tree.covariates == {"dose"}


def test_a_tree_s_model_is_exported(dritr):
    command = ["export", *TREE[1:-4], "--depth", 1, "--min-leaf", 20]
    result = json.loads(dritr(*command, "--out", "tree.lp", "--json").stdout)
    assert (result["form"], result["class"]) == ("tree", "MILP")
    for flags in (["--form", "exact"], ["--steps", "steps"], ["--out", "tree.json"]):
        assert flags[0] in dritr(*command, *flags, code=1).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--depth", 2], "--depth does not apply"),
        (["--max-leaves", 2], "--max-leaves does not apply"),
        (["--method", "tree", "--points", 3], "--points does not apply"),
        (["--method", "tree", "--alpha", 1], "--alpha does not apply"),
        (["--method", "tree", "--fix-arm", 0, "age>60"], "age>=80"),
        (["--method", "huber", "--kl", 0.1], "--kl does not apply"),
        (["--target", "new.csv", "--groups", "site"], "--groups does not apply"),
        (["--kl", 0.1, "--c", 1], "c=1"),
        (["--mean", "age", 500, 600], "empty"),
    ],
)
def test_what_cannot_work_is_refused_by_name(dritr, flags, cause):
    assert cause in dritr(*ALL, *flags, code=1).stderr


def test_a_set_s_flags_are_its_records(dritr):
    flags = ["--mean", "age", 52, "inf", "--kl", 0.2, "--c", "inf", "--risk", "regret"]
    result = json.loads(dritr(*BLIND, *flags, "--alpha", 0.1, "--json").stdout)
    twin = DRITR(np.inf, alpha=0.1, ambiguity=[Means({"age": (52, None)}), KL(0.2)], risk="regret")
    twin.fit(X[["age", "dose"]], y, treatment=arm, propensity=0.5)
    assert result["coef"] == pytest.approx(twin.coef_.to_dict(), rel=1e-3)
    assert "mean age at least 52" in result["evaluation"]["ambiguity"]


def test_a_report_describes_the_set_and_no_ball(dritr):
    text = words(dritr(*BLIND, "--groups", "site", "--alpha", 0.1, "--out", "r.json", *REPORT))
    fresh = words(dritr("evaluate", "r.json", "new.csv"))
    for account in (text, page().replace("&#39;", "'"), fresh):
        assert f"its worst population with {Groups('site')}" in account
        assert " c = " not in account and " k = " not in account
    pd.read_csv("new.csv").drop(columns="site").to_csv("bare.csv", index=False)
    assert "no worst case" in words(dritr("evaluate", "r.json", "bare.csv"))
    assert "divergence of at most 0.1" in words(
        dritr("evaluate", "r.json", "bare.csv", "--kl", 0.1)
    )
    assert "site" in dritr("evaluate", "r.json", "bare.csv", "--groups", "site", code=1).stderr


def test_a_scorecard_stands_in_place_of_the_coefficients(dritr):
    command = [*BLIND, "--method", "squared", "--points", 5, "--no-verdict"]
    text = words(dritr(*command, "--out", "card.json", *REPORT))
    rule = load_rule("card.json")
    assert all("Cut-off" in account and "estimate" not in account for account in (text, page()))
    card = json.loads(dritr(*command, "--json").stdout)["card"]
    assert [row["points"] for row in card] == rule.linear.card(rule.arms)["points"].tolist()


def test_only_the_limits_that_bind_are_priced(dritr):
    command = [*BLIND, "--no-verdict", "--alpha", 0.1]
    text = words(dritr(*command, "--sign", "age", "+", "--sign", "dose", "+", *REPORT))
    for account in (text, page()):
        assert "coefficient of dose" in account and "coefficient of age" not in account
    solution = json.loads(dritr(*command, "--budget", 0.2, "--json").stdout)["solution"]
    gain = solution["gain_per_percent"]["1"]
    assert f"by about {gain:.2g}" in words(dritr(*command, "--budget", 0.2))


def test_a_target_trial_brings_its_status(dritr):
    for name in ("trial.csv", "new.csv"):
        table = pd.read_csv(name)
        end = np.where(np.arange(300) % 5, "died", "alive")
        table.assign(y=np.exp(table.y / 2), end=end).to_csv(name, index=False)
    flags = ["--status", "end", "--event", "died", "--horizon", 1.5, "--alpha", 0.1]
    result = dritr(*BLIND, *flags, "--target", "new.csv", "--no-verdict", "--out", "r.json")
    assert "as a trial, with its 'y', 'arm' and 'end'" in result.stderr
    assert "No verdict" in dritr("evaluate", "r.json", "new.csv").stdout
