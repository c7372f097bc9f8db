"""Budgets and limits on the gap in treatment rates, checked on what `predict` returns."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from small_trials import draw, every_method, fit, make, reference, true_effect

from dritr_models import (
    DRITR,
    AtMost,
    Bounds,
    DritrWarning,
    EditError,
    Fix,
    InfeasibleError,
    InputError,
    IntegerPoints,
    RateGap,
    Shrink,
    Sign,
    load_rule,
    solve,
)

X, Y, ARM = draw()
OLD = X.assign(site=np.where(X.age + 5 * X.dose.to_numpy()[::-1] > 50, "north", "south"))
"""The north is older, so it gains more from the treatment."""


def gap(treats, groups):
    return np.ptp(pd.Series(treats).groupby(np.asarray(groups)).mean())


def exactly(table, effect, **parameters):
    """A least-squares fit to outcomes with no noise, so that its contrast is `effect`."""
    arm = np.arange(len(table)) % 2
    return fit("huber", table, (arm - 0.5) * effect, arm, loss="squared", **parameters)


@every_method
def test_the_budget_goes_to_those_who_gain_most(method):
    estimator = fit(method, X, Y, ARM, budget=0.2)
    treats, effect = estimator.predict(X) == 1, true_effect(X)
    assert 0.15 <= treats.mean() <= 0.2
    assert effect[treats].sum() > 0.8 * effect.nlargest(32).sum()
    assert estimator.rule_.settings["budget"] == 0.2


def test_a_regression_treats_exactly_the_largest_contrasts():
    effect = true_effect(X)
    treats = exactly(X, effect, budget=0.25).predict(X) == 1
    assert set(X.index[treats]) == set(effect.nlargest(40).index)


@pytest.mark.parametrize("method", ["dr", "huber"])
def test_a_budget_that_does_not_bind_changes_nothing(method):
    assert fit(method, X, Y, ARM, budget=0.9).coef_.equals(reference(method).coef_)
    assert not fit(method, X, Y, ARM, budget=0).predict(X).any()


def test_the_price_changes_the_slopes():
    """The sign of the effect follows a, but its largest values follow b."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 2)), columns=["a", "b"])
    effect = 0.3 * np.sign(table.a + 1) + 3 * (table.b > 1.2) * (table.a > -1)
    free = DRITR(c=1).fit(table, effect=effect).decision_function(table)
    capped = DRITR(c=1, budget=0.1).fit(table, effect=effect).predict(table) == 1
    assert effect[capped].sum() > 2 * effect[free > np.quantile(free, 0.9)].sum()


def test_a_budget_is_filled_when_everyone_gains():
    effect = 20 + true_effect(X)
    treats = DRITR(budget=0.05).fit(X, effect=effect).predict(X) == 1
    assert treats.sum() == 8
    assert effect[treats].min() >= effect.quantile(0.9)


@pytest.mark.parametrize("seed", range(20))
def test_the_cap_holds_with_ties_weights_and_large_offsets(seed):
    rng = np.random.default_rng(seed)
    steps = rng.integers(0, 4, (120, 2))
    table = pd.DataFrame(0.1 * steps + rng.choice([0, 1e3]), columns=["a", "b"])
    weights, budget, effect = rng.integers(1, 5, 120), rng.uniform(0.05, 0.9), steps.sum(1) + 1.0
    treats = exactly(table, effect, budget=budget, rows={"sample_weight": weights}).predict(table)
    shares = [np.average(effect > cut, weights=weights) for cut in range(8)]
    assert max(x for x in shares if x <= budget) <= np.average(treats, weights=weights) <= budget


def test_a_tie_too_large_for_the_budget_is_explained():
    with pytest.warns(DritrWarning, match="cannot split patients who tie"):
        estimator = exactly(X[["site"]], 1.0 + (X.site == "north"), budget=0.1)
    assert not estimator.predict(X).any()


def test_the_cap_holds_for_patients_without_an_outcome_too():
    y = Y.mask((X.age > 55) & (X.index % 2 == 0))
    treats = fit("huber", X, y, ARM, budget=0.3).predict(X)
    assert 0.29 < treats.mean() <= 0.3
    assert treats[y.notna()].mean() <= 0.3


def test_a_calibrated_budget_holds_on_the_target():
    target = draw(100, seed=4)[0].eval("age = age + 6")
    estimator = fit("calibrated", X, Y, ARM, budget=0.3, rows={"target": target})
    assert 0.25 <= estimator.predict(target).mean() <= 0.3


def treat_the_youngest(model):
    model.side_constraints.add(model.score[int(X.age.idxmin())] >= 0.01)


def double_the_loss(model):
    model.loss.expr = 2 * model.loss.expr


