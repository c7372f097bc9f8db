"""Rules for declared ambiguity sets, with everything else that a fit can be asked for."""

import math
import pickle
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import approx_fprime
from sklearn.base import clone
from solver_support import need

import dritr_models as dm
from dritr_models import DRITR, KL, Groups, Means
from dritr_models.algorithms.declared import Declared
from dritr_models.backends.catalogue import Solver
from dritr_models.backends.verified import solve_form
from dritr_models.core.populations import Populations
from dritr_models.core.risk import RampRisk

RECORDS = {"groups": Groups("site"), "means": Means({"a": (0.4, 0.6), "b": 0}), "kl": KL(0.1)}


@cache
def trial(n=300):
    """Covariates, each row's site, and an effect that is curved, and turned at the small site."""
    rng = np.random.default_rng(1)
    x, site = rng.normal(size=(n, 2)), rng.choice(list("ABC"), n, p=[0.5, 0.35, 0.15])
    effect = x[:, 1] + 0.6 * x[:, 0] - 0.4 * (x[:, 0] ** 2 - 1) - 1.5 * (site == "C") * x[:, 0]
    return pd.DataFrame(x, columns=["a", "b"]), site, effect


def table_for(part):
    X, site, _ = trial()
    return X.assign(site=site) if isinstance(part, Groups) else X


def gains(fit, n=300):
    X, _, effect = trial(n)
    return np.where(fit.decision_function(X) > 0, effect, -effect)


def mean_of(model, name):
    return sum(model.share[i] * model.ratio[i] * model.x[i, name] for i in model.rows)


def ball(model):
    model.radius = pyo.Constraint(
        expr=sum(model.share[i] * model.ratio[i] ** 2 for i in model.rows) <= 1.2**2
    )


def test_groups_come_near_the_best_line_at_the_worst_site():
    X, site, effect = trial(1500)
    fit = DRITR(alpha=0.003, ambiguity=[Groups("site")]).fit(X.assign(site=site), effect=effect)
    parts = np.array([effect * (site == s) / np.sum(site == s) for s in "ABC"])
    best = -np.inf
    for angle in np.linspace(0, 2 * np.pi, 360):
        untreated = parts[:, np.argsort(X.to_numpy() @ [np.cos(angle), np.sin(angle)])].cumsum(1)
        best = max(best, (untreated[:, -1:] - 2 * untreated).min(axis=0).max())
    assert pd.Series(gains(fit, 1500)).groupby(site).mean().min() > 0.95 * best
    assert (fit.c_, list(fit.coef_.index)) == (math.inf, ["a", "b"])


