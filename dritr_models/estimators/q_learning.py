"""Q-learning by l1-penalised least squares: the l1-PLS comparator of Mo, Qi and Liu (2021)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import lars_path_gram

from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.checks import check_choice
from dritr_models.core.design import Design, redundant_columns
from dritr_models.core.errors import InputError
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic, RuleSpace
from dritr_models.core.progress import progress
from dritr_models.data.folds import assign_folds
from dritr_models.data.rules import Setting
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import Learned, RuleEstimator
from dritr_models.estimators.dr_itr import read_alpha
from dritr_models.formulations.editing import Reach
from dritr_models.nuisance.effects import FOLDS
from dritr_models.nuisance.learners import TRAINING_ROWS, DefaultLearner
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.solving.convex import solve_convex
from dritr_models.solving.engine import Engine, Point
from dritr_models.solving.forms import describe_convex
from dritr_models.solving.steps import newton_step

_AIM = "the best mean outcome, if that is linear in the features within each arm"
_JITTER = 1e-8
"""A trace of ridge, which keeps the path defined where columns are dependent."""
_GRID = np.geomspace(1, 1e-3, 31)
"""The penalties to try, as shares of the smallest one that leaves no slope."""


@dataclass(repr=False, eq=False)
class PenalizedQLearner(RuleEstimator):
    """Fit ``y = baseline(x) + (treated - propensity) * effect(x)`` by the lasso.

    Both parts are linear in the features. The rule treats where the effect is positive.

    Parameters
    ----------
    alpha : the lasso penalty, or "cv" to cross-validate it. It is in outcome units, as in
        scikit-learn's ``Lasso`` on standardised columns. The two intercepts are not penalised.
    """

    alpha: float | str = "cv"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        read_alpha(self.alpha)

    def _prepare(self, trial: Trial, seed: int) -> "_Lasso":
        chance = find_propensity(trial)
        columns, weights = np.arange(trial.features.shape[1]), trial.weights / len(trial)
        centred = trial.treated - chance.values
        centred -= weights @ centred
        space = trial.rule_space(columns, mixing=trial.lasso_mixing(columns))
        features = space.mix(trial.features)
        design = Design.of((features, centred), (features, None))
        alpha = read_alpha(self.alpha)
        if alpha == 0 and design.width >= len(trial) and trial.whole is None:
            raise InputError(
                f"The model has {design.width} coefficients, but there are only {len(trial)} "
                "usable rows. Use an alpha above 0, or fewer covariates."
            )
        target = trial.benefit - self.cost * centred
        if np.ptp(chance.values):  # then a baseline that is not linear would drown the effect
            learner = DefaultLearner(trial.neutral_features, assign_folds(trial, FOLDS, seed), seed)
            target = target - learner.cross_fit(trial.benefit, trial.weights).held_out
        target = target - weights @ target
        unit = math.sqrt(weights @ target**2) or 1.0
        problem = ConvexProblem(
            space=replace(space, unit=unit),
            design=design,
            target=target / unit,
            weights=weights,
            loss=Loss.squared(),
            penalty=Penalty.on_slopes(design.width),
            rows=trial.rows,
            unit=unit**2,
            extra_names=tuple(f"baseline {name}" for name in ("intercept", *trial.encoding.names)),
        )
        idle = _idle_columns(design)
        prices = np.outer([math.sqrt(weights @ centred**2), 1.0], columns > 0).ravel()
        prices[idle] = 10.0
        return _Lasso(trial, columns, problem, prices, idle, alpha, seed, chance.notes)


@dataclass(frozen=True, eq=False)
class _Lasso:
    trial: Trial
    columns: Index
    problem: ConvexProblem
    prices: Array
    """Each coefficient's share of alpha: the spread of its column, or 0 for an intercept."""
    idle: Index
    alpha: float | None
    seed: int
    notes: tuple[str, ...]

    @property
    def space(self) -> RuleSpace:
        return self.problem.space

    @property
    def extra_names(self) -> tuple[str, ...]:
        return self.problem.extra_names

    def solve(self, engine: Engine) -> Learned:
        alpha, attributes = self._choose(engine)
        problem = self._penalised(self.problem, alpha)
        fit = solve_convex(problem, engine)
        point = fit.point if engine.edits else _with_exact_zeros(problem, fit.point)
        solution = describe_convex(fit, engine, self.problem.unit, len(self.trial))
        return Learned(
            point, solution, _AIM, {"alpha": alpha}, self.notes + self._notes(), attributes
        )

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        check_choice("form", options.get("form", "convex"), ["convex"])
        alpha = self._choose(engine)[0]
        return engine.write_whole(self._penalised(self.problem, alpha)), _AIM, {"alpha": alpha}

    def _penalised(self, problem: ConvexProblem, alpha: float) -> ConvexProblem:
        lasso = alpha / self.space.unit * self.prices
        lasso[self.idle] += 1e-3  # holds them at zero even when alpha is
        return replace(problem, penalty=replace(problem.penalty, lasso=lasso))

    def _choose(self, engine: Engine) -> tuple[float, dict[str, Any]]:
        """The given alpha, or the one with the smallest held-out squared error."""
        if self.alpha is not None:
            return self.alpha, {}
        engine, rows = engine.up_to(Reach.SCORES), sample_rows(len(self.trial), TRAINING_ROWS)
        folds = assign_folds(self.trial, FOLDS, self.seed)[rows]
        columns, target, _ = self._without_intercepts(self._part(rows))
        largest = self.space.unit * max(float(np.abs(target @ columns).max()) / len(rows), 1e-6)
        alphas = largest * _GRID[:: 3 if engine.edits else 1]
        errors, seen = np.zeros(len(alphas)), 0.0
        for fold in progress(np.unique(folds), "Choosing alpha"):
            held = self.problem.take(rows[folds == fold])
            path = self._path(self._part(rows[folds != fold]), alphas, engine)
            errors += [held.fit_value(theta) for theta in path]
            seen += held.weights.sum()
            if engine.clock.has_used(0.4):
                break
        # Noise, and with it the best penalty, falls with the root of the number of rows.
        alphas *= math.sqrt(len(rows) / len(self.trial))
        risks = pd.Series(2 * self.problem.unit * errors / seen, pd.Index(alphas, name="alpha"))
        return float(alphas[errors.round(12).argmin()]), {"alpha_risks_": risks}

    def _part(self, rows: Index) -> ConvexProblem:
        part = self.problem.take(rows)
        return replace(part, weights=part.weights / part.weights.sum())

    def _path(self, part: ConvexProblem, alphas: Array, engine: Engine) -> Array:
        """A row of coefficients for each penalty. Only edits need the model."""
        if engine.edits:
            pull = part.design.weighted_sum(part.weights * part.target)
            error = Quadratic(np.zeros_like(pull), 0.0, -pull, part.design.gram(part.weights))
            problems = (self._penalised(part, alpha) for alpha in alphas)
            return np.array(
                [newton_step(one, engine, relax=False)(error).theta for one in problems]
            )
        columns, target, on_intercepts = self._without_intercepts(part)
        slopes = _lasso_path(columns, target, alphas / self.space.unit)
        thetas, shrunk = np.empty((len(alphas), len(self.prices))), self.prices > 0
        thetas[:, shrunk] = slopes / self.prices[shrunk]
        thetas[:, ~shrunk] = on_intercepts[:, -1] - slopes @ on_intercepts[:, :-1].T
        return thetas

    def _without_intercepts(self, part: ConvexProblem) -> tuple[Array, Array, Array]:
        """A plain lasso's columns and target, and their regression on the two intercepts."""
        root, shrunk = np.sqrt(len(part.rows) * part.weights)[:, None], self.prices > 0
        design = part.design.rows(slice(None))
        rest = root * np.column_stack([design[:, shrunk] / self.prices[shrunk], part.target])
        intercepts = root * design[:, ~shrunk]
        on_intercepts = np.linalg.pinv(intercepts) @ rest
        rest -= intercepts @ on_intercepts
        return rest[:, :-1], rest[:, -1], on_intercepts

    def _notes(self) -> tuple[str, ...]:
        unknown = ", ".join(self.space.names[j - 1] for j in self.idle if j < self.space.size)
        return (f"One arm has too few rows to estimate, so left at 0: {unknown}.",) * bool(unknown)


