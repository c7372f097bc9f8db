"""The rule with the best worst case of given rewards: the work behind DRITR and its relatives."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.algorithms.alternation import alternate, best_run
from dritr_models.algorithms.bsum import BsumRun, Stopping
from dritr_models.algorithms.declared import UNDECLARED, AnySet, Declared
from dritr_models.algorithms.engine import Clock, Engine
from dritr_models.algorithms.forms import describe_run, solve_exact, solve_joint
from dritr_models.algorithms.population import WrittenSet
from dritr_models.algorithms.robust import ROUGH, Search, cross_validate_alpha, is_flat
from dritr_models.core.ambiguity import NO_SHIFT, Ambiguity, WorstCase
from dritr_models.core.arrays import Array, effective_size, sample_rows
from dritr_models.core.checks import check_choice, check_count
from dritr_models.core.errors import EditError, InfeasibleError, InputError
from dritr_models.core.populations import Populations
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk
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
    asked: Declared = UNDECLARED
    """The user's set. If it is only a ball, `ambiguity` has the radius that the fit reached."""

    @property
    def declared(self) -> Declared:
        if self.asked.parts:
            return self.asked
        return replace(self.asked, c=self.ambiguity.c, k=self.ambiguity.k)

    @property
    def aim(self) -> str:
        return self.declared.aim

    @property
    def settings(self) -> dict[str, Setting]:
        return self.declared.settings | {"alpha": self.alpha, "effect_model": self.effect_model}


@dataclass(frozen=True, eq=False)
class RobustTask:
    """The DR-ITR for a trial's rewards."""

    trial: Trial
    rewards: Rewards
    seed: int
    ambiguity: AnySet = NO_SHIFT
    """The set on the trial's rows."""
    alpha: float | None = None
    """None to cross-validate it."""
    algorithm: str = "bsum"
    accelerate: bool = True
    on_scores: bool = False
    """Whether to fit the doubly robust scores. Their best arm is noise, so all pairs count."""
    prices: Array | float = 0.0
    """What a budget adds to each arm's cost."""
    declared: Declared = UNDECLARED

    @property
    def ball(self) -> Ambiguity:
        """The paper's set, if that is the whole set. Any other holds its own ball."""
        return self.ambiguity if isinstance(self.ambiguity, Ambiguity) else NO_SHIFT

    @property
    def space(self) -> RuleSpace:
        return self.trial.ridge_space

    @cached_property
    def problem(self) -> RobustProblem:
        trial, rewards = self.trial, self._table - self.prices
        problem = RobustProblem.from_rewards(
            self.space, trial.features, rewards, trial.weights, trial.rows, self.declared.risk
        )
        problem = replace(problem, ambiguity=self.ball, all_pairs=self.on_scores)
        if isinstance(self.ambiguity, Populations):
            order = trial.rows.searchsorted(problem.rows)
            problem = replace(problem, populations=self.ambiguity.take(order, problem.weights))
        return problem.tuned(alpha=self.alpha or 0.0)

    def solve(self, engine: Engine) -> Fit[RobustResult]:
        task = self
        if isinstance(self.ambiguity, WrittenSet):  # only the search itself is timed
            untimed = replace(engine, clock=Clock())
            task = replace(self, ambiguity=replace(self.ambiguity, engine=untimed, notes=[]))
        run, result = task._run(engine, self.algorithm)
        problem = run.risk.problem
        if self.algorithm == "joint":
            point, solution = solve_joint(run, engine)
        elif self.algorithm == "exact":
            problem = problem.tuned(c=self.ball.c)
            point, solution = solve_exact(problem, run.point, engine)
        else:
            point = run.point
            solution = describe_run(replace(run, risk=run.risk.unrounded()), engine)
        notes = (*self.rewards.notes, *note_status(solution.status))
        if solution.status is not Status.TIME_LIMIT:
            notes += task._note_radius(problem, point.theta)
        if isinstance(task.ambiguity, WrittenSet):
            notes += tuple(task.ambiguity.notes)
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
            check_exact(len(self.trial), self.ball)
        ranks_no_one = self.rewards.is_constant and not np.ptp(self.trial.costs, axis=0).any()
        return Pricing(
            rewards=self._table,
            refit=refit,
            risk=self._risk,
            scores=self.rewards.scores if ranks_no_one and not self.on_scores else None,
            smoothed=replace(self, algorithm="bsum") if is_exact else None,
        )

    @property
    def _table(self) -> Array:
        scores = self.rewards.scores
        return scores if self.on_scores and scores is not None else self.rewards.means

    def _run(self, engine: Engine, algorithm: str) -> tuple[BsumRun, RobustResult]:
        """BSUM, whose rule is also the start of the other algorithms."""
        check_form(self.declared, algorithm)
        if algorithm == "exact":
            check_exact(len(self.trial), self.ball)
        is_reworked = algorithm == "joint" and engine.scope > Scope.SCORES
        rule_of = partial(_joint_rule, engine=engine) if is_reworked else None
        engine = engine if algorithm == "bsum" else engine.up_to(Scope.SCORES)
        stopping = Stopping(accelerate=self.accelerate, iterations=500 if self.accelerate else 5000)
        rough = ROUGH if self.accelerate else replace(ROUGH, accelerate=False, iterations=300)
        search, problem = Search(engine, np.random.default_rng(self.seed), rough), self.problem
        if self.declared.parts and (not self.accelerate or engine.scope >= Scope.ROWS):
            problem = replace(problem, is_damped=True)
        written = None
        if isinstance(self.ambiguity, WrittenSet):
            written = replace(self.ambiguity, engine=engine)
        if written and self.alpha is None:  # the penalty is chosen against these worst cases
            problem = alternate(problem.tuned(alpha=ALPHAS[1]), written, search).risk.problem
        rows, risks = sample_rows(len(self.trial), _SEARCH_ROWS), None
        sample = problem.take(rows) if len(rows) < len(self.trial) else problem
        if self.alpha is None:
            model = self.rewards.outcome_model
            folds = assign_folds(self.trial, FOLDS, self.seed) if model is None else model.folds
            alpha, losses = cross_validate_alpha(
                sample, folds[self.trial.rows.searchsorted(sample.rows)], ALPHAS, search, rule_of
            )
            risks = pd.Series(losses, pd.Index(ALPHAS, name="alpha"))
            problem, sample = problem.tuned(alpha=alpha), sample.tuned(alpha=alpha)
        if written:
            found = alternate(problem, written, search)
        else:
            found = (
                search.robust(sample) if sample.populations is None else best_run(sample, search)
            )
            if len(rows) < len(self.trial):
                found = search.transfer(found, problem)
        run = found
        if self.declared.parts and self.accelerate:
            # Short of the best mixture, the model against it overshoots, so converge first.
            run = replace(search, stopping=stopping).run(found.risk.problem, found)
        run = finish(run, search, stopping)
        if written and found.status is not Status.STATIONARY:
            run = replace(run, status=found.status)
        reached = self.ball if algorithm == "exact" else run.risk.problem.ambiguity
        name, table = self.rewards.model, self._table
        return run, RobustResult(reached, problem.alpha, name, table, risks, self.declared)

    def _worst_case(self, problem: RobustProblem, losses: Array) -> WorstCase:
        """The worst case over the whole set, of losses in the order of the problem's rows."""
        return self.ambiguity.worst_case(-losses[problem.rows.argsort()], self.trial.weights)

    def _risk(self, theta: Array) -> float:
        problem = self.problem
        losses = problem.losses[np.arange(len(problem.rows)), problem.decide(theta)]
        return (
            _TIE_BREAK * float(problem.weights @ losses) - self._worst_case(problem, losses).value
        )

    def _note_radius(self, problem: RobustProblem, theta: Array) -> tuple[str, ...]:
        losses = problem.losses[np.arange(len(problem.rows)), problem.decide(theta)]
        ambiguity = problem.ambiguity
        if (losses == problem.pairs.losses[0]).all():
            return ()  # every decision is right, so no population could do better
        if not math.isclose(ambiguity.c, self.ball.c):
            return (
                f"At c = {self.ball.c:g} the worst case rests on a single loss and no longer "
                f"guides the rule. This is the rule for c = {ambiguity.c:.3g}, the largest that "
                "does.",
            )
        size = self._worst_case(problem, losses).effective_size
        if size >= min(_FEW_ROWS, effective_size(problem.weights) / 4):
            return ()
        if self.declared.parts:
            return (
                f"The worst population in the ambiguity set amounts to {size:.0f} patients, so the "
                "rule rests on very few rows. Consider a smaller set, or a smaller c.",
            )
        return (
            f"The worst population at c = {ambiguity.c:g} amounts to {size:.0f} patients, so the "
            "rule rests on very few rows. Consider a smaller c.",
        )


