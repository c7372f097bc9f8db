"""Q-learning by l1-penalised least squares: the l1-PLS comparator of Mo, Qi and Liu (2021)."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.algorithms.convex import solve_convex
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.forms import describe_convex
from dritr_models.algorithms.steps import newton_step
from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.checks import check_choice
from dritr_models.core.errors import EditError, InputError
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic
from dritr_models.core.progress import progress
from dritr_models.core.space import RuleSpace
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.trial import Trial
from dritr_models.formulations.editing import Scope
from dritr_models.methods.contrasts import (
    IDLE_LASSO,
    baseline_names,
    contrast_design,
    idle_columns,
    note_idle,
)
from dritr_models.methods.task import Fit
from dritr_models.nuisance.learners import TRAINING_ROWS, DefaultLearner
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.nuisance.shrinkage import lasso_path
from dritr_models.rules.rule import Setting

_IDLE_PRICE = 10.0
_GRID = np.geomspace(1, 1e-3, 31)
"""The penalties to try, as shares of the smallest one that leaves no slope."""


@dataclass(frozen=True, eq=False)
class LassoResult:
    alpha: float
    alpha_risks: pd.Series | None = None
    aim: str = "the best mean outcome, if that is linear in the features within each arm"

    @property
    def settings(self) -> dict[str, Setting]:
        return {"alpha": self.alpha}


@dataclass(frozen=True, eq=False)
class LassoTask:
    trial: Trial
    problem: ConvexProblem
    prices: Array
    """Each coefficient's share of alpha: the spread of its column, or 0 for an intercept."""
    idle: Index
    alpha: float | None
    seed: int
    notes: tuple[str, ...]

    @classmethod
    def prepare(cls, trial: Trial, alpha: float | None, seed: int) -> "LassoTask":
        chance, weights = find_propensity(trial), trial.weights / len(trial)
        centred = trial.received - chance.values
        centred -= weights @ centred
        target = trial.benefit - (centred * trial.costs).sum(axis=1)
        if np.ptp(chance.values, axis=0).any():  # a curved baseline would then drown the effect
            learner = DefaultLearner(trial.neutral_features, assign_folds(trial, FOLDS, seed), seed)
            target -= learner.cross_fit(trial.benefit, trial.weights).held_out
        target -= weights @ target
        unit, space = (
            math.sqrt(weights @ target**2) or 1.0,
            trial.lasso_space(np.arange(trial.features.shape[1])),
        )
        space = replace(space, unit=unit, extra_names=baseline_names(trial, range(space.size)))
        features = space.mix(trial.features)
        design = contrast_design(space, features, centred, features)
        if alpha == 0 and design.width >= len(trial) and trial.whole is None:
            raise InputError(
                f"The model has {design.width} coefficients, but there are only {len(trial)} "
                "usable rows. Use an alpha above 0, or fewer covariates."
            )
        # With few rows, columns are dependent by chance, and the lasso chooses among them.
        idle = (
            idle_columns(design, space) if len(trial) >= 2 * design.width else np.empty(0, np.intp)
        )
        spreads = np.append(np.sqrt(weights @ (centred @ space.contrasts) ** 2), 1.0)
        prices = np.outer(spreads, np.arange(space.size) > 0).ravel()
        prices[idle] = _IDLE_PRICE
        problem = ConvexProblem(
            *(space, design, target / unit, weights, Loss.squared(), Penalty.on_slopes(space)),
            rows=trial.rows,
            unit=unit**2,
        )
        return cls(trial, problem, prices, idle, alpha, seed, chance.notes + note_idle(space, idle))

    @property
    def space(self) -> RuleSpace:
        return self.problem.space

    def solve(self, engine: Engine) -> Fit[LassoResult]:
        result = self._choose(engine)
        problem = self._penalised(self.problem, result.alpha)
        fit = solve_convex(problem, engine)
        point = fit.point if engine.edits else _with_exact_zeros(problem, fit.point)
        solution = describe_convex(fit, engine, self.problem.unit, len(self.trial))
        return Fit(problem, point, solution, result, self.notes)

    def write(
        self, engine: Engine, form: str | None, iteration: int | None
    ) -> tuple[Any, LassoResult]:
        check_choice("form", form or "convex", ["convex"])
        result = self._choose(engine)
        return engine.write_whole(self._penalised(self.problem, result.alpha)), result

    def pricing(self) -> None:
        return None

    def _penalised(self, problem: ConvexProblem, alpha: float) -> ConvexProblem:
        lasso = alpha / self.space.unit * self.prices
        lasso[self.idle] += IDLE_LASSO  # holds them at zero even when alpha is
        return replace(problem, penalty=replace(problem.penalty, lasso=lasso))

    def _choose(self, engine: Engine) -> LassoResult:
        """The given alpha, or the one with the smallest held-out squared error."""
        if self.alpha is not None:
            return LassoResult(self.alpha)
        rows = sample_rows(len(self.trial), TRAINING_ROWS)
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
        return LassoResult(float(alphas[errors.round(12).argmin()]), risks)

    def _part(self, rows: Index) -> ConvexProblem:
        part = self.problem.take(rows)
        return replace(part, weights=part.weights / part.weights.sum())

    def _path(self, part: ConvexProblem, alphas: Array, engine: Engine) -> Array:
        """A row of coefficients for each penalty. Only edits need the model."""
        if engine.scope > Scope.SCORES:
            with suppress(EditError):  # an edit may name a row that this fold leaves out
                problems = (self._penalised(part, alpha) for alpha in alphas)
                return np.array([solve_convex(one, engine).point.theta for one in problems])
            engine = engine.up_to(Scope.SCORES)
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


def _lasso_path(columns: Array, target: Array, alphas: Array) -> Array:
    """The lasso's slopes at each penalty. They are linear between the knots of its path."""
    gram, moment = columns.T @ columns, target @ columns
    path = lasso_path(gram, moment)[::-1]
    knots = np.abs(moment - path @ gram).max(axis=1) / len(target)
    return np.array([np.interp(alphas, knots, slopes) for slopes in path.T]).T


def _with_exact_zeros(problem: ConvexProblem, point: Iterate) -> Iterate:
    """Interior-point solvers stop short of zero. It is optimal where the penalty beats the pull."""
    pull = problem.design.weighted_sum(problem.weights * problem.residual(point.theta))
    unused = np.abs(point.theta + pull) < problem.penalty.lasso
    theta = np.where(unused & (np.abs(point.theta) < 1e-3), 0.0, point.theta)
    return replace(point, theta=theta, original=problem.space.to_original(theta))
