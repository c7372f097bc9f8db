"""Any method's task under a budget and under limits on the gap in treatment rates."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from dritr_models.core.arrays import Array, Index, sample_rows, weighted_quantile
from dritr_models.core.design import Design
from dritr_models.core.errors import DritrWarning, InfeasibleError, TimeLimitError
from dritr_models.core.problems import RobustProblem, RuleSpace
from dritr_models.core.risk import decision_risk
from dritr_models.core.solution import Status
from dritr_models.data.rules import Setting
from dritr_models.data.trial import Trial
from dritr_models.estimators.allocation import Allocator, Grouping, Patients
from dritr_models.estimators.base import Learned, Task
from dritr_models.estimators.robust_task import ROUNDING_SLOPE, RobustTask
from dritr_models.formulations.capacity import EditedRules, RateGap, hold_decisions, limit_decisions
from dritr_models.formulations.editing import Edit, Reach
from dritr_models.formulations.exact import check_exact
from dritr_models.formulations.history import accept_state
from dritr_models.solving.engine import Engine

_PRICES, _CLOSE_ENOUGH = 5, 0.01
_MOVED = "The rule was then moved to meet the limits on who is treated."
_RIDGE = 1.0
_WEAK = (
    "The data show no difference between patients in the effect of treatment, so the ranking that "
    "decides who is treated within the budget is weak."
)
_HELD = (
    "A budget or a rate gap counts recommendations, which only the exact model can do. In this "
    "model, the block `capacity` holds patients to the fitted rule's side of the threshold. Every "
    "solution meets the limits, but its coefficients are not the fit's."
)


@runtime_checkable
class Priceable(Protocol):
    """A task whose slopes depend on the price of treating. Other tasks just move the threshold."""

    @property
    def effect(self) -> Array:
        """Each fitting row's estimated benefit from treatment, net of its cost."""

    def priced(self, price: float, settings: dict[str, Setting] | None) -> Task:
        """The task with treatment dearer by `price`: tuned as in `settings`, or afresh."""

    def risk(self, theta: Array) -> float:
        """How bad the decisions of a rule are, at the real price."""


@dataclass(frozen=True, eq=False)
class _PricedEffects:
    task: RobustTask

    @property
    def effect(self) -> Array:
        return self.task.effect

    def priced(self, price: float, settings: dict[str, Any] | None) -> Task:
        alpha = self.task.alpha if settings is None else settings.get("alpha", self.task.alpha)
        return replace(self.task, effect=self.effect - price, alpha=alpha)

    def risk(self, theta: Array) -> float:
        margin = self._problem.signed @ theta
        # At a large c one row can set the worst case of every rule; the mean then decides.
        mean = decision_risk(self._problem.tuned(c=1.0), margin)
        return decision_risk(self._problem, margin) + 1e-4 * mean

    @cached_property
    def _problem(self) -> RobustProblem:
        return self.task.problem()


