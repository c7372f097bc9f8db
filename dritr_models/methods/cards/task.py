"""Any method's task, under the edits AtMost and IntegerPoints.

An integer solver is slow to find a first rule, and HiGHS cannot take integers with a curved loss.
So the method is fitted and tuned without them, a quick search proposes the integers, and the
method's own edited model is solved with those held in place.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic

import numpy as np

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.supports import SEARCH_SHARE, objective_of
from dritr_models.backends.catalogue import MissingSolverError, UnsuitedSolverError
from dritr_models.backends.tolerances import NOISE, PROVEN
from dritr_models.core.arrays import Array
from dritr_models.core.errors import InfeasibleError, SolverError
from dritr_models.core.problems import ConvexProblem, RobustProblem
from dritr_models.core.solution import Status
from dritr_models.core.space import RuleSpace
from dritr_models.data.trial import Trial
from dritr_models.formulations.editing import Edit
from dritr_models.formulations.edits import AtMost, IntegerPoints
from dritr_models.formulations.held import CardEdit, Held
from dritr_models.methods.cards.chosen import Chosen
from dritr_models.methods.cards.holding import changed, without
from dritr_models.methods.cards.scale import points_of, with_round_cutoffs, without_idle_arms
from dritr_models.methods.cards.search import CardSearch, Proposal
from dritr_models.methods.cards.tuning import free_fit, tuned_as
from dritr_models.methods.limits.assessment import assess, users_penalty
from dritr_models.methods.limits.limited import Limited
from dritr_models.methods.robust import RobustTask, note_status
from dritr_models.methods.task import Fit, R, Task
from dritr_models.rules.points import Points

_FEW_INTEGERS = 8
"""With no more than this, a solver soon proves a regression's optimum."""
_PROPOSALS = 3
_SEARCHED = (
    "The covariates and points come from a quick search, so a better choice may exist. The model "
    "was solved with that choice held in place."
)


@dataclass(frozen=True, eq=False)
class CardFit(Fit[R]):
    points: Points | None = None


def has_card_edits(edits: Iterable[Edit]) -> bool:
    return any(isinstance(edit, CardEdit) for edit in edits)


