"""Each BSUM iteration of the last run is a model that the user's solver solved."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from solver_support import need

from dritr_models import DRITR, InputError, Instance, RobustALearner, compare, export_steps
from dritr_models.data.by_arm import read_caps
from dritr_models.methods.budget_gain import gain_per_percent

rng = np.random.default_rng(5)
X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
EFFECT = (0.3 + X.a - X.b**3 / 2 + rng.normal(size=60)).to_numpy()
REWARDS = pd.DataFrame({"x": 0.0, "y": EFFECT, "z": X.b})


@pytest.mark.parametrize("solver", ["highs", "ipopt"])
@pytest.mark.parametrize("arms", [2, 3])
def test_every_iteration_is_listed(solver, arms):
    need(solver)
    solution = DRITR(alpha=0.1, solver=solver).fit(X, rewards=REWARDS.iloc[:, :arms]).solution_
    steps = solution.steps
    assert list(steps) == ["iteration", "form", "rows", "solver", "objective", "seconds"]
    assert steps.iteration.unique().tolist() == list(range(solution.iterations))
    assert set(steps.solver) == {solver} and set(steps.form) == {"majorant"}
    assert (steps.groupby("iteration").objective.last() >= np.array(solution.history) - 1e-8).all()
    assert steps.objective.iloc[-1] == pytest.approx(solution.objective, abs=1e-6)


def test_without_acceleration_each_step_is_the_papers(tmp_path):
    """At c = 1 a step minimises the ramp with its concave part replaced by a tangent."""
    learner = DRITR(c=1, alpha=0.1, accelerate=False)
    steps = learner.fit(X, effect=EFFECT).solution_.steps.groupby("iteration").objective.last()
    (tmp_path / "iteration-9999.json").write_text("of an earlier, longer run")
    paths = export_steps(learner, tmp_path, X, effect=EFFECT)
    assert sorted(tmp_path.iterdir()) == paths and len(paths) == len(steps) > 3
    references = [Instance.load(path).reference for path in paths]
    assert [x.objective for x in references] == pytest.approx(steps.tolist(), abs=1e-7)

    signed = np.sign(EFFECT)[:, None] * np.column_stack([np.ones(60), X])
    stakes, spread = abs(EFFECT) / abs(EFFECT).sum(), X.std(ddof=0).to_numpy()

    def half(r):
        return np.where(r > 1, 2 * r - 1, np.maximum(r, 0) ** 2)

    def majorant(beta, last):
        concave = 2 * np.clip(-signed @ last, 0, 1) * (signed @ beta)
        ridge = 0.1 * np.sum((beta[1:] * spread) ** 2) / 2
        return stakes @ (half(1 - signed @ beta) + concave) + ridge

    rules = [np.append(x.intercept, x.coefficients) for x in references]
    for last, following in pairwise(rules):
        assert minimize(majorant, last, (last,), tol=1e-10).x == pytest.approx(following, abs=1e-4)
    assert (compare(paths[:2], "highs").gap.abs() < 1e-6).all()


def test_a_regression_lists_its_model_and_has_no_sequence(tmp_path):
    learner, design = RobustALearner("pinball"), {"treatment": np.arange(60) % 2, "propensity": 0.5}
    solution = learner.fit(X, EFFECT, **design).solution_
    last = solution.steps.iloc[-1]
    assert (last.form, last.rows) == ("convex", solution.explicit_rows)
    assert last.objective == pytest.approx(solution.objective) and solution.duals.empty
    with pytest.raises(InputError, match="does not come from BSUM"):
        export_steps(learner, tmp_path / "steps", X, EFFECT, **design)
    assert not (tmp_path / "steps").exists()


@pytest.mark.parametrize("budget", [0.0, 0.2, 0.7])
def test_one_more_percent_gains_the_effect_of_those_next_in_line(budget):
    effect = np.linspace(8, -2, 2001)
    rewards = np.column_stack([0 * effect, effect, effect - 1])
    scores = rewards - np.array([0, 1, 1]) * (8 - 10 * budget)
    arms = ("none", "low", "high")
    gains = gain_per_percent(read_caps(budget, arms), arms, scores, rewards, np.ones(2001))
    assert gains == {"low or high": pytest.approx((7.95 - 10 * budget) / 100, rel=1e-2)}


def test_the_sequence_and_solver_settings_on_the_command_line(dritr):
    X.assign(y=EFFECT, arm=np.arange(60) % 2).to_csv("trial.csv", index=False)
    fitting = "trial.csv --outcome y --treatment arm --covariates a,b --alpha 0.1 --bounds a 2 inf"
    files = json.loads(dritr("export", *fitting.split(), "--steps", "run", "--json").stdout)[
        "files"
    ]
    dritr("compare", "run", "--solvers", "highs", "--check")
    solved = dritr("solve", files[-1], "--solver-option", "presolve=off", "--verbose", "--json")
    record = json.loads(solved.stdout)["solution"]
    assert record["duals"]["coef[a]"] > 0 and record["steps"][0]["form"] == "majorant"
    assert "HiGHS" in solved.stderr
    assert "NAME=VALUE" in dritr("solve", files[-1], "--solver-option", "x", code=1).stderr
    assert "no option" in dritr("solve", files[-1], "--solver-option", "x=1", code=1).stderr