def _joint_rule(run: BsumRun, engine: Engine) -> Array:
    """The rule under edits that only the joint model holds."""
    try:
        return solve_joint(run, engine)[0].theta
    except EditError:  # an edit may name a row that this fold leaves out
        return run.point.theta


def check_form(declared: Declared, algorithm: str) -> None:
    if declared.parts and algorithm != "bsum":
        raise InputError(
            f"The {algorithm} model is written for the ball alone, and cannot take ambiguity=. Use "
            "algorithm='bsum', whose form is 'majorant'."
        )


def algorithm_of(form: str) -> str:
    check_choice("form", form, ("majorant", "joint", "exact"))
    return "bsum" if form == "majorant" else form


def note_status(status: Status) -> tuple[str, ...]:
    return (_CUT_SHORT[status],) if status in _CUT_SHORT else ()


def write_run(run: BsumRun, algorithm: str, iteration: int | None, ambiguity: Ambiguity) -> Any:
    """An algorithm's model, at the run's rule or at the one with which an iteration began."""
    problem, theta = run.risk.problem.tuned(c=ambiguity.c), run.point.theta
    if problem.is_damped:  # a step's damping is no part of the model
        problem = replace(problem, is_damped=False)
    if iteration is not None:
        if check_count("iteration", iteration, at_least=0) >= len(run.anchors):
            raise InputError(
                f"BSUM took {len(run.anchors)} iterations, numbered from 0; got {iteration}."
            )
        theta = run.anchors[iteration]
    if algorithm == "exact":
        return build_exact(problem, theta)
    risk = RampRisk.at(problem, theta).unrounded()
    return build_joint(risk) if algorithm == "joint" else build_majorant(risk)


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
