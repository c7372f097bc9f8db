"""PolicyTree as its users meet it: printing, files, edits, models, evidence and the drawing."""

import json
import subprocess
import sys

import highspy
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import dritr_models as dm
from dritr_models import PolicyTree
from dritr_models.evaluation.leaves import leaf_effects
from dritr_models.methods.trees.problem import round_between
from dritr_models.report.tree_plot import plot_tree


def trial(n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(40, 80, n), "site": rng.choice(list("abc"), n)})
    X["marker"] = rng.normal(size=n)
    arm = rng.choice(["control", "drug"], n)
    effect = np.where((X["age"] <= 65) & (X["site"] != "b"), 3.0, -2.0)
    return X, effect * (arm == "drug") + rng.normal(size=n), arm, effect


X, Y, ARM, EFFECT = trial()
ARMS = ("control", "drug")


def test_prints_in_the_users_labels_with_no_idle_question():
    rule = PolicyTree(3, 1, arms=ARMS).fit(X, effect=EFFECT).rule_
    treated = rule.leaves.set_index("arm").loc["drug"]
    assert set(treated["condition"].split(" and ")) == {"age <= 65", "site is a or c"}
    assert treated["share"] == pytest.approx((EFFECT > 0).mean())
    assert len(rule.leaves) == 3
    assert f"    if {treated['condition'].split(' and ')[1]}: give drug" in str(rule)


@pytest.mark.parametrize(
    ("low", "high", "threshold"),
    [(65, 66, 65), (0.487, 0.512, 0.5), (0.123, 0.124, 0.1235), (-3.2, 4.1, 0), (347, 352, 350)],
)
def test_thresholds_are_round(low, high, threshold):
    assert round_between(low, high) == threshold