@pytest.mark.parametrize(
    ("edit", "holds"),
    [
        (Sign("dose", "+"), lambda e: e.coef_["dose"] >= 0),
        (Fix("intercept", -2.0), lambda e: e.intercept_ == -2),
        (Bounds("intercept", lower=-1), lambda e: e.intercept_ >= -1),
        (AtMost(1), lambda e: np.count_nonzero(e.coef_) == 1),
        (IntegerPoints(3, {"age": 0.1}), lambda e: e.coef_["dose"] % 1 == 0),
        (treat_the_youngest, lambda e: e.predict(X)[X.age.idxmin()] == 1),
        (double_the_loss, lambda e: e.solution_.explicit_rows == len(X)),
    ],
)
def test_every_edit_still_holds(edit, holds):
    estimator = fit("huber", X, Y, ARM, loss="squared", budget=0.2, edits=[edit])
    assert 0.1 < estimator.predict(X).mean() <= 0.2
    assert holds(estimator)


def test_an_edit_on_a_robust_rules_intercept_holds():
    estimator = DRITR(c=1, alpha=0.1, budget=0.2, edits=[Fix("intercept", -4.0)])
    assert 0.15 < estimator.fit(X, effect=true_effect(X)).predict(X).mean() <= 0.2
    assert estimator.intercept_ == -4


def test_edits_that_rule_out_the_budget():
    edits = [Fix("intercept", 1.0), Sign("age", "+"), Fix("dose", 0), Sign("site[south]", "+")]
    with pytest.raises(InfeasibleError, match=r"budget=0\.2"):
        fit("huber", X, Y, ARM, budget=0.2, edits=edits)


def test_the_exact_rule_is_the_best_under_the_cap():
    rng = np.random.default_rng(1)
    table, effect = np.arange(24.0)[:, None], rng.normal(0.5, 1, 24)
    estimator = DRITR(c=1, alpha=0.1, algorithm="exact", budget=0.3).fit(table, effect=effect)
    ends = [side[:count].sum() for side in (effect, effect[::-1]) for count in range(8)]
    assert effect @ estimator.predict(table) == pytest.approx(max(ends))


@every_method
def test_a_rate_gap_holds_alone_and_with_a_budget(method):
    y = Y + (ARM - 0.5)
    for budget in (None, 0.3):
        estimator = fit(method, OLD, y, ARM, budget=budget, edits=[RateGap("site", 0.1)])
        treats = estimator.predict(OLD)
        assert gap(treats, OLD.site) <= 0.1 + 1e-12
        assert 0.25 < treats.mean() <= (budget or 0.95)


@pytest.mark.parametrize(("budget", "groups"), list(product([None, 0.3], [2, 3])))
def test_a_rate_gap_costs_no_more_than_it_must(budget, groups):
    """The oracle tries every count of the best patients from each group."""
    table = draw(90, seed=groups)[0]
    table["site"] = pd.qcut(
        table.age + 5 * table.dose.to_numpy()[::-1], groups, list("abc")[:groups]
    )
    effect, size = true_effect(table), 90 // groups
    sums = [
        np.append(0, np.sort(e)[::-1].cumsum()) for _, e in effect.groupby(table.site.cat.codes)
    ]
    best = max(
        sum(part[count] for part, count in zip(sums, counts, strict=True))
        for counts in product(range(size + 1), repeat=groups)
        if max(counts) - min(counts) <= 0.11 * size and sum(counts) <= 90 * (budget or 1)
    )
    treats = exactly(table, effect, budget=budget, edits=[RateGap("site", 0.11)]).predict(table)
    assert gap(treats, table.site) <= 0.11
    assert (0.999 if groups == 2 else 0.97) * best <= effect @ treats <= best + 1e-9


@pytest.mark.parametrize(
    "edits", [[RateGap("site", 0.1, blind=True)], [RateGap("site", 0.1), Fix("site[south]", 0)]]
)
def test_a_rule_may_meet_a_rate_gap_without_seeing_the_group(edits):
    estimator = fit("huber", OLD, Y, ARM, edits=edits)
    treats = estimator.predict(OLD.drop(columns="site"))
    assert gap(treats, OLD.site) <= 0.1
    assert true_effect(OLD) @ treats > 1.5 * true_effect(OLD).sum()


def test_limits_hold_in_a_fold():
    estimator = make("huber", budget=0.3, edits=[RateGap("site", 0.05)])
    estimator.fit_trial(estimator.read(OLD, Y, treatment=ARM).take(np.arange(100)))
    treats = estimator.predict(OLD[:100])
    assert 0.25 < treats.mean() <= 0.3
    assert gap(treats, OLD.site[:100]) <= 0.05


def test_a_rate_gap_is_never_ignored():
    with pytest.raises(InputError, match="2 to 20 groups"):
        fit("huber", X, Y, ARM, edits=[RateGap("age", 0.1)])
    with pytest.raises(EditError, match="directly in edits"):
        fit("huber", X, Y, ARM, edits=[lambda model: RateGap("site", 0.1)(model)])


@pytest.mark.parametrize("method", ["huber", "dr", "marginal"])
def test_any_solution_of_a_built_model_meets_the_limits(method):
    estimator = make(method, budget=0.2, edits=[RateGap("site", 0.1)])
    with pytest.warns(DritrWarning, match="capacity"):
        model = estimator.build_model(OLD, Y, treatment=ARM, propensity=0.5)
    treats = solve(model).predict(OLD)
    assert 0.15 < treats.mean() <= 0.2
    assert gap(treats, OLD.site) <= 0.1