@dataclass(frozen=True, eq=False)
class Limited:
    """A task whose recommendations must meet limits.

    The budget holds on the task's `audience`, if it has one: standardised features, ones first,
    with optional `audience_weights`.
    """

    task: Task
    trial: Trial
    budget: float | None
    gaps: tuple[RateGap, ...]

    @property
    def columns(self) -> Index:
        return self.task.columns

    @property
    def space(self) -> RuleSpace:
        return self.task.space

    @property
    def extra_names(self) -> tuple[str, ...]:
        return self.task.extra_names

    def solve(self, engine: Engine) -> Learned:
        allocator = self._allocator(engine)
        if ranked := self._rank_by_scores(engine, allocator):
            learned = ranked
        elif getattr(self.task, "algorithm", None) == "exact":
            learned = self._solve_exact(self.task, engine, allocator)
        else:
            learned = self._solve_by_price(engine, allocator)
        return replace(learned, notes=learned.notes + self._notes(learned, allocator))

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        model, aim, settings = self.task.write(engine, **options)
        if model.origin.form == "exact":
            self._limit_decisions(model)
        else:
            self._holding(_rule(self.solve(engine)), self._allocator(engine))(model)
            warnings.warn(_HELD, DritrWarning, stacklevel=3)
        accept_state(model)
        return model, aim, settings

    def _solve_by_price(self, engine: Engine, allocator: Allocator) -> Learned:
        free = self.task.solve(engine)
        if allocator.allows(_rule(free)):
            return free
        fits = [free]
        if self._priceable and not allocator.is_within_budget(_rule(free)):
            fits += self._raise_price(self._priceable, engine, allocator)
        best = self._best(fits, allocator)
        if self._priceable and len(fits) > 1 and _is_flat(allocator.scaled(_rule(best))):
            # Slopes this small are the solver's rounding, which must not say who is treated.
            ranked = self._ranked(best, self._priceable.effect, allocator)
            best = ranked if allocator.share(_rule(ranked)) > 0 else best  # ties may leave no one
        if "effect_" in free.attributes:
            best = replace(
                best, attributes=best.attributes | {"effect_": free.attributes["effect_"]}
            )
        return self._under_row_edits(best, engine, allocator)

    def _rank_by_scores(self, engine: Engine, allocator: Allocator) -> Learned | None:
        """If the budget binds and the effect model ranks no one, a ridge regression must."""
        task = self.task
        if self.budget is None or not isinstance(task, RobustTask) or task.scores is None:
            return None
        if not _ranks_no_one(task.settings):
            return None
        free = task.solve(engine)
        if allocator.is_within_budget(_rule(free)):
            return None
        return self._under_row_edits(self._ranked(free, task.scores, allocator), engine, allocator)

    def _ranked(self, fit: Learned, scores: Array, allocator: Allocator) -> Learned:
        rule = allocator.settle(allocator.nearest(_ridge_ranking(self._fitting, scores)))
        return _moved(fit, rule, allocator)

    def _under_row_edits(self, best: Learned, engine: Engine, allocator: Allocator) -> Learned:
        """Only the method's own model can say whether an edit on its rows still holds."""
        if engine.reach < Reach.ROWS:
            return best
        held = self.task.solve(self._with_edit(engine, self._holding(_rule(best), allocator)))
        return held if allocator.allows(_rule(held)) else allocator.give_up()

    def _raise_price(
        self, task: Priceable, engine: Engine, allocator: Allocator
    ) -> Iterator[Learned]:
        """Fits at prices that close in on the one at which the rule just fills the budget."""
        assert self.budget is not None
        rows = sample_rows(len(self.trial), 20_000)
        features, weights = self._fitting.features[rows], self.trial.weights[rows]
        root = np.sqrt(weights)
        trend = features @ np.linalg.lstsq(features * root[:, None], task.effect[rows] * root)[0]
        low, high, level, settings, ranks = 0.0, np.inf, 1 - self.budget, None, False
        for _ in range(_PRICES):
            if engine.clock.has_used():
                return
            price = weighted_quantile(trend, float(np.clip(level, 0.001, 0.999)), weights)
            if not low < price < high:
                price = (low + min(high, max(trend.max(), 2 * low))) / 2
            yield (fit := task.priced(price, settings).solve(engine))
            share = allocator.share(_rule(fit))
            if abs(share - self.budget) <= _CLOSE_ENOUGH:
                return
            settings, ranks = fit.settings, ranks or self.budget < share < 1
            low, high = (price, high) if share > self.budget else (low, price)
            level += share - self.budget
        if not ranks and not engine.clock.has_used():
            # A penalty can flatten the rule at every price but the mean effect.
            yield task.priced(float(np.average(trend, weights=weights)), settings).solve(engine)

    def _solve_exact(self, task: Any, engine: Engine, allocator: Allocator) -> Learned:
        """The MILP holds the limits itself. If it is cut short, the smoothed rule may be better."""
        check_exact(len(self.trial), getattr(task, "c", 1.0), getattr(task, "k", 2.0))
        fits = []
        if engine.reach < Reach.ROWS:
            smoothed = replace(self, task=replace(task, algorithm="bsum"))
            with suppress(InfeasibleError):
                fits.append(smoothed._solve_by_price(engine, allocator))
        with suppress(*[TimeLimitError] * len(fits)):
            exact = task.solve(self._with_edit(engine, self._limit_decisions))
            if exact.solution.status is Status.OPTIMAL and allocator.allows(_rule(exact)):
                return exact
            fits.insert(0, exact)
        best = self._best(fits, allocator)
        status = Status.TIME_LIMIT if engine.clock.has_used() else Status.FEASIBLE
        return replace(best, solution=replace(best.solution, status=status))

    def _best(self, fits: list[Learned], allocator: Allocator) -> Learned:
        """Bring each fit within the limits, and keep the one with the best decisions."""
        settled = []
        for fit in fits:
            with suppress(InfeasibleError):
                settled.append(_moved(fit, allocator.settle(_rule(fit)), allocator))
        if not settled:
            allocator.give_up()
        if (judge := self._priceable) is None:
            return settled[0]
        return min(settled, key=lambda fit: round(judge.risk(allocator.scaled(_rule(fit))), 10))

    def _notes(self, learned: Learned, allocator: Allocator) -> tuple[str, ...]:
        share = allocator.share(_rule(learned))
        is_flat = self._priceable is not None and _is_flat(allocator.scaled(_rule(learned)))
        is_weak = is_flat or _ranks_no_one(learned.settings)
        if self.budget is not None and 0 < share < 1 and is_weak:
            return (_WEAK,)
        if share not in (0, 1) or self.budget == 0 or _MOVED not in learned.solution.message:
            return ()
        return (
            "To meet the budget or the rate gap, the rule gives everyone the same arm: it cannot "
            "split patients who tie, and a small group's rate moves in large steps. Loosen the "
            "limit, merge small groups, or add a numeric covariate.",
        )

    @cached_property
    def _priceable(self) -> Priceable | None:
        if isinstance(self.task, Priceable):
            return self.task
        return _PricedEffects(self.task) if isinstance(self.task, RobustTask) else None

    @cached_property
    def _fitting(self) -> Patients:
        return Patients(self.space.mix(self.trial.columns(self.columns)), self.trial.weights)

    def _allocator(self, engine: Engine) -> Allocator:
        """The limits hold on the usable rows, and also on the user's whole table."""
        populations = [(self._fitting, self.trial.groups)]
        if (table := self.trial.table) is not None:
            features = self.space.mix(table.features(self.trial.encoding)[:, self.columns])
            populations.append((Patients(features, table.weights), table.groups))
        capped = [patients for patients, _ in populations]
        if (audience := getattr(self.task, "audience", None)) is not None:
            weights = getattr(self.task, "audience_weights", None)
            features = self.space.mix(audience)
            capped = [Patients(features, np.ones(len(audience)) if weights is None else weights)]
        groupings = [
            Grouping(gap, patients, groups[gap.column])
            for gap in self.gaps
            for patients, groups in populations
        ]
        simple = engine.up_to(Reach.SCORES)
        rows = self.trial.rows if simple.reach is Reach.SCORES else None
        rules = EditedRules(self.space, self.extra_names, simple.edits, rows)
        return Allocator(self.space, self.budget, capped, groupings, engine, rules)

    def _limit_decisions(self, model: Any) -> None:
        gaps = [(self.trial.groups[gap.column], gap.limit) for gap in self.gaps]
        limit_decisions(model, self.trial.rows, self.trial.weights, self.budget, gaps)

    def _holding(self, rule: Array, allocator: Allocator) -> Edit:
        """The edit that implies the limits. For a budget, only the untreated need be held."""
        everyone = [*allocator.capped, *(grouping.patients for grouping in allocator.groupings)]
        features = np.vstack([patients.features for patients in everyone])
        treats = np.concatenate([allocator.treats(rule, patients) for patients in everyone])
        treated = features[treats & bool(self.gaps)]
        return partial(
            hold_decisions, space=self.space, untreated=features[~treats], treated=treated
        )

    def _with_edit(self, engine: Engine, edit: Edit) -> Engine:
        return engine.with_edits((*engine.edits, edit), self.space, self.extra_names)


