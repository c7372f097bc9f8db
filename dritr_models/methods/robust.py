"""The rule with the best worst case of given rewards: the work behind DRITR and its relatives."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.algorithms.bsum import BsumRun, Stopping
from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.forms import describe_run, solve_exact, solve_joint
from dritr_models.algorithms.robust import ROUGH, Search, cross_validate_alpha, is_flat
from dritr_models.core.ambiguity import NO_SHIFT, Ambiguity
from dritr_models.core.arrays import Array, effective_size, sample_rows
from dritr_models.core.checks import check_choice, check_count
from dritr_models.core.errors import InfeasibleError, InputError
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.core.solution import Status
from dritr_models.core.space import RuleSpace
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.trial import Trial
from dritr_models.formulations.convex import build_majorant
from dritr_models.formulations.editing import Scope
from dritr_models.formulations.edits import Fix
from dritr_models.formulations.exact import build_exact, check_exact
from dritr_models.formulations.joint import build_joint
from dritr_models.methods.task import Fit, Pricing
from dritr_models.nuisance.rewards import Rewards
from dritr_models.rules.rule import Setting

ALGORITHMS = ("bsum", "joint", "exact")
ALPHAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_SEARCH_ROWS = 20_000
"""Starts and penalties are compared on at most this many rows."""
_FEW_ROWS = 20
_TIE_BREAK = 1e-4
"""At a large c one row can set the worst case of every rule; the mean then decides."""
_CUT_SHORT = {
    Status.TIME_LIMIT: "The time limit ended the search. This is the best rule found by then.",
    Status.FEASIBLE: "The search ended before it converged. This is the best rule found.",
}


@dataclass(frozen=True, eq=False)
class RobustResult:
    """The set and penalty as they were used, and the rewards that the rule was fitted to."""

    ambiguity: Ambiguity
    alpha: float
    effect_model: str
    rewards: Array
    alpha_risks: pd.Series | None = None

    @property
    def aim(self) -> str:
        c, k = self.ambiguity.c, self.ambiguity.k
        if not self.ambiguity.has_shift:
            return "the best mean outcome"
        return f"the best mean outcome in the worst population within c = {c:.3g} (k = {k:g})"

    @property
    def settings(self) -> dict[str, Setting]:
        c, k = self.ambiguity.c, self.ambiguity.k
        return {"c": c, "k": k, "alpha": self.alpha, "effect_model": self.effect_model}


@dataclass(frozen=True, eq=False)
class RobustTask:
    """The DR-ITR for a trial's rewards."""

    trial: Trial
    rewards: Rewards
    seed: int
    ambiguity: Ambiguity = NO_SHIFT
    alpha: float | None = None
    """None to cross-validate it."""
    algorithm: str = "bsum"
    accelerate: bool = True
    on_scores: bool = False
    """Whether to fit the doubly robust scores. Their best arm is noise, so all pairs count."""
    prices: Array | float = 0.0
    """What a budget adds to each arm's cost."""

    @property
    def space(self) -> RuleSpace:
        return self.trial.ridge_space

    @cached_property
    def problem(self) -> RobustProblem:
        trial, rewards = self.trial, self._table - self.prices
        problem = RobustProblem.from_rewards(
            self.space, trial.features, rewards, trial.weights, trial.rows
        )
        problem = replace(problem, ambiguity=self.ambiguity, all_pairs=self.on_scores)
        return problem.tuned(alpha=self.alpha or 0.0)

    def solve(self, engine: Engine) -> Fit[RobustResult]:
        run, result = self._run(engine, self.algorithm)
        problem = run.risk.problem
        if self.algorithm == "joint":
            point, solution = solve_joint(run, engine)
        elif self.algorithm == "exact":
            problem = problem.tuned(c=self.ambiguity.c)
            point, solution = solve_exact(problem, run.point, engine)
        else:
            point, solution = run.point, describe_run(run, engine)
        notes = (*self.rewards.notes, *note_status(solution.status))
        if solution.status is not Status.TIME_LIMIT:
            notes += self._note_radius(problem, point.theta)
        return Fit(problem, point, solution, result, notes)

    def write(
        self, engine: Engine, form: str | None, iteration: int | None
    ) -> tuple[Any, RobustResult]:
        algorithm = self.algorithm if form is None else algorithm_of(form)
        run, result = self._run(engine, algorithm)
        return engine.edited(write_run(run, algorithm, iteration, result.ambiguity)), result

    def pricing(self) -> Pricing[RobustResult]:
        def refit(prices: Array, tuned: RobustResult | None) -> RobustTask:
            return replace(self, prices=prices, alpha=tuned.alpha if tuned else self.alpha)

        is_exact = self.algorithm == "exact"
        if is_exact:
            check_exact(len(self.trial), self.ambiguity)
        ranks_no_one = self.rewards.is_constant and not np.ptp(self.trial.costs, axis=0).any()
        return Pricing(
            rewards=self._table,
            refit=refit,
            risk=partial(_risk, self.problem),
            scores=self.rewards.scores if ranks_no_one and not self.on_scores else None,
            smoothed=replace(self, algorithm="bsum") if is_exact else None,
        )

    @property
    def _table(self) -> Array:
        scores = self.rewards.scores
        return scores if self.on_scores and scores is not None else self.rewards.means

    def _run(self, engine: Engine, algorithm: str) -> tuple[BsumRun, RobustResult]:
        """BSUM, whose rule is also the start of the other algorithms."""
        if algorithm == "exact":
            check_exact(len(self.trial), self.ambiguity)
        engine = engine if algorithm == "bsum" else engine.up_to(Scope.SCORES)
        stopping = Stopping(accelerate=self.accelerate, iterations=500 if self.accelerate else 5000)
        rough = ROUGH if self.accelerate else replace(ROUGH, accelerate=False, iterations=300)
        search, problem = Search(engine, np.random.default_rng(self.seed), rough), self.problem
        rows, risks = sample_rows(len(self.trial), _SEARCH_ROWS), None
        sample = problem.take(rows) if len(rows) < len(self.trial) else problem
        if self.alpha is None:
            model = self.rewards.outcome_model
            folds = assign_folds(self.trial, FOLDS, self.seed) if model is None else model.folds
            alpha, losses = cross_validate_alpha(
                sample, folds[self.trial.rows.searchsorted(sample.rows)], ALPHAS, search
            )
            risks = pd.Series(losses, pd.Index(ALPHAS, name="alpha"))
            problem, sample = problem.tuned(alpha=alpha), sample.tuned(alpha=alpha)
        run = search.robust(sample)
        if len(rows) < len(self.trial):
            run = search.transfer(run, problem)
        run = finish(run, search, stopping)
        reached = self.ambiguity if algorithm == "exact" else run.risk.problem.ambiguity
        return run, RobustResult(reached, problem.alpha, self.rewards.model, self._table, risks)

    def _note_radius(self, problem: RobustProblem, theta: Array) -> tuple[str, ...]:
        losses = problem.losses[np.arange(len(problem.rows)), problem.decide(theta)]
        ambiguity = problem.ambiguity
        if (losses == problem.pairs.losses[0]).all():
            return ()  # every decision is right, so no population could do better
        if not math.isclose(ambiguity.c, self.ambiguity.c):
            return (
                f"At c = {self.ambiguity.c:g} the worst case rests on a single loss and no longer "
                f"guides the rule. This is the rule for c = {ambiguity.c:.3g}, the largest that "
                "does.",
            )
        size = ambiguity.worst_case(-losses, problem.weights).effective_size
        if size >= min(_FEW_ROWS, effective_size(problem.weights) / 4):
            return ()
        return (
            f"The worst population at c = {ambiguity.c:g} amounts to {size:.0f} patients, so the "
            "rule rests on very few rows. Consider a smaller c.",
        )