def test_the_exact_model_states_the_limits_themselves():
    table = OLD[:30]
    estimator = DRITR(c=1, alpha=0.1, budget=0.2, edits=[RateGap("site", 0.1)])
    model = estimator.build_model(table, effect=true_effect(table), form="exact")
    assert model.capacity.budget.upper == 0.2
    treats = solve(model).predict(table)
    assert 0 < treats.mean() <= 0.2
    assert gap(treats, table.site) <= 0.1


def test_the_sample_trial_on_the_command_line(dritr, opt, opt_file):
    options = "--outcome V5.PD.avg --treatment Group --arms control therapy --lower-is-better"
    options += " --covariates BL.PD.avg,BL..BOP,Age,Clinic --propensity 0.5 --budget 0.3"
    options += " --rate-gap Public.Asstce 0.05 --missing-outcome weight --method squared"
    result = dritr("fit", opt_file, *options.split(), "--out", "rule.json", "--json")
    assert json.loads(result.stdout)["settings"]["budget"] == 0.3
    rule = load_rule("rule.json")
    treats = rule.predict(opt) == "therapy"
    assert 0.28 < treats.mean() <= 0.3
    assert gap(treats, opt["Public.Asstce"]) <= 0.05
    assert "Public.Asstce" not in rule.columns
    assert f"therapy for {treats.sum()} of 823" in dritr("predict", "rule.json", opt_file).stderr


@pytest.mark.parametrize("edit", [{"budget": 0.2}, {"edits": [RateGap("site", 0.1)]}])
def test_a_moved_regression_reports_its_own_objective(edit):
    estimator = fit("huber", OLD, Y, ARM, loss="squared", **edit)
    rest = Y - (ARM - 0.5) * estimator.decision_function(OLD)
    baseline = np.column_stack([np.ones(len(Y)), OLD.age, OLD.dose, OLD.site == "south"])
    solution, free = estimator.solution_, fit("huber", OLD, Y, ARM, loss="squared").solution_
    assert solution.objective == pytest.approx(np.linalg.lstsq(baseline, rest)[1][0] / (2 * len(Y)))
    assert solution.status == "feasible"
    assert solution.bound == pytest.approx(free.objective) and solution.gap > 0


def test_a_moved_robust_rule_reports_its_own_objective():
    table, effect = X[["age", "dose"]], true_effect(X)
    estimator = DRITR(c=1, alpha=0.1, budget=0.2).fit(table, effect=effect)
    margin = (np.sign(effect) * estimator.decision_function(table)).clip(-1, 1)
    risk = np.mean(abs(effect) * (margin * abs(margin) - 2 * margin)) / abs(effect).mean()
    ridge = 0.05 * ((estimator.coef_ * table.std(ddof=0)) ** 2).sum()
    assert estimator.solution_.objective == pytest.approx(risk + ridge)
    assert estimator.solution_.status == "feasible"


@pytest.mark.parametrize("method", ["huber", "dr"])
def test_a_penalty_on_the_intercept_holds_under_a_budget(method):
    table, alpha = X.assign(age=X.age - 58), {"alpha": 0.1} if method == "dr" else {}
    estimator = fit(method, table, Y, ARM, budget=0.2, edits=[Shrink("intercept", 1e4)], **alpha)
    treats = estimator.predict(table) == 1
    assert abs(estimator.intercept_) < 0.01
    assert 0 < treats.mean() <= 0.2 and true_effect(X)[treats].mean() > 1


@pytest.mark.parametrize(
    "idle",
    [
        Bounds("intercept", -1e4, 1e4),
        lambda model: model.side_constraints.add(model.score[0] <= 1e4),
        lambda model: model.above[0].setub(1e4),
    ],
)
@pytest.mark.parametrize("gaps", [[], [RateGap("site", 0.1)]])
def test_an_edit_that_cannot_bind_changes_nothing(idle, gaps):
    plain, edited = (fit("huber", OLD, Y, ARM, budget=0.2, edits=gaps + x) for x in ([], [idle]))
    assert edited.decision_function(OLD) == pytest.approx(plain.decision_function(OLD), abs=1e-3)


def test_an_exact_rule_cut_short_keeps_its_bound():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(400, 6))
    effect = 1 + table[:, 0] + 2 * rng.normal(size=400)
    smooth = DRITR(c=1, alpha=0.1, budget=0.3).fit(table, effect=effect)
    exact = DRITR(c=1, alpha=0.1, budget=0.3, algorithm="exact", time_limit=1.5)
    solution, treats = exact.fit(table, effect=effect).solution_, exact.predict(table)
    assert treats.mean() <= 0.3 and effect @ treats >= effect @ smooth.predict(table)
    assert (solution.form, solution.status) == ("exact", "time_limit")
    assert solution.objective == pytest.approx(-effect @ (2 * treats - 1) / abs(effect).sum())
    assert solution.gap == pytest.approx(solution.objective - solution.bound) and solution.gap > 0
