"""Robust A-learning (Xiao, Zhang and Lu 2019)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from dritr_models.core.arrays import Array, Index, sample_rows, weighted_quantile
from dritr_models.core.checks import check_choice, check_number
from dritr_models.core.design import Design, redundant_columns
from dritr_models.core.errors import InputError
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Penalty, RuleSpace
from dritr_models.data.rules import Setting
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import Learned, RuleEstimator
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.solving.convex import solve_convex, tune_huber
from dritr_models.solving.engine import Engine
from dritr_models.solving.folding import Pieces
from dritr_models.solving.forms import describe_convex
from dritr_models.solving.newton import Descent

LOSSES = ("huber", "pinball", "epsilon", "squared")
_TYPICAL = (
    "a better typical outcome: extreme outcomes count for less, so a rare large harm or benefit "
    "of one arm can be missed"
)


@dataclass(repr=False, eq=False)
class RobustALearner(RuleEstimator):
    """Minimise the mean of ``loss(y - baseline(x) - (treated - propensity) * contrast(x))``.

    The rule treats where the contrast is positive.

    Parameters
    ----------
    loss : "huber", "pinball", "epsilon" or "squared"
    tau : the pinball loss's quantile, of the outcome as recorded.
    delta : Huber's threshold, in outcome units; "auto" follows R's ``MASS::rlm``.
    epsilon : the ε-insensitive loss's dead zone; "auto" is a tenth of the outcome's robust SD.
    contrast : the covariates that the rule may use; all by default.
    baseline_columns : the covariates of the baseline; all by default.
    """

    loss: str = "huber"
    tau: float = 0.5
    delta: float | str = "auto"
    epsilon: float | str = "auto"
    contrast: Sequence[str | int] | None = None
    _: KW_ONLY
    baseline_columns: Sequence[str | int] | None = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("loss", self.loss, LOSSES)
        check_number("tau", self.tau, above=0, below=1)
        if self.delta not in ("auto", None):
            check_number("delta", self.delta, above=0)
        if self.epsilon not in ("auto", None):
            check_number("epsilon", self.epsilon, at_least=0)

    def _prepare(self, trial: Trial, seed: int) -> "_Regression":
        columns = trial.encoding.select(self.contrast, "Contrast column", terms=True)
        baseline = trial.encoding.select(self.baseline_columns, "Baseline column", terms=False)
        chance = find_propensity(trial)
        centred = trial.treated - chance.values
        design = Design.of((trial.columns(columns), centred), (trial.columns(baseline), None))
        if design.width >= len(trial) and trial.whole is None:
            raise InputError(
                f"The contrast and baseline have {design.width} coefficients, but there are only "
                f"{len(trial)} usable rows. Choose fewer covariates."
            )
        benefit = trial.benefit - self.cost * centred if self.cost else trial.benefit
        sample = sample_rows(len(trial), 2000)
        center, unit = _location_and_scale(benefit[sample], None)
        # A lasso weight, however small, holds a column at zero that adds nothing to the fit.
        lasso, idle = np.zeros(design.width), _idle_columns(design, len(columns))
        lasso[idle] = 1e-3
        names = ("intercept", *trial.encoding.names)
        problem = ConvexProblem(
            space=trial.rule_space(columns, unit),
            design=design,
            target=(benefit - center) / unit,
            weights=trial.weights / len(trial),
            loss=Loss.squared(),
            penalty=Penalty(np.zeros(design.width), lasso),
            rows=trial.rows,
            extra_names=tuple(f"baseline {names[j]}" for j in baseline),
        )
        notes = chance.notes
        if unknown := [names[columns[j]] for j in idle if j < len(columns)]:
            notes += (f"One arm has too few rows to estimate, so left at 0: {', '.join(unknown)}.",)
        return _Regression(self, trial, columns, problem, notes)


@dataclass(frozen=True, eq=False)
class _Choice:
    """A loss with its tuning done."""

    problem: ConvexProblem
    aim: str
    settings: dict[str, Setting]
    start: Descent[Pieces] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Regression:
    learner: RobustALearner
    trial: Trial
    columns: Index
    problem: ConvexProblem
    notes: tuple[str, ...]

    @property
    def space(self) -> RuleSpace:
        return self.problem.space

    @property
    def extra_names(self) -> tuple[str, ...]:
        return self.problem.extra_names

    def solve(self, engine: Engine) -> Learned:
        choice = self._choose(self.learner.loss, engine)
        fit = solve_convex(choice.problem, engine, choice.start)
        if choice.problem.loss.is_sharp and self.trial.whole is None:
            self._refuse_flat(fit.point.theta)
        solution = describe_convex(fit, engine, choice.problem.unit, len(self.trial))
        return Learned(fit.point, solution, choice.aim, choice.settings, self.notes + choice.notes)

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        check_choice("form", options.get("form", "convex"), ["convex"])
        choice = self._choose(self.learner.loss, engine)
        return engine.write_whole(choice.problem), choice.aim, choice.settings

    def _choose(self, name: str, engine: Engine) -> _Choice:
        learner, trial, unit = self.learner, self.trial, self.space.unit
        if name == "squared":
            return _Choice(self._with(Loss.squared()), "the best mean outcome", {"loss": name})
        if name == "pinball":
            tau = float(learner.tau)
            loss = Loss.pinball(tau if trial.higher_is_better else 1 - tau)
            aim = f"the best {tau:g}-quantile of the outcome among similar patients, not its mean"
            return _Choice(self._with(loss), aim, {"loss": name, "tau": tau})
        if name == "epsilon":
            epsilon = _number(learner.epsilon)
            if epsilon is None:
                epsilon = _location_and_scale(trial.outcome, trial.weights)[1] / 10
            loss = Loss.epsilon_insensitive(epsilon / unit)
            return _Choice(self._with(loss), _TYPICAL, {"loss": name, "epsilon": epsilon})
        delta, start = _number(learner.delta), None
        if delta is None:
            tuned = tune_huber(self._with(Loss.huber(1.0)), engine)
            if tuned is None:
                note = (
                    "Huber's δ fell to 0, as half of the outcomes fit exactly: used squared loss."
                )
                return replace(self._choose("squared", engine), notes=(note,))
            delta, start = unit * tuned[0], tuned[1]
        problem = self._with(start.local.loss if start else Loss.huber(delta / unit))
        return _Choice(problem, _TYPICAL, {"loss": name, "delta": delta}, start)

    def _with(self, loss: Loss) -> ConvexProblem:
        return replace(self.problem, loss=loss, unit=self.space.unit ** (1 if loss.is_sharp else 2))

    def _refuse_flat(self, theta: Array) -> None:
        contrast = theta[: self.space.size].copy()
        contrast[0] += self.learner.cost / self.space.unit
        if np.abs(contrast).max() > 1e-7:
            return
        values, counts = np.unique(self.trial.outcome, return_counts=True)
        if counts.max() > 0.05 * len(self.trial) and counts.max() > 1:
            raise InputError(
                f"The quantile contrast is flat: {counts.max() / len(self.trial):.0%} of the "
                f"outcomes equal {values[counts.argmax()]:g}, so this quantile is the same in both "
                "arms and gives no rule. Use loss='squared', or another tau."
            )


def _number(setting: float | str | None) -> float | None:
    return None if setting in ("auto", None) else float(setting)


def _location_and_scale(values: Array, weights: Array | None) -> tuple[float, float]:
    """The median and a robust SD, which is positive even if most values are equal."""
    center = weighted_quantile(values, 0.5, weights)
    distance = np.abs(values - center)
    scale = weighted_quantile(distance, 0.5, weights) / 0.6745
    return center, scale or float(np.average(distance, weights=weights)) or 1.0


def _idle_columns(design: Design, rule_width: int) -> list[int]:
    """Columns that add nothing. The baseline has first claim, so no effect is invented."""
    order = np.roll(np.arange(design.width), -rule_width)
    return sorted(int(order[j]) for j in redundant_columns(design, order))