def _ranks_no_one(settings: dict[str, Setting]) -> bool:
    return settings.get("effect_model") == "constant"


def _is_flat(theta: Array) -> bool:
    return bool(np.abs(theta[1:]).max(initial=0) < ROUNDING_SLOPE)


def _ridge_ranking(patients: Patients, scores: Array) -> Array:
    """A scaled rule that treats everyone, in the order of a ridge regression of `scores`."""
    design, shares = Design.dense(patients.features), patients.weights / patients.weights.sum()
    penalty = np.diag(np.append(0.0, np.full(patients.features.shape[1] - 1, _RIDGE)))
    theta = np.linalg.solve(design.gram(shares) + penalty, design.weighted_sum(shares * scores))
    theta /= np.linalg.norm(theta[1:]) or 1.0
    theta[0] += 1.0 - (patients.features @ theta).min()
    return np.asarray(theta, dtype=float)


def _rule(learned: Learned) -> Array:
    assert learned.point.original is not None
    return learned.point.original


def _moved(fit: Learned, rule: Array, allocator: Allocator) -> Learned:
    if rule is _rule(fit):
        return fit
    theta = np.append(allocator.scaled(rule), fit.point.theta[len(rule) :])
    solution = replace(fit.solution, message=f"{fit.solution.message} {_MOVED}".lstrip())
    return replace(fit, point=replace(fit.point, theta=theta, original=rule), solution=solution)
