"""Raising a threshold, one standard ITR at a time, for as long as the quantile follows it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dritr_models.algorithms.bsum import BsumRun, Stopping
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.forms import describe_run, solve_exact
from dritr_models.algorithms.proof import EXACT_SECONDS
from dritr_models.algorithms.robust import Search
from dritr_models.backends.tolerances import NOISE
from dritr_models.core.ambiguity import NO_SHIFT
from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.checks import check_choice
from dritr_models.core.errors import InputError, SolverError, TimeLimitError
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk
from dritr_models.core.solution import Solution, Status
from dritr_models.core.space import RuleSpace, against
from dritr_models.data.trial import Trial
from dritr_models.formulations.convex import build_majorant
from dritr_models.formulations.editing import Scope
from dritr_models.formulations.exact import build_exact, check_exact
from dritr_models.methods.marginal.search import Criterion, climb, find_guide
from dritr_models.methods.robust import note_status
from dritr_models.methods.task import Fit, Pricing
from dritr_models.nuisance.propensity import Propensity, find_propensity
from dritr_models.rules.rule import Setting

ALGORITHMS = ("bsum", "exact")
_ALPHAS, _FINE_ALPHAS = (0.1, 0.01, 0.001), (1e-4, 1e-5)
"""Falling penalties, which make the ramp ever more like the 0-1 loss."""
_MOST_STEPS = 6
_MOST_ROWS_TO_SEARCH = 25_000
_MOST_ROWS_TO_CLIMB = 20_000
"""Beyond this, single rows hardly move the quantile, and the fine penalties serve instead."""
_SHARPNESS, _SHARP_ALPHA = 1000.0, 1e-4
"""A ramp so steep and a penalty so slight that BSUM keeps the direct search's decisions."""
_FINAL_EFFORT = Stopping(tolerance=1e-7)
"""Enough for the last majorant's optimum to match the reported objective."""
_SMOOTH_SHARE = 0.7
"""The share of the time for the smooth runs. The rest is for the final solve."""
_FLAT_SHARE = 0.05
"""With more of the outcomes tied at the quantile, few rules can move it."""
_TIE_BREAK = 1e-10
"""The arms that a row did not get tie. This little orders them, so that their labels do not."""


@dataclass(frozen=True, eq=False)
class QuantileResult:
    tau: float
    criterion: Criterion

    @property
    def aim(self) -> str:
        return f"the best {self.tau:g}-quantile of the outcome over all patients, not its mean"

    @property
    def settings(self) -> dict[str, Setting]:
        return {"tau": self.tau}


@dataclass(frozen=True, eq=False)
class _Step:
    """The standard ITR for one threshold, and the quantile that its rule reaches."""

    problem: RobustProblem
    point: Iterate
    solution: Solution
    quantile: float