@pytest.mark.parametrize("arms", [2, 3])
def test_outcomes_show_a_site_that_the_rule_cannot_see(arms):
    rng, n = np.random.default_rng(0), 3000
    X, small = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]), rng.random(n) < 0.12
    truth = np.zeros((n, arms))
    truth[:, 1] = np.where(small, 0.5 * X.a - 1.5 * X.b, X.a + 0.5 * X.b)
    truth[:, 2:] = -1
    arm = rng.integers(0, arms, n)
    y = truth[np.arange(n), arm] + rng.normal(size=n)

    def worst_regret(fit):
        regret = truth.max(axis=1) - truth[np.arange(n), fit.predict(X)]
        return max(regret[small].mean(), regret[~small].mean())

    robust = DRITR(ambiguity=[Groups("site")], risk="regret")
    robust.fit(X.assign(site=small), y, treatment=arm, clusters=np.arange(n) // 2)
    assert worst_regret(robust) < worst_regret(DRITR(c=1).fit(X, y, treatment=arm)) / 2


def test_censored_times_show_a_site_too():
    rng, n = np.random.default_rng(0), 2000
    X = pd.DataFrame({"a": rng.normal(size=n), "site": rng.random(n) < 0.2})
    arm = rng.integers(0, 2, n)
    time, end = rng.exponential(np.exp(arm * np.where(X.site, -X.a, X.a))), rng.uniform(0, 6, n)
    fit = DRITR(alpha=0.1, ambiguity=[Groups("site")], horizon=2)
    fit.fit(X, np.minimum(time, end), treatment=arm, status=time < end)
    slopes = [np.polyfit(X.a[rows], fit.effect_[rows], 1)[0] for rows in (X.site, ~X.site)]
    assert slopes[0] < 0 < slopes[1]


def test_majorants_alone_balance_sites_that_pull_apart():
    X, site, _ = trial()
    X, effect = X.assign(site=site), np.where(site == "C", 0.5 * X.a - 1.5 * X.b, X.a + 0.5 * X.b)
    fast = DRITR(alpha=0.03, ambiguity=[Groups("site")], risk="regret").fit(X, effect=effect)
    plain = clone(fast).set_params(accelerate=False).fit(X, effect=effect)
    assert plain.solution_.objective == pytest.approx(fast.solution_.objective, abs=1e-4)
    assert np.allclose(dm.solve(plain.build_model(X, effect=effect)).coef, fast.coef_, atol=0.02)


def test_means_that_do_not_bind_give_the_papers_rule():
    X, _, effect = trial()
    loose = DRITR(alpha=0.05, ambiguity=[Means({"a": (-99, 99)})]).fit(X, effect=effect)
    assert loose.c_ == pytest.approx(1.2, abs=1e-4)
    assert np.allclose(loose.coef_, DRITR(alpha=0.05).fit(X, effect=effect).coef_, rtol=0.02)


def test_linear_constraints_by_hand_are_their_record_and_need_no_solver():
    def by_hand(model):
        model.side_constraints.add((0.4, mean_of(model, "a"), 0.6))
        model.side_constraints.add(mean_of(model, "b") == 0)
        for i in model.rows:
            model.side_constraints.add(model.ratio[i] <= 50)

    X, _, effect = trial()
    hand, record = (
        DRITR(alpha=0.05, ambiguity=[x]).fit(X, effect=effect) for x in (by_hand, RECORDS["means"])
    )
    assert np.allclose(hand.coef_, record.coef_, rtol=1e-3)
    assert isinstance(Declared.checked(2, 2, [by_hand]).on(hand.trial_)[1], Populations)


def test_the_ball_by_hand_does_as_well_as_the_papers():
    need("ipopt")
    X, _, effect = trial()
    fits = DRITR(math.inf, alpha=0.03, ambiguity=[ball]), DRITR(1.2, alpha=0.03)
    hand, paper = (dm.worst_case(gains(x.fit(X, effect=effect)), 1.2).value for x in fits)
    assert hand > 0.98 * paper > 0


def test_with_only_highs_a_set_is_solved_or_names_the_solver_it_needs(monkeypatch):
    def near(model):
        model.excess = pyo.Var(model.rows, bounds=(0, None))
        for i in model.rows:
            model.side_constraints.add(model.excess[i] >= model.ratio[i] - 1)
        model.side_constraints.add(sum(model.share[i] * model.excess[i] for i in model.rows) <= 0.1)

    monkeypatch.setattr(Solver, "is_installed", property(lambda solver: solver.name == "highs"))
    X, _, effect = trial(100)
    fit = DRITR(3, math.inf, 0.05, ambiguity=[near]).fit(X, effect=effect)
    assert (fit.solution_.solver, fit.solution_.status) == ("highs", "stationary")
    with pytest.raises(dm.SolverError, match="Install"):
        fit.set_params(k=2).fit(X, effect=effect)


@pytest.mark.parametrize("name", RECORDS)
def test_the_model_and_the_dual_agree(name):
    need("ipopt")
    part, effect, weights = RECORDS[name], trial()[2], np.linspace(0.5, 2, 300)
    X, asked = table_for(part), {"ambiguity": [part], "risk": "regret"}
    fit = DRITR(1.5, alpha=0.05, **asked).fit(X, effect=effect, sample_weight=weights)
    model = dm.build_worst_case(fit.rule_, X, effect, 1.5, sample_weight=weights, **asked)
    populations = Declared.from_settings(fit.rule_.settings).on(fit.trial_)[1]
    dual = populations.worst_case((gains(fit) - abs(effect)) / 2, weights)
    assert dm.solve_worst_case(model).value == pytest.approx(dual.value, abs=1e-5)
    assert model.x[7, "b"] == X.b[7]


@pytest.mark.parametrize("kind", [*RECORDS, "groups in a ball", "corners"])
def test_the_risks_derivatives_match_differences(kind):
    part = RECORDS.get(kind, Groups("site"))
    rewards = np.column_stack([np.zeros(300), trial()[2], trial()[0].a])
    estimator = DRITR(1.1 if "ball" in kind else "auto", ambiguity=[part])
    problem = estimator._prepare(estimator.read(table_for(part), rewards=rewards), 0).problem
    rng = np.random.default_rng(0)
    if kind == "corners":
        corners = Populations(corners=rng.uniform(0.9, 1.1, (3, 300)))
        problem = replace(problem, populations=corners, indecision=0.3)
    theta = rng.normal(size=problem.space.width)
    gradient, hessian = RampRisk.at(problem, theta).derivatives()
    slope = approx_fprime(theta, lambda x: RampRisk.at(problem, x).value, 1e-6)
    bend = approx_fprime(theta, lambda x: RampRisk.at(problem, x).derivatives()[0], 1e-5)
    assert np.allclose(gradient, slope, atol=1e-4)
    assert np.allclose(hessian, bend, atol=0.02)


@pytest.mark.parametrize("name", ["groups", "means"])
def test_edits_budgets_and_rate_gaps_hold(name):
    part, (X, _, effect) = RECORDS[name], trial()
    edits = [dm.Bounds("b", 0, 0.5), dm.RateGap("sex", 0.05)]
    fit = DRITR(alpha=0.05, ambiguity=[part], budget=0.3, edits=edits)
    X = table_for(part).assign(sex=X.a > 0)
    treated = pd.Series(fit.fit(X, effect=effect).predict(X))
    assert 0 <= fit.coef_["b"] <= 0.5
    assert 0.1 < treated.mean() <= 0.3
    assert np.ptp(treated.groupby(X.a > 0).mean()) <= 0.05 + 1e-9


@pytest.mark.parametrize("name", RECORDS)
def test_files_hold_the_set_and_the_model_gives_the_rule(name, tmp_path):
    part, effect = RECORDS[name], trial()[2]
    fit = clone(DRITR(alpha=0.05, ambiguity=[part])).fit(table_for(part), effect=effect)
    pickle.loads(pickle.dumps(fit)).rule_.save(tmp_path / "rule.json")
    saved = Declared.from_settings(dm.load_rule(tmp_path / "rule.json").settings)
    assert (saved.parts, saved.c) == ((part,), fit.c_)
    model = fit.build_model(table_for(part), effect=effect)
    dm.export(model, tmp_path / "model.json")
    assert str(type(part).__name__) in (tmp_path / "model.json").read_text()
    assert np.allclose(dm.solve(model).coef, fit.coef_, atol=5e-3)


def test_a_categorys_first_level_has_a_share():
    X, site, effect = trial()
    fit = DRITR(alpha=0.05, ambiguity=[Means({"site[A]": 0.2})])
    fit.fit(X.assign(site=site), effect=effect)
    share = np.mean(site == "A")
    assert fit.c_ == pytest.approx(1.2 * math.sqrt(0.04 / share + 0.64 / (1 - share)), rel=1e-4)


@pytest.mark.parametrize("algorithm", ["joint", "exact"])
def test_regret_under_the_ball_reaches_the_other_forms(algorithm):
    need("ipopt")
    X, _, effect = trial(40)
    fit = DRITR(2, math.inf, 0.01, risk="regret", algorithm=algorithm).fit(X, effect=effect)
    regret = -dm.worst_case(gains(fit, 40) - abs(effect), 2, math.inf).value / abs(effect).mean()
    smooth = DRITR(2, math.inf, 0.01, risk="regret").fit(X, effect=effect).solution_.objective
    expected = regret if algorithm == "exact" else smooth
    assert fit.solution_.objective == pytest.approx(expected, abs=1e-3)


def test_an_empty_set_names_a_radius_that_works():
    X, _, effect = trial()
    far = DRITR(1.1, alpha=0.05, ambiguity=[Means({"a": 1})])
    with pytest.raises(dm.InfeasibleError, match="smallest c") as caught:
        far.fit(X, effect=effect)
    smallest = float(re.search(r"do is ([\d.]+)", str(caught.value))[1])
    assert far.set_params(c=smallest).fit(X, effect=effect).c_ == smallest


def test_the_worst_regret_is_the_worst_sites_and_rows_have_labels():
    X, site, effect = trial()
    X, asked = X.assign(site=site).rename("p{}".format), {"ambiguity": [Groups("site")]}
    fit = DRITR(alpha=0.05, **asked).fit(X, effect=effect)
    regret = pd.Series(effect.clip(0) - effect * fit.predict(X)).groupby(site).mean().max()
    model = dm.build_worst_case(fit.rule_, X, effect, risk="regret", **asked)
    assert dm.solve_worst_case(model).value == pytest.approx(-regret)
    seen = []
    DRITR(alpha=0.05, ambiguity=[lambda m: seen.append(m.label[7])]).fit(X, effect=effect)
    assert {model.label[7], *seen} == {"p7"}


def test_a_limit_that_cannot_bind_leaves_the_objective():
    X, _, effect = trial()
    slack = Means({"a": (-99, 99)})
    for table, c, parts in ((X, 1.2, []), (table_for(Groups("site")), math.inf, [Groups("site")])):
        plain, limited = (
            DRITR(c, alpha=0.05, ambiguity=x).fit(table, effect=effect).solution_.objective
            for x in (parts, [*parts, slack])
        )
        assert limited == pytest.approx(plain, abs=3e-3)


@pytest.mark.parametrize(("solver", "finder"), [("scip", "scip"), ("highs", "ipopt")])
def test_worst_cases_use_the_users_solver_or_say_why_not(solver, finder, monkeypatch):
    def spy(*arguments):
        answer = solve_form(*arguments)
        used.append((answer.solver, arguments[3] is not None))
        return answer

    need(finder)
    X, _, effect = trial(20)
    used = []
    monkeypatch.setattr("dritr_models.algorithms.population.solve_form", spy)
    fit = DRITR(math.inf, alpha=0.3, ambiguity=[ball], solver=solver, time_limit=60)
    notes = " ".join(fit.fit(X, effect=effect).notes_)
    assert set(used[1:]) - {(finder, False)} == {(finder, True)}
    assert ("found by ipopt" in notes) == (solver == "highs")


def test_damped_steps_are_exported_without_their_damping(tmp_path):
    X, effect = table_for(Groups("site"))[:30], trial()[2][:30]
    fit = DRITR(alpha=1.0, ambiguity=[Groups("site")], accelerate=False).fit(X, effect=effect)
    with pytest.warns(dm.DritrWarning):
        paths = dm.export_steps(fit, tmp_path, X, effect=effect)
    solved = fit.solution_.steps.groupby("iteration").objective.last()
    again = [dm.Instance.load(path).solve().solution.objective for path in paths]
    assert (again <= solved + 1e-6).all()
    assert again[-1] == pytest.approx(solved.iloc[-1], abs=1e-5)


def saddle_and_log(model):
    model.side_constraints.add(
        sum(model.share[i] * pyo.log(model.ratio[i]) for i in model.rows) >= -0.1
    )
    square = sum(model.share[i] * model.ratio[i] ** 2 for i in model.rows)
    model.side_constraints.add(square - 3 * mean_of(model, "a") ** 2 <= 1.1)


def adding(constraint):
    return lambda model: model.side_constraints.add(constraint(model))


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"ambiguity": [KL(0.1)], "c": 1}, dm.InputError, "no effect"),
        ({"c": math.inf}, dm.InputError, "finite"),
        ({"risk": "loss"}, dm.InputError, "'value', 'regret'"),
        ({"ambiguity": [KL(0.1)], "algorithm": "joint"}, dm.InputError, "joint model"),
        ({"ambiguity": [KL(0.1)], "algorithm": "exact"}, dm.InputError, "exact model"),
        ({"ambiguity": [Means({"age": 1})]}, dm.InputError, "'age' was not found"),
        ({"ambiguity": [Means({"a": 60})]}, dm.InfeasibleError, "run only from"),
        ({"ambiguity": [Means({"a": 1}), KL(0.01)]}, dm.InfeasibleError, "any c.*mean a.*KL"),
        ({"ambiguity": [adding(lambda m: m.ratio[999] <= 2)]}, dm.EditError, "i in model.rows"),
        ({"ambiguity": [saddle_and_log]}, dm.EditError, r"because of side_constraints\[2"),
        (
            {"ambiguity": [adding(lambda m: m.ratio[0] * m.ratio[1] <= 2)]},
            dm.EditError,
            "not convex",
        ),
        ({"ambiguity": [adding(lambda m: m.ratio[0] ** 3 == 2)]}, dm.EditError, "not convex"),
        ({"ambiguity": [adding(lambda m: pyo.log(m.ratio[0]) <= 1)]}, dm.EditError, "not convex"),
        ({"ambiguity": [adding(lambda m: mean_of(m, "c") >= 0)]}, dm.EditError, "'a', 'b'"),
        ({"ambiguity": [lambda m: mean_of(m, "a") >= 0]}, dm.EditError, "not return"),
    ],
)
def test_a_set_that_cannot_be_used_is_refused(parameters, error, message):
    X, _, effect = trial()
    with pytest.raises(error, match=message):
        DRITR(**parameters).fit(X, effect=effect)
