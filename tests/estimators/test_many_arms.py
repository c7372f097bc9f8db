"""Every estimator on three arms: labels and useless arms change nothing, and limits hold."""

import pickle
from functools import cache
from itertools import combinations_with_replacement, permutations

import numpy as np
import pandas as pd
import pytest
from small_trials import METHODS, every_method, make
from solver_support import need

import dritr_models as dm
from dritr_models.report.path_plot import plot_path, plot_path_value

ARMS = ("a", "b", "c")
pytestmark = pytest.mark.filterwarnings("ignore::dritr_models.DritrWarning")


def means(X):
    return pd.DataFrame({"a": 0.0, "b": 1.5 * X.u, "c": 1.5 * X.v - 0.2, "harm": -6.0})


def draw(n=300, seed=0, arms=ARMS, centre=0.0, change=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(centre, size=(n, 2)), columns=["u", "v"])
    arm = pd.Series(rng.choice(arms, n))
    y = X.u / 2 + outcome_of(means(X), arm) + change * (arm == "c") + rng.normal(0, 0.3, n)
    return X, y, arm


def outcome_of(table, arms):
    return table.to_numpy()[np.arange(len(table)), table.columns.get_indexer(arms)]


def regret(fit, X, table=None):
    table = means(X) if table is None else table
    return np.mean(table.max(axis=1) - outcome_of(table, fit.predict(X)))


NEW = draw(1000, seed=1)[0]


def fit(method, X, y, arm, rows=None, **parameters):
    rows = {"propensity": 1 / arm.nunique()} | (rows or {})
    if method == "calibrated":
        rows.setdefault("target", NEW[:60] + 0.5)
    return make(method, **parameters).fit(X, y, treatment=arm, **rows)


@cache
def reference(method):
    return fit(method, *draw())


@every_method
def test_the_best_of_three_arms_is_found(method):
    # The best single arm has a regret of 1. A quantile has other aims than the mean.
    assert regret(reference(method), NEW) < (0.3 if method == "marginal" else 0.05)


@every_method
def test_the_order_and_names_of_the_arms_change_no_decision(method):
    (X, y, arm), names = draw(), {"a": 7, "b": 9, "c": 2}
    renamed = fit(method, X, y, arm.map(names))
    assert renamed.predict(NEW).tolist() == [names[x] for x in reference(method).predict(NEW)]


# A quantile is indifferent to the arm of those who stay below it.
@pytest.mark.parametrize("method", [name for name in METHODS if name != "marginal"])
def test_an_arm_that_is_worst_for_everyone_changes_little(method):
    parts = zip(draw(), draw(100, seed=2, arms=["harm"]), strict=True)
    added = fit(method, *(pd.concat(pair, ignore_index=True) for pair in parts)).predict(NEW)
    assert np.mean(added == "harm") < 0.005
    assert np.mean(added != reference(method).predict(NEW)) < 0.06


@pytest.mark.parametrize(
    ("method", "form"),
    [(method, None) for method in METHODS] + [("dr", "joint"), ("dr", "exact")],
)
def test_models_of_three_arms_are_described_solved_and_saved(method, form, tmp_path):
    if form == "joint":
        need("ipopt")
    X, y, arm = draw(24 if form == "exact" else 60, seed=3)
    rows = {"target": X} if method == "calibrated" else {}
    learner = make(method, **({"c": 1} if form == "exact" else {}))
    model = learner.build_model(X, y, form=form, treatment=arm, propensity=1 / 3, **rows)
    assert "coef" in dm.describe(model)
    dm.export(model, tmp_path / "model.nl")
    dm.Instance.from_model(model).save(tmp_path / "model.json")
    direct, saved = dm.solve(model), dm.Instance.load(tmp_path / "model.json").solve()
    assert saved.solution.objective == pytest.approx(direct.solution.objective, abs=1e-4)
    assert (saved.predict(X) == direct.predict(X)).all()


@pytest.mark.parametrize("candidates", ["adapted", "paper"])
def test_calibration_charges_each_arm_and_patient(candidates):
    (X, y, arm), rng = draw(), np.random.default_rng(4)
    X, new = X.assign(fee=rng.uniform(0, 2, len(X))), NEW.assign(fee=rng.uniform(0, 2, len(NEW)))
    options = {"cost": {"b": "fee", "c": -0.5}, "candidates": candidates}
    fitted = fit("calibrated", X, y, arm, {"target": new[:80] + 0.5}, **options)
    net = means(new).assign(b=lambda t: t.b - new.fee, c=lambda t: t.c + 0.5)
    assert regret(fitted, new, net) < 0.03 < 0.1 < regret(reference("calibrated"), new, net)
    assert plot_path_value(fitted.path_, new).lines


@pytest.mark.parametrize("method", ["calibrated", "marginal"])
def test_budgets_by_arm_hold(method):
    arms = fit(method, *draw(), budget={"b": 0.2, "c": 0.1}).predict(
        NEW[:60] + 0.5 if method == "calibrated" else draw()[0]
    )
    assert 0.1 <= np.mean(arms == "b") <= 0.2
    assert 0.03 <= np.mean(arms == "c") <= 0.1


def test_a_targets_outcomes_correct_the_arm_that_changed():
    (X, y, arm), (table, outcome, given) = draw(), draw(150, seed=5, change=1.5)
    rows = {"target": table, "target_y": outcome, "target_treatment": given}
    fitted = fit("calibrated", X, y, arm, rows)
    assert fitted.calibration_.effect_change == pytest.approx({"b": 0, "c": 1.5}, abs=0.25)
    assert regret(fitted, NEW, means(NEW).assign(c=lambda t: t.c + 1.5)) < 0.03
    reordered = fit("calibrated", X, y, arm, rows, arms=("c", "a", "b"))
    assert (reordered.predict(NEW) == fitted.predict(NEW)).all()