@dataclass(frozen=True, eq=False)
class Carded(Generic[R]):
    """A task, perhaps under a budget, whose rule uses few covariates or whole points."""

    task: Task[R]
    trial: Trial

    @property
    def space(self) -> RuleSpace:
        return self.task.space

    def pricing(self) -> None:
        return None

    def solve(self, engine: Engine) -> CardFit[R]:
        fit, chosen = self._solve(engine)
        points = self._points(chosen)
        if points is not None:
            fit = self._with_round_cutoffs(fit, points, chosen.stepped)
        return CardFit(fit.problem, fit.point, fit.solution, fit.result, fit.notes, points)

    def write(self, engine: Engine, form: str | None, iteration: int | None) -> tuple[Any, R]:
        """The model has its integers free, so that any solver can search them."""
        if not self._has_auto_steps(engine) and self._method.pricing() is None:
            with suppress(MissingSolverError, UnsuitedSolverError):
                return self.task.write(engine, form, iteration)
        fit, chosen = self._search(engine)
        if form is None and self._smoothed is not None:
            form = "exact"
        return self._holding(fit, chosen).write(chosen.held, form, iteration)

    def _solve(self, engine: Engine) -> tuple[Fit[R], Proposal]:
        is_for_solver = self._is_for_solver(engine)
        has_steps = not self._has_auto_steps(engine)
        if is_for_solver and has_steps and (fit := self._by_solver(engine)) is not None:
            return fit, Proposal(engine, engine, fit.point.theta, 1.0)
        fit, chosen = self._search(engine)
        is_untried = is_for_solver and not has_steps
        if is_untried and (proven := self._by_solver(chosen.stepped)) is not None:
            return proven, chosen
        if self._smoothed is not None:  # the exact model's own start would need a MIQP solver
            return _unproven(self.task.solve(chosen.held), fit, engine), chosen
        has_time = engine.clock.limit is not None and not engine.clock.has_used()
        if has_time and fit.solution.status is not Status.OPTIMAL:
            fit = self._improved(fit, chosen.stepped)
        return fit, chosen

    def _by_solver(self, engine: Engine) -> Fit[R] | None:
        """None if HiGHS is all there is, and the model is not linear."""
        try:
            return self.task.solve(engine)
        except (MissingSolverError, UnsuitedSolverError):
            chosen = engine.solver.interface if engine.solver else "auto"
            if chosen not in ("auto", "highs"):
                raise
            return None

    def _search(self, engine: Engine) -> tuple[Fit[R], Proposal]:
        free = free_fit(self._smoothed or self._method, engine)
        search = CardSearch(free.problem, free.point.theta, engine)
        is_ramp = isinstance(free.problem, RobustProblem)
        fits = self._best(search, free, 1 if is_ramp and search.is_alone else _PROPOSALS)
        # A rule that had to be moved to meet a limit is no longer a stationary point.
        was_moved = isinstance(self.task, Limited) and fits[0][0].solution.status is Status.FEASIBLE
        if is_ramp and was_moved:
            fits += self._best(self._ranking(free, engine), free, 1)
        fit, chosen = min(fits, key=lambda pair: self._risk(pair[0], free, was_moved))
        if chosen.held is chosen.stepped or (search.is_exhaustive and not was_moved):
            return fit, chosen
        return _unproven(fit, free, engine), chosen

    def _best(self, search: CardSearch, free: Fit[R], count: int) -> list[tuple[Fit[R], Proposal]]:
        """The model's answers for the leading proposals that it finds feasible."""
        fits, conflict = [], None
        for proposal in islice(search.proposals(), _PROPOSALS):
            try:
                fits.append((self._holding(free, proposal).solve(proposal.held), proposal))
            except InfeasibleError as error:  # the search sees only linear edits of the rule
                conflict = error
            if len(fits) >= count or (fits and search.engine.clock.has_used()):
                break
        if fits:
            return fits
        if (fit := self._by_solver(proposal.stepped)) is None:
            raise conflict or AssertionError
        return [(fit, replace(proposal, held=proposal.stepped))]

    def _ranking(self, free: Fit[R], engine: Engine) -> CardSearch:
        """Under a budget, the covariates that matter are those that rank patients at its edge."""
        assert isinstance(free.problem, RobustProblem)
        space, trial, loose = self.space, self.trial, without(engine, CardEdit, self.space)
        theta = space.to_scaled(self._limited(self._tuned(free)).solve(loose).rule)
        scores = space.scores(space.mix(trial.features), theta)
        problem = RobustProblem.from_rewards(
            space, trial.features, scores, trial.weights, trial.rows
        )
        return CardSearch(problem.tuned(alpha=free.problem.alpha), theta, engine)

    def _holding(self, free: Fit[R], proposal: Proposal) -> Task[R]:
        return self._limited(Chosen(self._tuned(free), free, proposal))

    def _improved(self, fit: Fit[R], engine: Engine) -> Fit[R]:
        """Give a regression's integer model the time that is left, if a solver can take it."""
        if isinstance(fit.problem, ConvexProblem):
            with suppress(SolverError):
                solved = self.task.solve(engine)
                if solved.solution.status is Status.OPTIMAL:
                    return solved
                fit = min(fit, solved, key=lambda x: x.solution.objective)
                return replace(fit, solution=replace(fit.solution, status=Status.TIME_LIMIT))
        return fit

    def _is_for_solver(self, engine: Engine) -> bool:
        """Whether the model is one that is solved whole: the exact one, or a small regression."""
        if self._smoothed is not None:
            return True
        if self._method.pricing() is not None:
            return False
        space, integers = self.space, 0
        for edit in engine.edits:
            if isinstance(edit, AtMost):
                integers += len(set().union(*space.covariates))
            elif isinstance(edit, IntegerPoints):
                integers += len(space.slopes)
        return integers <= _FEW_INTEGERS

    def _has_auto_steps(self, engine: Engine) -> bool:
        return any(isinstance(x, IntegerPoints) and x.step == "auto" for x in engine.edits)

    @property
    def _method(self) -> Task[R]:
        return self.task.task if isinstance(self.task, Limited) else self.task

    @property
    def _smoothed(self) -> Task[R] | None:
        pricing = self._method.pricing()
        return pricing.smoothed if pricing else None

    def _limited(self, task: Task[R]) -> Task[R]:
        return replace(self.task, task=task) if isinstance(self.task, Limited) else task

    def _tuned(self, fit: Fit[R]) -> Task[R]:
        return tuned_as(self._smoothed or self._method, fit)

    def _risk(self, fit: Fit[R], free: Fit[R], by_decisions: bool) -> float:
        """On one scale for all fits, though each may have tuned its own loss."""
        if isinstance(free.problem, ConvexProblem):
            return objective_of(free.problem)(fit.point.theta) + users_penalty(fit)
        pricing = self._method.pricing()
        if pricing is not None and (by_decisions or not isinstance(self._method, RobustTask)):
            return pricing.risk(self.space.to_scaled(fit.rule))
        return fit.solution.objective

    def _points(self, chosen: Proposal) -> Points | None:
        """None unless one edit puts every arm on the card."""
        encoding = self.trial.encoding
        features = [encoding.features[j - 1] for j in encoding.columns_of(self.space.names)[1:]]
        for edit in chosen.stepped.edits:
            if isinstance(edit, IntegerPoints) and (edit.arm is None or len(self.space.arms) == 2):
                points = points_of(edit, features, self.space, chosen.worth)
                filled = (c.name for c in encoding.covariates if encoding.filled[c.name])
                return replace(points, filled=tuple(filled))
        return None

    def _with_round_cutoffs(self, fit: Fit[R], points: Points, engine: Engine) -> Fit[R]:
        """No patient's arm changes, and a proven optimum stays one."""
        space, trial, solution = self.space, self.trial, fit.solution
        objective, rest = objective_of(fit.problem), fit.point.theta[space.rule_width :]
        keeps_optimum = solution.status is Status.OPTIMAL and solution.form == "convex"

        def value(rule: Array) -> float:
            return objective(np.append(space.to_scaled(rule), rest))

        def is_allowed(rule: Array) -> bool:
            return not keeps_optimum or value(rule) <= value(fit.rule) + NOISE

        counted, pricing = [trial.features], self._method.pricing()
        if trial.table is not None:  # a budget also counts the patients who have no outcome
            counted.append(trial.table.features(trial.encoding))
        if pricing is not None and pricing.audience is not None:
            counted.append(pricing.audience[0])
        patients = space.mix(np.vstack(counted)[:, trial.encoding.columns_of(space.names)])
        plain = without_idle_arms(fit.rule, points, space, patients)
        is_plainer = is_allowed(plain) and not np.array_equal(plain, fit.rule)
        for start in (plain, fit.rule) if is_plainer else (fit.rule,):
            rule = with_round_cutoffs(start, points, space, patients, is_allowed)
            with suppress(InfeasibleError):  # an edit may hold the points or the cut-off
                moved = assess(fit, fit, rule, changed(engine, Held, space))
                break
        else:
            return fit
        status = solution.status
        if status is Status.STATIONARY or (status is Status.OPTIMAL and not _is_closed(moved)):
            status = Status.FEASIBLE
        return replace(
            moved, solution=replace(moved.solution, status=status, message=solution.message)
        )


def _unproven(fit: Fit[R], free: Fit[R], engine: Engine) -> Fit[R]:
    """The model's proof is for the held integers alone. The rule with none gives a true bound."""
    solution = fit.solution
    is_same_loss = isinstance(fit.problem, ConvexProblem) and (
        fit.result.settings == free.result.settings
    )
    bound = free.solution.bound if is_same_loss else None
    bound = None if bound is None else min(bound, solution.objective)
    status = Status.TIME_LIMIT if engine.clock.has_used(SEARCH_SHARE) else Status.FEASIBLE
    solution = replace(
        solution,
        status=status,
        bound=bound,
        gap=None if bound is None else solution.objective - bound,
        message=f"{_SEARCHED} {solution.message}".strip(),
    )
    cut_short = note_status(status) if status is Status.TIME_LIMIT else ()
    return replace(fit, solution=solution, notes=tuple(dict.fromkeys(fit.notes + cut_short)))


def _is_closed(fit: Fit[R]) -> bool:
    gap = fit.solution.gap
    return gap is not None and gap <= PROVEN * (
        abs(fit.solution.objective) + fit.problem.space.unit
    )