def algorithm_of(form: str) -> str:
    check_choice("form", form, ("majorant", "joint", "exact"))
    return "bsum" if form == "majorant" else form


def note_status(status: Status) -> tuple[str, ...]:
    return (_CUT_SHORT[status],) if status in _CUT_SHORT else ()


def write_run(run: BsumRun, algorithm: str, iteration: int | None, ambiguity: Ambiguity) -> Any:
    """An algorithm's model, at the run's rule or at the one with which an iteration began."""
    problem, theta = run.risk.problem.tuned(c=ambiguity.c), run.point.theta
    if iteration is not None:
        if check_count("iteration", iteration, at_least=0) >= len(run.anchors):
            raise InputError(
                f"BSUM took {len(run.anchors)} iterations, numbered from 0; got {iteration}."
            )
        theta = run.anchors[iteration]
    if algorithm == "exact":
        return build_exact(problem, theta)
    return (build_joint if algorithm == "joint" else build_majorant)(RampRisk.at(problem, theta))


def finish(run: BsumRun, search: Search, stopping: Stopping) -> BsumRun:
    """Converge. A rule that gives everyone one arm then has no slopes, unless edits need them."""
    run, engine = search.finish(run, stopping), search.engine
    problem, point, space = run.risk.problem, run.point, run.risk.problem.space
    if not point.theta[space.slopes].any() or not is_flat(point, space):
        return run
    if not engine.edits:
        theta = point.theta.copy()
        theta[space.slopes] = 0.0
        return replace(run, point=replace(point, theta=theta, original=space.to_original(theta)))
    try:
        for name in space.names:
            engine = engine.plus(Fix(name, 0), space)
        flat = replace(search, engine=engine)
        return flat.finish(flat.run(problem, run), stopping)
    except InfeasibleError:
        return run


def _risk(problem: RobustProblem, theta: Array) -> float:
    decisions = problem.decide(theta)
    mean = decision_risk(problem.tuned(c=1.0), decisions)
    return decision_risk(problem, decisions) + _TIE_BREAK * mean