def test_the_papers_calibration_is_the_mean_outcome_of_each_rules_followers():
    table, outcome, given = draw(90, seed=6, centre=0.5)
    rows = {"target": table, "target_y": outcome, "target_treatment": given}
    rows["target_propensity"] = dict.fromkeys(ARMS, 1 / 3)
    fitted = fit("calibrated", *draw(), rows, candidates="paper", alphas=(0.03, 3))
    path = pickle.loads(pickle.dumps(fitted.path_))
    scores = path.decision_function(table)
    values = np.array([outcome[scores[rule].idxmax(axis=1) == given].mean() for rule in path.index])
    gains = fitted.calibration_.table["gain"].to_numpy()
    assert gains == pytest.approx(values - values[path.standard])
    first = path.coefficients.iloc[0]["b"]
    assert scores[path.index[0]]["b"].to_numpy() == pytest.approx(
        first["intercept"] + table @ first.iloc[1:]
    )
    assert "u, for b" in [text.get_text() for text in plot_path(path).get_legend().texts]


def test_a_censored_source_takes_a_censored_target():
    X, y, arm = draw()
    time, rows = np.exp(y / 2), {"status": np.arange(len(X)) % 5 > 0}
    fitted = fit("calibrated", X, time, arm, rows, horizon=1.3)
    assert regret(fitted, NEW) < 0.15
    path = fitted.path_
    with pytest.raises(dm.InputError, match="target_status goes with target_y"):
        fitted.calibrate(path, X, target_y=time, target_treatment=arm)
    outcomes = {"target_y": time, "target_treatment": arm, "target_status": rows["status"]}
    fitted.calibrate(path, X, **outcomes)
    np.testing.assert_allclose(fitted.trial_.target.outcome, fitted.trial_.outcome)
    assert regret(fitted, NEW) < 0.15
    with pytest.raises(dm.InputError, match="other values of 'horizon'"):
        make("calibrated", horizon=1).calibrate(reference("calibrated").path_, X)


def test_a_quantile_rule_for_six_arms_is_found():
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.normal(size=(1000, 3)), columns=list("uvw"))
    X["site"] = rng.choice(list("xyz"), 1000)
    table = X[list("uvw")] @ rng.normal(size=(3, 6))
    arm = rng.integers(6, size=1000)
    y = outcome_of(table, arm) + rng.normal(size=1000)
    fitted = make("marginal").fit(X, y, treatment=arm)
    assert regret(fitted, X, table) < 0.25 * table.max(axis=1).mean()


def test_the_exact_quantile_of_three_arms_equals_enumeration():
    rng = np.random.default_rng(7)
    X, y, arm = pd.DataFrame({"u": np.arange(15.0)}), rng.normal(size=15), np.tile(ARMS, 5)
    # On one covariate, a linear rule gives each arm to one interval.
    rules = [
        np.repeat(order, [low, high - low, 15 - high])
        for order in permutations(ARMS)
        for low, high in combinations_with_replacement(range(16), 2)
    ]
    followers = [y[rule == arm] for rule in rules if (rule == arm).any()]
    best = max(np.quantile(some, 0.5, method="inverted_cdf") for some in followers)
    fitted = fit("marginal", X, y, pd.Series(arm), algorithm="exact")
    assert (fitted.quantile_, fitted.solution_.status) == (best, "optimal")


def test_standard_errors_allow_for_each_arms_estimated_propensity():
    """The jackknife is the oracle. A wrong baseline makes the propensity's part large."""
    rng = np.random.default_rng(8)
    X = pd.DataFrame({"u": rng.normal(size=3000)})
    arm = pd.Series((np.outer(X.u, [0, 0.6, -0.6]) + rng.gumbel(size=(3000, 3))).argmax(axis=1))
    y = 5 * X.u + (arm == 1) * (1 + X.u) - 2 * (arm == 2) + rng.normal(0, 0.5, 3000)
    learner = dm.RobustALearner("squared", baseline_columns=[])
    table = learner.fit(X, y, treatment=arm).summary().table
    assert table.index.tolist() == [(a, name) for a in (1, 2) for name in ("intercept", "u")]
    folds, draws = np.arange(3000) % 40, []
    for kept in (folds != fold for fold in range(40)):
        draws.append(learner.fit(X[kept], y[kept], treatment=arm[kept]).rule_.linear.table[1:])
    assert table["se"].to_numpy() == pytest.approx(
        39**0.5 * np.std(draws, axis=0).ravel(), rel=0.25
    )


def test_an_edit_on_coefficients_needs_the_reference_arm():
    X, y, arm = draw()
    with pytest.raises(dm.InputError, match="It matters for the edits"):
        dm.DRITR(edits=[dm.Sign("u", "+")]).fit(X, y, treatment=[f"arm {x}" for x in arm])


def test_a_tree_can_ask_about_a_total_of_other_columns():
    X = pd.DataFrame(np.random.default_rng(0).integers(5, size=(80, 2)), columns=["a", "b"])
    X["total"] = X.a + X.b
    tree = dm.PolicyTree(depth=1, min_leaf=1).fit(X, effect=X.total - 3.5)
    np.testing.assert_array_equal(tree.predict(X), X.total > 3.5)