@pytest.mark.parametrize("scale", [1e-9, 0.07 * 100 / 7, 1e9])
def test_a_saved_tree_decides_as_the_fit_did(scale, tmp_path):
    table = X.assign(age=X["age"] * scale, marker=X["marker"].mask(X["marker"] > 1))
    table["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(X)) % 50, "D")
    effect = EFFECT * np.where(np.arange(len(X)) % 50 > 30, -1, 1)
    tree = PolicyTree(3, 1).fit(table, effect=effect)
    tree.rule_.save(tmp_path / "tree.json")
    rule = dm.load_rule(tmp_path / "tree.json")
    assert (rule.predict(table) == (effect > 0)).all()
    assert "seen <= 2020-01-31" in str(rule)


def test_a_saved_tree_needs_no_numba_and_a_damaged_one_is_refused(tmp_path):
    path = tmp_path / "tree.json"
    PolicyTree(1, 1).fit(X, effect=EFFECT).rule_.save(path)
    code = (
        "import sys, dritr_models as dm\n"
        "dm.load_rule(sys.argv[1]).predict({'age': [50], 'site': ['a']})\n"
        "dm.PolicyTree, dm.solve\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
    document = json.loads(path.read_text())
    document["rule"]["policy"]["root"]["yes"]["arm"] = 2
    path.write_text(json.dumps(document))
    with pytest.raises(dm.InputError, match="arms"):
        dm.load_rule(path)


def test_the_size_is_chosen_on_held_out_rows():
    tree = PolicyTree().fit(X, Y, treatment=ARM, clusters=np.arange(len(X)) // 2)
    assert tree.depth_ == 2
    assert not hasattr(tree, "coef_")
    assert "PolicyTree" in tree._repr_html_()
    assert ((tree.predict(X) == "drug") == (EFFECT > 0)).mean() > 0.95
    same_for_all = (ARM == "drug") + np.random.default_rng(1).normal(size=len(X))
    assert str(PolicyTree().fit(X, same_for_all, treatment=ARM).rule_) == "Give everyone drug."


def test_a_budget_holds_on_patients_with_no_outcome_too():
    y = np.where((EFFECT > 0) & (np.arange(len(X)) % 2 == 0), np.nan, Y)
    treated = PolicyTree(2, arms=ARMS, budget=0.25).fit(X, y, treatment=ARM).predict(X) == "drug"
    assert 0.2 < treated.mean() <= 0.25


def test_a_censored_time_with_three_arms():
    rng = np.random.default_rng(2)
    arm, best = rng.integers(0, 3, len(X)), np.where(X["age"] > 60, 2, 1)
    time, lost = rng.exponential(np.where(arm == best, 6, 1)), rng.exponential(8, len(X))
    tree = PolicyTree(1, horizon=3).fit(
        X, np.minimum(time, lost), treatment=arm, status=time < lost
    )
    assert (tree.predict(X) == best).mean() > 0.9


def test_a_function_edit_binds_and_the_exported_model_agrees(tmp_path):
    def ask_only_about_the_site(model):
        model.side_constraints.add(sum(model.asks[t, "age"] for t in model.branches) == 0)

    table, effect = X[["age", "site"]][:30], EFFECT[:30]
    tree = PolicyTree(2, 2, edits=[ask_only_about_the_site]).fit(table, effect=effect)
    record = PolicyTree(2, 2, edits=[dm.ForbidSplit("age")]).fit(table, effect=effect).solution_
    assert tree.rule_.policy.covariates == {"site"}
    assert tree.solution_.objective == pytest.approx(record.objective)
    assert tree.solution_.status == "optimal"
    model, solver = tree.build_model(table, effect=effect), highspy.Highs()
    dm.export(model, tmp_path / "tree.mps")
    solver.silent()
    solver.readModel(str(tmp_path / "tree.mps"))
    solver.run()
    assert solver.getObjectiveValue() == pytest.approx(record.objective)
    model.penalty.expr += 10 * sum(model.asks.values())
    rule = dm.solve(model)
    assert len(rule.leaves) == 1
    assert rule.edits[-1] == "changed by hand"
    with pytest.raises(dm.InputError, match="instance"):
        dm.export(model, tmp_path / "tree.json")


def test_a_required_threshold_is_printed_as_given():
    edits = [dm.RequireSplit("marker", at=0.25), dm.FixArm(0, {"marker": (0.25, None)})]
    tree = PolicyTree(2, edits=edits).fit(X, effect=EFFECT)
    assert "if marker > 0.25: give 0" in str(tree.rule_)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (PolicyTree(edits=[dm.Sign("age", "+")]), r"Sign\(.*a tree has none"),
        (dm.DRITR(edits=[dm.MaxLeaves(2)]), r"MaxLeaves\(.*PolicyTree"),
        (PolicyTree(edits=[dm.ForbidSplit("agee")]), "Did you mean 'age'"),
        (PolicyTree(edits=[dm.FixArm(1, {"site": "z"})]), "has only 'a', 'b', 'c'"),
        (PolicyTree(0, edits=[dm.RequireSplit("age")]), "No tree of depth 0"),
        (PolicyTree(budget=0.1, edits=[dm.FixArm(1, {"site": "a"})]), "budget=0.1"),
        (PolicyTree(depth="deep"), "whole number or 'auto'"),
        (PolicyTree(min_leaf=401), "only 400"),
        (PolicyTree(terms=["age*marker"]), "no terms"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(estimator, words):
    with pytest.raises(dm.DritrError, match=words):
        estimator.fit(X, effect=EFFECT)


def test_leaf_effects_come_from_other_rows_and_are_drawn():
    tree = PolicyTree(2, 20, arms=("control", "drug")).fit(X, Y, treatment=ARM, propensity=0.5)
    truth = np.where(tree.rule_.leaves["arm"] == "drug", 3.0, -2.0)
    fresh, y, arm, _ = trial(seed=1)
    crossed = dm.cross_evaluate(tree, X, Y, treatment=ARM, propensity=0.5)
    for evaluation in (dm.evaluate(tree, fresh, y, treatment=arm), crossed):
        effects = leaf_effects(evaluation, tree.rule_)
        assert (abs(effects["estimate"] - truth) < 3 * effects["se"]).all()
        assert effects["n"].sum() == len(X)
    assert leaf_effects(dm.evaluate(tree, X, Y, treatment=ARM))["estimate"].isna().all()
    words = [x.get_text() for x in plot_tree(tree.rule_, effects, ax=Figure().subplots()).texts]
    assert "age <= 65" in words
    assert sum("held-out patients" in text for text in words) == len(truth)
