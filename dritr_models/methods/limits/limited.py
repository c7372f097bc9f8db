"""Any method's task, under budgets and under limits on the gap in treatment rates.

A budget acts like a price on treatment. The task is refitted at higher prices, each rule is moved
until it meets the limits exactly, and the best of them is checked in the method's own model.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic

import numpy as np

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.robust import is_flat
from dritr_models.backends.tolerances import OPTIMALITY
from dritr_models.core.arrays import Array, Mask
from dritr_models.core.errors import DritrWarning, InfeasibleError, TimeLimitError
from dritr_models.core.solution import Status
from dritr_models.core.space import RuleSpace
from dritr_models.data.by_arm import Cap
from dritr_models.data.trial import Trial
from dritr_models.formulations.capacity import RateGap, hold_decisions, limit_decisions, pin_rule
from dritr_models.formulations.editing import Edit, Scope
from dritr_models.formulations.history import accept_state
from dritr_models.methods.budget_gain import gain_per_percent
from dritr_models.methods.limits.allocation import Allocator
from dritr_models.methods.limits.assessment import assess, users_penalty
from dritr_models.methods.limits.prices import raise_prices, ridge_ranking
from dritr_models.methods.limits.shares import Grouping, Patients
from dritr_models.methods.task import Fit, Pricing, R, Task

_WEAK = (
    "The data show no difference between patients in the effect of treatment, so the ranking that "
    "decides who is treated within the budget is weak."
)
_ONE_ARM = (
    "To meet the budget or the rate gap, the rule gives everyone the same arm: it cannot split "
    "patients who tie, and a small group's rate moves in large steps. Loosen the limit, merge "
    "small groups, or add a numeric covariate."
)
_HELD = (
    "A budget or a rate gap counts recommendations, which only the exact model can do. In this "
    "model, the block `capacity` holds patients to the fitted rule's side of the threshold. Every "
    "solution meets the limits, but its coefficients are not the fit's."
)


@dataclass(frozen=True, eq=False)
class Limited(Generic[R]):
    """A task whose recommendations must meet limits."""

    task: Task[R]
    trial: Trial
    caps: Sequence[Cap]
    gaps: Sequence[RateGap]

    @property
    def space(self) -> RuleSpace:
        return self.task.space

    def pricing(self) -> None:
        return None

    def _with_gains(self, fit: Fit[R], free: Fit[R]) -> Fit[R]:
        """A regression's scores, before they are moved, are its estimates of the net effects."""
        space, patients = self.space, self._fitting
        scores, rewards = (
            space.unit * space.scores(patients.features, space.to_scaled(x.rule))
            for x in (fit, free)
        )
        if self._pricing is not None:
            rewards = self._pricing.rewards
        gains = gain_per_percent(self.caps, space.arms, scores, rewards, patients.weights)
        return replace(fit, solution=replace(fit.solution, gain_per_percent=gains))

    def solve(self, engine: Engine) -> Fit[R]:
        if self._pricing is not None and self._pricing.smoothed is not None:
            exact = self._solve_exact(self._pricing.smoothed, engine)
            return self._with_gains(exact, exact)
        free, allocator = self.task.solve(engine), self._allocator(engine)
        if allocator.allows(free.rule):
            return self._with_gains(free, free)
        starts, notes = self._starts(free, allocator)
        fit = self._move(free, starts, allocator)
        arms = allocator.scores(fit.rule, allocator.capped[0]).argmax(axis=1)
        if np.ptp(arms) == 0:
            notes = () if any(cap.limit == 0 for cap in self.caps) else (_ONE_ARM,)
        return self._with_gains(replace(fit, notes=fit.notes + notes), free)

    def write(self, engine: Engine, form: str | None, iteration: int | None) -> tuple[Any, R]:
        model, result = self.task.write(engine, form, iteration)
        if model.origin.form == "exact":
            self._limit_decisions(model)
        else:
            self._holding(self.solve(engine).rule, self._allocator(engine))(model)
            warnings.warn(_HELD, DritrWarning, stacklevel=3)
        accept_state(model)
        return model, result

    def _starts(
        self, free: Fit[R], allocator: Allocator
    ) -> tuple[list[tuple[Fit[R], Array]], tuple[str, ...]]:
        """The rules to move from, each with the fit that it came of; and any note on them."""
        pricing, starts = self._pricing, [(free, free.rule)]
        if pricing is None or allocator.exceeded(free.rule) is None:
            return starts, ()
        if pricing.scores is None:
            starts += [(x, x.rule) for x in raise_prices(pricing, free, self._fitting, allocator)]
            # Slopes this small are the solver's rounding, which must not say who is treated.
            if ranking := [start for start in starts if not is_flat(start[0].point, self.space)]:
                return ranking, ()
        rewards = pricing.rewards if pricing.scores is None else pricing.scores
        theta = ridge_ranking(self.space, self._fitting, rewards)
        return [(free, self.space.to_original(theta))], (_WEAK,)

    def _move(
        self, free: Fit[R], starts: list[tuple[Fit[R], Array]], allocator: Allocator
    ) -> Fit[R]:
        """Edits are first left out of the move, so that one that cannot bind changes nothing."""
        engine = allocator.engine
        fit, rule = self._best(starts, replace(allocator, engine=engine.with_edits((), self.space)))
        try:
            moved = assess(free, fit, rule, engine)
        except InfeasibleError:
            edited = [(fit, allocator.nearest(self.space.to_scaled(rule))) for fit, rule in starts]
            fit, rule = self._best(edited, allocator)
            try:
                moved = assess(free, fit, rule, engine)
            except InfeasibleError:  # an edit on rows, which only the method's own model knows
                return self._refit_holding(free, fit, [rule], allocator)
        if users_penalty(moved) <= users_penalty(fit) + OPTIMALITY:
            return moved
        # An edit puts a price on the move, so turning the rule may cost less than shifting it.
        rules, pinned = [rule], partial(pin_rule, rule=fit.rule[:, :1])
        with suppress(InfeasibleError):
            rules.append(
                replace(allocator, engine=engine.plus(pinned, self.space)).settle(fit.rule)
            )
        return self._refit_holding(free, fit, rules, allocator)

    def _best(
        self, starts: list[tuple[Fit[R], Array]], allocator: Allocator
    ) -> tuple[Fit[R], Array]:
        """Bring each rule within the limits, and keep the one with the best decisions."""
        settled = []
        for fit, rule in starts:
            with suppress(InfeasibleError):
                settled.append((fit, allocator.settle(rule)))
        if not settled:
            allocator.give_up()
        if (pricing := self._pricing) is None:
            return settled[0]
        return min(settled, key=lambda x: round(pricing.risk(self.space.to_scaled(x[1])), 10))

    def _refit_holding(
        self, free: Fit[R], tuned: Fit[R], rules: list[Array], allocator: Allocator
    ) -> Fit[R]:
        """The method's own best rule, among those that keep to the decisions of one of `rules`."""
        task, engine, fits = self.task, allocator.engine, []
        if self._pricing is not None:
            task = self._pricing.refit(np.zeros(len(self.space.arms)), tuned.result)
        for rule in rules:
            with suppress(InfeasibleError):
                held = task.solve(engine.plus(self._holding(rule, allocator), self.space))
                if allocator.allows(held.rule):
                    fits.append(assess(free, held, held.rule, engine))
        return min(fits, key=lambda fit: fit.solution.objective) if fits else allocator.give_up()

    def _solve_exact(self, smoothed: Task[R], engine: Engine) -> Fit[R]:
        """The MILP holds the limits itself. If it is cut short, the smoothed rule may be better."""
        allocator, fallback = self._allocator(engine), None
        if engine.scope < Scope.ROWS:
            with suppress(InfeasibleError):
                fallback = replace(self, task=smoothed).solve(engine)
        if fallback is not None and self._pricing is not None and self._pricing.scores is not None:
            return fallback  # every rule that fills the budget is optimal, and this one ranks
        try:
            exact = self.task.solve(engine.plus(self._limit_decisions, self.space))
        except TimeLimitError:
            if fallback is None:
                raise
            return replace(fallback, solution=replace(fallback.solution, status=Status.TIME_LIMIT))
        if exact.solution.status is Status.OPTIMAL and allocator.allows(exact.rule):
            return exact
        starts = (
            [(exact, exact.rule)]
            if fallback is None
            else [(exact, exact.rule), (exact, fallback.rule)]
        )
        return assess(exact, exact, self._best(starts, allocator)[1], engine)

    @cached_property
    def _pricing(self) -> Pricing[R] | None:
        return self.task.pricing()

    @cached_property
    def _fitting(self) -> Patients:
        return self._patients(self.trial.features, self.trial.weights)

    def _patients(self, features: Array, weights: Array) -> Patients:
        if features.shape[1] > self.space.size:
            features = features[:, self.trial.encoding.columns_of(self.space.names)]
        return Patients(self.space.mix(features), weights)

    def _allocator(self, engine: Engine) -> Allocator:
        """The limits hold on the usable rows, and also on the user's whole table."""
        populations = [(self._fitting, self.trial.groups)]
        if (table := self.trial.table) is not None:
            everyone = self._patients(table.features(self.trial.encoding), table.weights)
            populations.append((everyone, table.groups))
        capped = [patients for patients, _ in populations]
        if self._pricing is not None and self._pricing.audience is not None:
            capped = [self._patients(*self._pricing.audience)]
        groupings = [
            Grouping(gap, arm, patients, groups[gap.column])
            for gap in self.gaps
            for arm in gap.compared(self.space.arms)
            for patients, groups in populations
        ]
        return Allocator(self.space, self.trial.rows, self.caps, capped, groupings, engine)

    def _limit_decisions(self, model: Any) -> None:
        gaps = [(gap, self.trial.groups[gap.column]) for gap in self.gaps]
        limit_decisions(model, self.trial.rows, self.trial.weights, self.caps, gaps)

    def _holding(self, rule: Array, allocator: Allocator) -> Edit:
        """The edit that implies the limits. For a budget, only those outside its arms are held."""
        everyone = [*allocator.capped, *(grouping.patients for grouping in allocator.groupings)]
        features = np.vstack([patients.features for patients in everyone])
        arms = self.space.decide(features, self.space.to_scaled(rule))
        barred: Mask = np.full((len(self.space.arms),) * 2, bool(self.gaps))
        for cap in self.caps:
            barred |= np.outer(~cap.arms, cap.arms)
        np.fill_diagonal(barred, False)
        return partial(
            hold_decisions, space=self.space, features=features, arms=arms, barred=barred
        )
