"""The rule with the best marginal quantile (Wang, Zhou, Song and Sherwood 2018)."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import check_choice, check_number
from dritr_models.core.errors import InputError
from dritr_models.core.problems import RobustProblem, RuleSpace
from dritr_models.core.risk import RampRisk
from dritr_models.core.solution import Solution, Status
from dritr_models.data.rules import Setting
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import Learned, RuleEstimator
from dritr_models.estimators.quantile_search import Criterion, climb
from dritr_models.formulations.convex import build_majorant
from dritr_models.formulations.editing import Reach
from dritr_models.formulations.exact import build_exact, check_exact
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.solving.bsum import Effort, Run
from dritr_models.solving.engine import Engine, Point
from dritr_models.solving.forms import EXACT_SECONDS, describe_run, solve_exact
from dritr_models.solving.robust import Search

ALGORITHMS = ("bsum", "exact")
_ALPHAS = (0.1, 0.01, 0.001)
"""Falling penalties, which make the ramp ever more like the 0-1 loss."""
_MOST_STEPS = 6
_MOST_ROWS_TO_CLIMB = 20_000
"""Beyond this, single rows hardly move the quantile."""
_SHARPNESS, _SHARP_ALPHA = 1000.0, 1e-4


@dataclass(repr=False, eq=False)
class MarginalQuantileITR(RuleEstimator):
    """The linear rule with the best estimated `tau`-quantile of the outcome, over all patients.

    Parameters
    ----------
    tau : the quantile, of the outcome as recorded.
    algorithm : "bsum" to search by the ramp, or "exact" to go on with the 0-1 MILP.
    alpha : a ridge penalty on standardised slopes, which keeps the ramp smooth. By default the ramp
        is sharpened until it maximises the estimated quantile itself.
    """

    tau: float = 0.5
    algorithm: str = "bsum"
    _: KW_ONLY
    alpha: float | None = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("tau", self.tau, above=0, below=1)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if self.alpha is not None:
            check_number("alpha", self.alpha, above=0)
            if self.algorithm == "exact":
                raise InputError("The exact rule has no penalty. Leave out alpha, or use 'bsum'.")

    def _prepare(self, trial: Trial, seed: int) -> "_QuantileTask":
        chance = find_propensity(trial)
        criterion = Criterion.of(trial, chance.values, float(self.tau), self.cost)
        return _QuantileTask(self, trial, criterion, seed, chance.notes)


@dataclass(frozen=True, eq=False)
class _Step:
    """The standard ITR for one threshold, and the quantile that its rule reaches."""

    problem: RobustProblem
    point: Point
    solution: Solution
    quantile: float


@dataclass(frozen=True, eq=False)
class _QuantileTask:
    learner: MarginalQuantileITR
    trial: Trial
    criterion: Criterion
    seed: int
    notes: tuple[str, ...]
    extra_names: tuple[str, ...] = ()

    @property
    def columns(self) -> Index:
        return np.arange(self.trial.features.shape[1])

    @property
    def space(self) -> RuleSpace:
        return self.trial.rule_space(self.columns)

    def solve(self, engine: Engine) -> Learned:
        step = self._search(engine, self.learner.algorithm)
        notes = self.notes
        if step.solution.status is Status.TIME_LIMIT:
            notes += ("The time limit ended the search. This is the best rule found by then.",)
        attributes = {"quantile_": self.trial.direction * step.quantile}
        return Learned(step.point, step.solution, *self._describe(), notes, attributes)

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        default = "majorant" if self.learner.algorithm == "bsum" else "exact"
        form = check_choice("form", options.get("form", default), ("majorant", "exact"))
        if form == "majorant":
            step = self._search(engine, "bsum")
            model = build_majorant(RampRisk.at(step.problem, step.point.theta))
        elif default == "exact":
            step = self._search(engine, "exact")
            model = build_exact(step.problem, step.point.theta)
        else:
            step = self._search(engine.up_to(Reach.ROWS), "bsum")
            model = build_exact(self._problem(_below(step.quantile)), self._plain(step).theta)
        return engine.edited(model), *self._describe()

    def _describe(self) -> tuple[str, dict[str, Setting]]:
        tau, alpha = float(self.learner.tau), self.learner.alpha
        aim = f"the best {tau:g}-quantile of the outcome over all patients, not its mean"
        return aim, {"tau": tau, "alpha": alpha and float(alpha)}

    def _search(self, engine: Engine, algorithm: str) -> _Step:
        if algorithm == "bsum":
            step = self._by_ramp(engine)
        else:
            check_exact(len(self.trial), 1.0, 2.0)
            step = self._by_milp(self._by_ramp(engine.up_to(Reach.ROWS)), engine)
        if self.trial.whole is None:
            self._refuse_flat(step.quantile)
        return step

    def _by_ramp(self, engine: Engine) -> _Step:
        search = Search(engine, np.random.default_rng(self.seed))
        runs = list(self._smooth_runs(search))
        if self.learner.alpha is None and len(self.trial) <= _MOST_ROWS_TO_CLIMB:
            runs.append(self._sharp_run(runs, search))
        run = search.finish(max(reversed(runs), key=self._reached), Effort(tolerance=1e-7))
        solution = describe_run(run, engine)
        if engine.clock.has_used():
            solution = replace(solution, status=Status.TIME_LIMIT)
        return _Step(run.risk.problem, run.point, solution, self._reached(run))

    def _smooth_runs(self, search: Search) -> Iterator[Run]:
        """The best run for each penalty, as the threshold follows the quantile upward."""
        quantile, run = max(map(self.criterion.quantile, (False, True))), None
        for alpha in _ALPHAS if self.learner.alpha is None else [self.learner.alpha]:
            best = None
            # With tied outcomes, reaching a quantile and passing it are different problems.
            for threshold in [_below] + [float] * _MOST_STEPS:
                problem = self._problem(threshold(quantile), alpha)
                run = search.run(problem, run) if run else search.standard(problem)
                if best is not None and self._reached(run) <= quantile:
                    break
                best, quantile = run, self._reached(run)
                if search.engine.clock.has_used(0.7):
                    yield best
                    return
            assert best is not None
            yield (run := best)

    def _sharp_run(self, runs: list[Run], search: Search) -> Run:
        """BSUM on a very steep ramp, from the best rule that a direct search finds."""
        features, starts = self.trial.features, np.array([run.point.theta for run in runs])
        theta = climb(self.criterion, features, starts, search.rng, search.engine.clock.has_used)
        scores = features @ theta
        theta = theta / (math.sqrt(np.mean(scores**2)) or 1.0)
        theta[0] *= _SHARPNESS
        threshold = _below(self.criterion.quantile(scores > 0))
        return search.run(self._problem(threshold, _SHARP_ALPHA, _SHARPNESS), theta)

    def _by_milp(self, start: _Step, engine: Engine) -> _Step:
        """Raise the threshold until the MILP shows that no rule passes it."""
        if engine.clock.limit is None:
            engine = replace(engine, clock=replace(engine.clock, limit=EXACT_SECONDS))

        def solve_at(threshold: float, point: Point) -> _Step:
            problem = self._problem(threshold)
            point, solution = solve_exact(problem, point, engine)
            treats = self.trial.features @ point.theta > 0
            return _Step(problem, point, solution, self.criterion.quantile(treats))

        best, steps = solve_at(_below(start.quantile), self._plain(start)), 1
        status = Status.TIME_LIMIT
        while not engine.clock.has_used():
            step, steps = solve_at(best.quantile, best.point), steps + 1
            if step.quantile <= best.quantile:
                status = step.solution.status
                break
            best = step
        return replace(best, solution=replace(best.solution, status=status, iterations=steps))

    def _problem(self, threshold: float, alpha: float = 0.0, steep: float = 1.0) -> RobustProblem:
        """The standard ITR for one threshold. Its ramp is `steep` times as steep in the score."""
        trial, space, features = self.trial, self.space, self.trial.features
        if steep != 1:  # the slopes keep their size, and with it their meaning for edits
            stretch = np.where(self.columns > 0, steep, 1.0)
            features = features * stretch
            space = replace(
                space,
                spread=space.spread / steep,
                features=space.features * stretch,
                unit=1 / steep,
            )
        effects = self.criterion.effects(threshold) / trial.weights
        return RobustProblem.from_effects(
            space, features, effects, trial.weights, trial.rows, alpha=alpha
        )

    def _reached(self, run: Run) -> float:
        theta = self.space.to_scaled(*run.risk.problem.space.to_original(run.point.theta))
        return self.criterion.quantile(self.trial.features @ theta > 0)

    def _plain(self, step: _Step) -> Point:
        """A ramp's rule as a start for the exact model, which has no ridge penalty."""
        point, problem = step.point, step.problem
        theta = self.space.to_scaled(*problem.space.to_original(point.theta))
        users_penalty = point.penalty - problem.penalty.value(point.theta)
        return replace(point, theta=theta, penalty=users_penalty)

    def _refuse_flat(self, quantile: float) -> None:
        tied: Array = self.criterion.benefit == quantile
        in_arms = map(self.criterion.quantile, (False, True))
        if tied.sum() > max(0.05 * len(tied), 2) and all(q == quantile for q in in_arms):
            raise InputError(
                f"The {self.learner.tau:g}-quantile is flat: {tied.mean():.0%} of the outcomes "
                f"equal {self.trial.direction * quantile + 0.0:g}, so it is the same in both arms, "
                "and no rule was found to improve it. Use another tau, or a method for the mean."
            )


def _below(quantile: float) -> float:
    """The threshold that a rule passes by reaching `quantile`."""
    return math.nextafter(quantile, -math.inf)
