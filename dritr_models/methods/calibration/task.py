"""Calibration as a task: choose a candidate, then take it through the model like any DR-ITR."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dritr_models.algorithms.bsum import BsumRun, Stopping
from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.forms import describe_run
from dritr_models.algorithms.robust import Search
from dritr_models.core.arrays import Array
from dritr_models.core.problems import RobustProblem
from dritr_models.core.space import RuleSpace
from dritr_models.formulations.editing import Scope
from dritr_models.methods.calibration.candidates import CandidateFitter, TargetModel
from dritr_models.methods.calibration.judging import (
    JUDGING_SHARE,
    Calibration,
    judge_as_paper,
    judge_held_out,
)
from dritr_models.methods.calibration.path import Grid, RulePath, rough_search, trace_path
from dritr_models.methods.robust import RobustResult, algorithm_of, finish, note_status, write_run
from dritr_models.methods.task import Fit, Pricing
from dritr_models.rules.rule import Setting


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibrationResult(RobustResult):
    path: RulePath
    calibration: Calibration

    @property
    def aim(self) -> str:
        return "the best mean outcome in the target population"

    @property
    def settings(self) -> dict[str, Setting]:
        winner, radius = self.calibration.winner, self.calibration.shift.radius
        return super().settings | {"candidate": winner, "needed_radius": radius}


@dataclass(frozen=True, eq=False)
class CalibrationTask:
    """The rule for one target."""

    model: TargetModel
    grid: Grid
    as_paper: bool
    seed: int
    paths: dict[tuple[float, ...], RulePath] = field(default_factory=dict)
    """The paths traced so far, by a budget's prices. The one with none comes first."""

    @property
    def space(self) -> RuleSpace:
        return self.model.effects.space

    def solve(self, engine: Engine) -> Fit[CalibrationResult]:
        run, result, notes = self._run(engine, engine)
        solution = describe_run(run, engine)
        return Fit(
            run.risk.problem, run.point, solution, result, notes + note_status(solution.status)
        )

    def write(
        self, engine: Engine, form: str | None, iteration: int | None
    ) -> tuple[Any, CalibrationResult]:
        algorithm = algorithm_of(form or "majorant")
        run, result, _ = self._run(
            engine, engine if algorithm == "bsum" else engine.up_to(Scope.SCORES)
        )
        return engine.edited(write_run(run, algorithm, iteration, result.ambiguity)), result

    def pricing(self) -> Pricing[CalibrationResult]:
        """A budget counts the target's patients, those without an outcome included."""
        model, target = self.model, self.model.comparison.target
        audience = target.features, target.weights
        if target.table is not None:
            audience = target.table.features(target.encoding), target.table.weights
        pooled = model.pooled.corrected(model.correction(None))

        def refit(prices: Array, _: CalibrationResult | None) -> CalibrationTask:
            return replace(
                self, grid=replace(self.grid, prices=tuple(prices.tolist()) if prices.any() else ())
            )

        def risk(theta: Array) -> float:
            return -float(pooled.values(theta[None], self.grid)[0])

        rewards = model.effects.rewards
        ranks_no_one = rewards.is_constant and not np.ptp(pooled.costs, axis=0).any()
        scores = rewards.scores if ranks_no_one and not model.has_outcomes else None
        return Pricing(rewards.means, refit, risk, scores, audience)

    def _run(
        self, engine: Engine, last: Engine
    ) -> tuple[BsumRun, CalibrationResult, tuple[str, ...]]:
        """Choose under `engine`. The winner needs no search: only BSUM's end, under `last`."""
        effects, comparison = self.model.effects, self.model.comparison
        if self.grid.prices not in self.paths:
            self.paths[self.grid.prices] = trace_path(effects, self.grid, engine)
        path, shift = self.paths[self.grid.prices], comparison.shift(self.grid.k)
        notes = (*effects.rewards.notes, *comparison.target.notes, *shift.notes)
        if self.as_paper:
            winner, account = judge_as_paper(self.model, path, shift)
        else:
            fitter = CandidateFitter(self.model, path, rough_search(engine, self.seed))
            winner, account = judge_held_out(fitter, shift)
            notes += self.model.wild_notes
        if not path.is_complete or engine.clock.has_used(JUDGING_SHARE):
            notes += ("The time limit cut the calibration short, so fewer rules were compared.",)

        def tuned(problem: RobustProblem) -> RobustProblem:
            return problem.tuned(c=winner.c, alpha=winner.alpha)

        search = Search(last, np.random.default_rng(self.seed))
        run = search.run(winner.problem or tuned(path.problem), winner.theta)
        if winner.problem is None and len(path.problem.rows) < len(effects.trial):
            run = search.transfer(run, tuned(effects.problem(self.grid, len(effects.trial))))
        run = finish(run, search, Stopping())
        result = CalibrationResult(
            ambiguity=run.risk.problem.ambiguity,
            alpha=winner.alpha,
            effect_model=effects.rewards.model,
            rewards=effects.rewards.means,
            path=next(iter(self.paths.values())),
            calibration=account,
        )
        return run, result, notes