@dataclass(frozen=True, eq=False)
class QuantileTask:
    trial: Trial
    chance: Propensity
    criterion: Criterion
    tau: float
    algorithm: str
    seed: int
    prices: Array | None = None
    """What a budget adds to the price of each arm, in the units of `_rewards`."""

    @classmethod
    def prepare(cls, trial: Trial, tau: float, algorithm: str, seed: int) -> "QuantileTask":
        chance = find_propensity(trial)
        return cls(trial, chance, Criterion.of(trial, chance.values, tau), tau, algorithm, seed)

    @cached_property
    def space(self) -> RuleSpace:
        """Each arm's lead over the largest, in order of size. No label then steers the search.

        These contrasts are whole numbers, so not even their rounding depends on the arms' order.
        """
        contrasts = against(0, len(self.trial.arms))[self._ranks]
        return replace(self.trial.ridge_space, contrasts=contrasts - contrasts[0])

    def solve(self, engine: Engine) -> Fit[QuantileResult]:
        step, notes = self._search(engine, self.algorithm), self.chance.notes
        if step.solution.status is Status.TIME_LIMIT:
            notes += note_status(Status.TIME_LIMIT)
        return Fit(step.problem, step.point, step.solution, self._result, notes)

    def write(
        self, engine: Engine, form: str | None, iteration: int | None
    ) -> tuple[Any, QuantileResult]:
        default = "majorant" if self.algorithm == "bsum" else "exact"
        if check_choice("form", form or default, ("majorant", "exact")) == "majorant":
            step = self._search(engine, "bsum")
            model = build_majorant(RampRisk.at(step.problem, step.point.theta))
        elif default == "exact":
            step = self._search(engine, "exact")
            model = build_exact(step.problem, step.point.theta)
        else:
            step = self._search(engine.up_to(Scope.ROWS), "bsum")
            start = self._plain(step.problem, step.point)
            model = build_exact(self._problem(_below(step.quantile)), start.theta)
        return engine.edited(model), self._result

    def pricing(self) -> Pricing[QuantileResult]:
        is_exact = self.algorithm == "exact"
        if is_exact:
            check_exact(len(self.trial), NO_SHIFT)
        return Pricing(
            rewards=self._rewards,
            refit=lambda prices, _: replace(self, prices=prices, algorithm="bsum"),
            risk=lambda theta: -self._quantile(theta),
            smoothed=replace(self, algorithm="bsum") if is_exact else None,
        )

    @property
    def _result(self) -> QuantileResult:
        return QuantileResult(self.tau, self.criterion)

    @property
    def _ranks(self) -> Index:
        """Two arms need no reordering, since the search mirrors itself when they are swapped."""
        everyone = self.trial.whole or self.trial
        return everyone.arm_ranks if len(everyone.arms) > 2 else np.arange(2)

    @cached_property
    def _features(self) -> Array:
        return self.space.mix(self.trial.features)

    @cached_property
    def _rewards(self) -> Array:
        """What a budget puts a price on: each row's gain toward the mean of the arms' quantiles."""
        return self._rewards_at(float(np.mean(self.criterion.in_arms())))

    def _rewards_at(self, threshold: float) -> Array:
        trial = self.trial
        rewards = trial.received * (self.criterion.surplus(threshold) / trial.weights)[:, None]
        return rewards if len(trial.arms) == 2 else rewards - _TIE_BREAK * self._ranks

    def _search(self, engine: Engine, algorithm: str) -> _Step:
        if algorithm == "bsum":
            step = self._by_ramp(engine)
        else:
            check_exact(len(self.trial), NO_SHIFT)
            step = self._by_milp(self._by_ramp(engine.up_to(Scope.ROWS)), engine)
        if self.trial.whole is None and self.prices is None:
            self._refuse_flat(step.quantile)
        return step

    def _by_ramp(self, engine: Engine) -> _Step:
        search = Search(engine, np.random.default_rng(self.seed))
        try:
            run = search.finish(self._best_run(search, sharpen=True), _FINAL_EFFORT)
        except SolverError:  # with many arms, the steep ramp's model can be too badly scaled
            run = search.finish(self._best_run(search, sharpen=False), _FINAL_EFFORT)
        solution = describe_run(run, engine)
        if engine.clock.has_used():
            solution = replace(solution, status=Status.TIME_LIMIT)
        return _Step(run.risk.problem, run.point, solution, self._reached(run))

    def _best_run(self, search: Search, *, sharpen: bool) -> BsumRun:
        if self.prices is not None:
            return search.standard(self._standard(self._rewards - self.prices, _ALPHAS[1]))
        if len(rows := sample_rows(len(self.trial), _MOST_ROWS_TO_SEARCH)) < len(self.trial):
            sample = replace(self, trial=self.trial.take(rows), criterion=self.criterion.take(rows))
            run = sample._best_run(search, sharpen=sharpen)
            return search.run(
                self._problem(_below(self._reached(run)), run.risk.problem.alpha), run
            )
        runs = list(self._smooth_runs(search))
        sharpen = sharpen and not search.engine.clock.has_used()
        if sharpen and len(self.trial) <= _MOST_ROWS_TO_CLIMB and all(map(_may_sharpen, runs)):
            runs.append(self._sharp_run(runs, search))
        return max(reversed(runs), key=self._reached)

    def _smooth_runs(self, search: Search) -> Iterator[BsumRun]:
        """The best run for each penalty, as the threshold follows the quantile upward."""
        quantile, run = max(self.criterion.in_arms()), None
        for alpha in _ALPHAS + _FINE_ALPHAS * (len(self.trial) > _MOST_ROWS_TO_CLIMB):
            best = None
            # With tied outcomes, reaching a quantile and passing it are different problems.
            for threshold in [_below] + [float] * _MOST_STEPS:
                problem = self._problem(threshold(quantile), alpha)
                run = search.run(problem, run) if run else search.standard(problem)
                if best is not None and self._reached(run) <= quantile:
                    break
                best, quantile = run, self._reached(run)
                if search.engine.clock.has_used(_SMOOTH_SHARE):
                    yield best
                    return
            assert best is not None
            yield (run := best)

    def _sharp_run(self, runs: list[BsumRun], search: Search) -> BsumRun:
        """BSUM on a very steep ramp, from the best rule that a direct search finds."""
        space, features = self.space, self._features
        starts, must_stop = (
            np.array([run.point.theta for run in runs]),
            search.engine.clock.has_used,
        )
        guide = find_guide(self.criterion, self.trial, space, self.chance.values, self.seed)
        theta = climb(self.criterion, space, features, guide, starts, search.rng, must_stop)
        threshold = _below(self._quantile(theta))
        scores = theta.reshape(-1, space.size) @ features.T
        theta = theta / (math.sqrt(np.mean(scores**2)) or 1.0)
        theta[:: space.size] *= _SHARPNESS
        return search.run(self._problem(threshold, _SHARP_ALPHA, _SHARPNESS), theta)

    def _by_milp(self, start: _Step, engine: Engine) -> _Step:
        """Raise the threshold until the MILP shows that no rule passes it."""
        if engine.clock.limit is None:
            engine = replace(engine, clock=replace(engine.clock, limit=EXACT_SECONDS))

        def solve_at(threshold: float, point: Iterate) -> _Step:
            problem = self._problem(threshold)
            point, solution = solve_exact(problem, point, engine)
            return _Step(problem, point, solution, self._quantile(point.theta))

        best, steps = solve_at(_below(start.quantile), self._plain(start.problem, start.point)), 1
        status = Status.TIME_LIMIT
        with suppress(TimeLimitError):
            while not engine.clock.has_used():
                step, steps = solve_at(best.quantile, best.point), steps + 1
                if step.quantile <= best.quantile:
                    status = step.solution.status
                    break
                best = step
        return replace(best, solution=replace(best.solution, status=status, iterations=steps))

    def _problem(self, threshold: float, alpha: float = 0.0, steep: float = 1.0) -> RobustProblem:
        return self._standard(self._rewards_at(threshold), alpha, steep)

    def _standard(self, rewards: Array, alpha: float, steep: float = 1.0) -> RobustProblem:
        """The standard ITR for `rewards`. Its ramp is `steep` times as steep in the score."""
        trial, space, features = self.trial, self.space, self.trial.features
        if steep != 1:  # the slopes keep their size, and with it their meaning for edits
            stretch = np.where(np.arange(space.size) > 0, steep, 1.0)
            features = features * stretch
            space = replace(
                space,
                spread=space.spread / steep,
                features=space.features * stretch,
                unit=1 / steep,
            )
        problem = RobustProblem.from_rewards(space, features, rewards, trial.weights, trial.rows)
        return replace(problem, all_pairs=True).tuned(alpha=alpha)

    def _quantile(self, theta: Array) -> float:
        return self.criterion.quantile(self.space.decide(self._features, theta))

    def _reached(self, run: BsumRun) -> float:
        return self._quantile(self._plain(run.risk.problem, run.point).theta)

    def _plain(self, problem: RobustProblem, point: Iterate) -> Iterate:
        """A ramp's rule, without the steepness and the ridge penalty of its problem."""
        theta = self.space.to_scaled(problem.space.to_original(point.theta))
        return replace(point, theta=theta, penalty=_users_penalty(problem, point))

    def _refuse_flat(self, quantile: float) -> None:
        tied = self.criterion.benefit == quantile
        is_shared = set(self.criterion.in_arms()) == {quantile}
        if is_shared and tied.sum() > max(_FLAT_SHARE * len(tied), 2):
            raise InputError(
                f"The {self.tau:g}-quantile is flat: {tied.mean():.0%} of the outcomes "
                f"equal {self.trial.direction * quantile + 0.0:g}, so it is the same in each arm, "
                "and no rule was found to improve it. Use another tau, or a method for the mean."
            )


def _may_sharpen(run: BsumRun) -> bool:
    """On a steep ramp the whole rule can shrink out of a penalty, or into a switch's tolerance."""
    answer = run.point.answer
    has_integers = answer is not None and answer.model_class.startswith("MI")
    return not has_integers and abs(_users_penalty(run.risk.problem, run.point)) < NOISE


def _users_penalty(problem: RobustProblem, point: Iterate) -> float:
    return point.penalty - problem.penalty.value(point.theta)


def _below(quantile: float) -> float:
    """The threshold that a rule passes by reaching `quantile`."""
    return math.nextafter(quantile, -math.inf)