def _lasso_path(columns: Array, target: Array, alphas: Array) -> Array:
    """The lasso's slopes at each penalty. They are linear between the knots of its path."""
    gram = columns.T @ columns
    gram += _JITTER * len(target) * np.eye(len(gram))
    knots, _, path = lars_path_gram(
        *(target @ columns, gram),
        n_samples=len(target),
        alpha_min=alphas.min(),
        method="lasso",
        max_iter=10 * len(gram),
    )
    return np.array([np.interp(alphas, knots[::-1], slopes[::-1]) for slopes in path]).T


def _with_exact_zeros(problem: ConvexProblem, point: Point) -> Point:
    """Interior-point solvers stop short of zero. It is optimal where the penalty beats the pull."""
    pull = problem.design.weighted_sum(problem.weights * problem.residual(point.theta))
    unused = np.abs(point.theta + pull) < problem.penalty.lasso
    theta = np.where(unused & (np.abs(point.theta) < 1e-3), 0.0, point.theta)
    return replace(point, theta=theta, original=np.append(*problem.space.to_original(theta)))


def _idle_columns(design: Design) -> Index:
    """Slopes that add nothing. The baseline has first claim, so no effect is invented."""
    if design.height < 2 * design.width:  # columns are then dependent by chance; the lasso chooses
        return np.empty(0, dtype=np.intp)
    half = design.width // 2
    order = np.r_[half, 0, half + 1 : design.width, 1:half]
    return np.sort(order[redundant_columns(design, order)])
