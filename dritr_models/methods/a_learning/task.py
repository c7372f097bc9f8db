"""A-learning on one trial: its regression, the tuning of its loss, and its solution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dritr_models.algorithms.convex import solve_convex, tune_huber
from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.folding import Pieces
from dritr_models.algorithms.forms import describe_convex
from dritr_models.algorithms.newton import Descent
from dritr_models.algorithms.warm_start import warm_start
from dritr_models.core.arrays import Array, Index, sample_rows, weighted_quantile
from dritr_models.core.checks import check_choice
from dritr_models.core.errors import InputError
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Penalty
from dritr_models.core.space import RuleSpace
from dritr_models.data.folds import assign_folds
from dritr_models.data.trial import Trial
from dritr_models.formulations.editing import Scope
from dritr_models.methods.a_learning.loss_choice import weigh_huber
from dritr_models.methods.a_learning.sandwich import ON_KINK, Regression
from dritr_models.methods.contrasts import (
    IDLE_LASSO,
    baseline_names,
    contrast_design,
    idle_columns,
    note_idle,
)
from dritr_models.methods.task import Fit
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.nuisance.robust_baseline import FOLDS, Baseline, fit_baseline
from dritr_models.rules.rule import Setting

_TYPICAL = (
    "a better typical outcome: extreme outcomes count for less, so a rare large harm or benefit "
    "of one arm can be missed"
)
_COLLAPSED = "Huber's δ fell to 0, as half of the outcomes fit exactly"
_SAMPLE = 2_000
_TIED, _HEAVILY_TIED = 0.05, 0.2
"""Shares of the outcomes that are all equal."""


@dataclass(frozen=True)
class Options:
    """The parameters of `RobustALearner` that shape its regression. None means automatic."""

    loss: str
    tau: float
    delta: float | None
    epsilon: float | None
    contrast: Sequence[str | int] | None
    baseline: str
    baseline_columns: Sequence[str | int] | None
    seed: int


@dataclass(frozen=True, eq=False)
class ALearningResult:
    """The loss as it was tuned, and what standard errors need of a fit besides its trial."""

    options: Options
    loss: str
    aim: str
    tau: float | None = None
    delta: float | None = None
    epsilon: float | None = None
    loss_reason: str | None = None
    curved_baseline: bool | None = None
    scaled_rows: bool | None = None
    optimum: tuple[Loss, Array] | None = None
    """The scaled loss, and the `theta` that minimises it under any edits."""

    @property
    def settings(self) -> dict[str, Setting]:
        settings: dict[str, Setting] = {
            "loss": self.loss,
            "tau": self.tau,
            "delta": self.delta,
            "epsilon": self.epsilon,
            "loss_reason": self.loss_reason,
            "baseline": "flexible" if self.options.baseline == "flexible" else None,
            "curved_baseline": self.curved_baseline,
            "scaled_rows": self.scaled_rows,
        }
        return {name: value for name, value in settings.items() if value is not None}


@dataclass(frozen=True, eq=False)
class _Choice:
    """A loss with its tuning done."""

    problem: ConvexProblem
    result: ALearningResult
    start: Descent[Pieces] | None = None
    notes: tuple[str, ...] = ()

    def because(self, reason: str, notes: tuple[str, ...] = ()) -> "_Choice":
        sentence = f"{self.result.loss.capitalize()} loss was chosen because {reason}."
        return replace(self, result=replace(self.result, loss_reason=sentence), notes=notes)


@dataclass(frozen=True, eq=False)
class ALearningTask:
    """The regression of A-learning, ready to be solved under any edits."""

    regression: Regression
    linear: ConvexProblem
    """The problem with no offset and no scale."""
    squared: ALearningResult
    """The result under squared loss, of which the others are variants."""
    notes: tuple[str, ...]

    @classmethod
    def prepare(cls, trial: Trial, options: Options) -> "ALearningTask":
        if options.loss not in ("auto", "squared"):
            trial = trial.as_observed()
        columns = trial.encoding.select(options.contrast, "Contrast column", terms=True)
        baseline = trial.encoding.select(options.baseline_columns, "Baseline column", terms=False)
        chance = find_propensity(trial)
        centred = trial.received - chance.values
        linear = _linear_problem(trial, columns, baseline, centred)
        regression = Regression(trial, columns, linear, chance)
        squared = ALearningResult(options, "squared", "the best mean outcome")
        if options.baseline == "flexible":
            regression, fitted = _made_flexible(regression, baseline, centred, options.seed)
            curved, scaled = fitted.offset is not None, fitted.scale is not None
            squared = replace(squared, curved_baseline=curved, scaled_rows=scaled)
        idle = note_idle(linear.space, np.flatnonzero(linear.penalty.lasso))
        return cls(regression, linear, squared, chance.notes + idle)

    @property
    def space(self) -> RuleSpace:
        return self.linear.space

    @property
    def options(self) -> Options:
        return self.squared.options

    def solve(self, engine: Engine) -> Fit[ALearningResult]:
        choice, trial = self._choose(engine), self.regression.trial
        loss, notes, fit = choice.problem.loss, self.notes + choice.notes, None
        if loss.is_sharp and trial.whole is None and _commonest(trial)[0] >= _TIED:
            # An offset or an edit would disguise a flat contrast as a small one.
            if engine.edits or self.regression.problem is not self.linear:
                plain = solve_convex(replace(self.linear, loss=loss), Engine(clock=engine.clock))
            else:
                plain = fit = solve_convex(choice.problem, engine)
            notes += self._check_flat(plain.point.theta)
        fit = fit or solve_convex(choice.problem, engine, choice.start)
        solution = describe_convex(fit, engine, choice.problem.unit, len(trial))
        result = replace(choice.result, optimum=(loss, fit.point.theta))
        return Fit(choice.problem, fit.point, solution, result, notes)

    def write(
        self, engine: Engine, form: str | None, iteration: int | None
    ) -> tuple[Any, ALearningResult]:
        check_choice("form", form or "convex", ["convex"])
        choice = self._choose(engine)
        return engine.write_whole(choice.problem), choice.result

    def pricing(self) -> None:
        return None

    def _choose(self, engine: Engine) -> _Choice:
        match self.options.loss:
            case "auto":
                return self._automatic(engine)
            case "pinball":
                return self._pinball()
            case "epsilon":
                return self._epsilon()
            case "huber":
                note = f"{_COLLAPSED}: used squared loss."
                return self._huber(engine) or replace(self._squared(), notes=(note,))
        return self._squared()

    def _automatic(self, engine: Engine) -> _Choice:
        """The loss is a matter of the errors, so edits have no say in which is chosen."""
        if self.regression.trial.follow_up is not None:
            return self._squared().because("the horizon bounds the outcome, so it has no long tail")
        share, value = _commonest(self.regression.trial)
        if share >= _HEAVILY_TIED:
            return self._squared().because(
                f"{share:.0%} of the outcomes equal {value:g}, and Huber loss would mistake the "
                "others for outliers"
            )
        unedited = engine.with_edits((), self.space)
        huber = self._huber(unedited)
        if huber is None:
            return self._squared().because(_COLLAPSED)
        start = huber.start or warm_start(huber.problem, unedited)
        case = weigh_huber(self.regression, huber.problem.loss, start.point.theta)
        if not case.robust:
            return self._squared().because(case.reason, case.notes)
        aim = "a better typical outcome, which in these data agrees with the mean"
        if engine.scope >= Scope.ROWS:  # δ belongs to the loss as it was edited
            huber = self._huber(engine) or huber
        chosen = replace(
            huber, result=replace(huber.result, aim=aim), start=None if engine.edits else start
        )
        return chosen.because(case.reason, case.notes)

    def _squared(self) -> _Choice:
        return _Choice(self._with(Loss.squared()), self.squared)

    def _pinball(self) -> _Choice:
        tau = self.options.tau
        loss = Loss.pinball(tau if self.regression.trial.higher_is_better else 1 - tau)
        aim = f"the best {tau:g}-quantile of the outcome among similar patients, not its mean"
        return _Choice(self._with(loss), replace(self.squared, loss="pinball", aim=aim, tau=tau))

    def _epsilon(self) -> _Choice:
        epsilon = self.options.epsilon
        if epsilon is None:
            epsilon = self.space.unit * _residual_scale(self.regression.problem) / 10
        loss = Loss.epsilon_insensitive(epsilon / self.space.unit)
        return _Choice(
            self._with(loss), replace(self.squared, loss="epsilon", aim=_TYPICAL, epsilon=epsilon)
        )

    def _huber(self, engine: Engine) -> _Choice | None:
        """None if δ collapses."""
        delta, unit, start = self.options.delta, self.space.unit, None
        if delta is None:
            tuned = tune_huber(self._with(Loss.huber(1.0)), engine)
            if tuned is None:
                return None
            delta, start = unit * tuned[0], tuned[1]
        problem = self._with(start.local.loss if start else Loss.huber(delta / unit))
        return _Choice(
            problem, replace(self.squared, loss="huber", aim=_TYPICAL, delta=delta), start
        )

    def _with(self, loss: Loss) -> ConvexProblem:
        unit = self.space.unit ** (1 if loss.is_sharp else 2)
        return replace(self.regression.problem, loss=loss, unit=unit)

    def _check_flat(self, theta: Array) -> tuple[str, ...]:
        """Refuse a contrast that ties hold at 0 for everyone, and note one that is 0 for many."""
        trial = self.regression.trial
        share, value = _commonest(trial)
        rows = sample_rows(len(trial), _SAMPLE)
        gross = (
            self.space.scores(self.regression.contrast[rows], theta)
            + trial.costs[rows] / self.space.unit
        )
        flat = float(np.mean(np.ptp(gross, axis=1) < ON_KINK))
        cause = f"{share:.0%} of the outcomes equal {value:g}, so this quantile is the same in both"
        remedy = "Use another tau, or squared loss (loss='squared', or --method squared)."
        if flat >= 0.95:
            raise InputError(
                f"The quantile contrast is flat: {cause} arms and gives no rule. {remedy}"
            )
        note = f"The quantile contrast is flat for {flat:.0%} of patients: {cause} arms. {remedy}"
        return (note,) if flat >= 0.2 else ()


def _linear_problem(trial: Trial, columns: Index, baseline: Index, centred: Array) -> ConvexProblem:
    space, plain = trial.rule_space(columns), trial.columns(baseline)
    design = contrast_design(space, trial.columns(columns), centred, plain)
    if design.width >= len(trial) and trial.whole is None:
        raise InputError(
            f"The contrast and baseline have {design.width} coefficients, but there are only "
            f"{len(trial)} usable rows. Choose fewer covariates."
        )
    idle = idle_columns(design, space)
    if len(idle):  # a level that only one arm has then shares the effect of the commonest level
        space = trial.lasso_space(columns)
        design = contrast_design(space, space.mix(trial.columns(columns)), centred, plain)
        idle = idle_columns(design, space)
    benefit = trial.benefit
    if trial.costs.any():
        benefit = benefit - (centred * trial.costs).sum(axis=1)
    center, unit = _location_and_scale(benefit[sample_rows(len(trial), _SAMPLE)])
    space = replace(space, unit=unit, extra_names=baseline_names(trial, baseline))
    penalty = Penalty.on_slopes(space)
    penalty.lasso[idle] = IDLE_LASSO
    weights, target = trial.weights / len(trial), (benefit - center) / unit
    return ConvexProblem(space, design, target, weights, Loss.squared(), penalty, trial.rows)


def _made_flexible(
    regression: Regression, baseline: Index, centred: Array, seed: int
) -> tuple[Regression, Baseline]:
    """Subtract the cross-fitted level from each row, and divide the row by its scale."""
    trial, problem, contrast = regression.trial, regression.problem, regression.contrast
    in_baseline = trial.to_neutral[baseline[1:] - 1].any(axis=0)
    fitted = fit_baseline(
        trial.neutral_features[:, in_baseline],
        contrast_design(problem.space, contrast, centred, contrast[:, :0]),
        problem.target,
        trial.weights,
        assign_folds(trial, FOLDS, seed),
        seed=seed,
        tied=_commonest(trial)[0] >= _HEAVILY_TIED,
    )
    if fitted.offset is not None:
        problem = replace(problem, target=problem.target - fitted.offset)
    if (scale := fitted.scale) is not None:
        design = contrast_design(problem.space, contrast, centred, trial.columns(baseline), scale)
        scales = np.ones(len(problem.space.patients))
        scales[problem.space.patients.searchsorted(trial.rows)] = scale
        space = replace(problem.space, row_scales=scales)
        problem = replace(problem, space=space, design=design, target=problem.target / scale)
    return replace(regression, problem=problem, scale=scale), fitted


def _commonest(trial: Trial) -> tuple[float, float]:
    """The share of patients with the commonest outcome, if it is repeated, and that outcome."""
    sample = sample_rows(len(trial), _SAMPLE)
    values, codes = np.unique(trial.outcome[sample], return_inverse=True)
    repeated = np.bincount(codes) > 2
    shares = np.bincount(codes, trial.weights[sample]) * repeated / trial.weights[sample].sum()
    return float(shares.max()), float(values[shares.argmax()])


def _residual_scale(problem: ConvexProblem) -> float:
    """A robust SD of the residuals, from a sample of the rows."""
    sample = problem.take(sample_rows(len(problem.rows), max(_SAMPLE, 10 * problem.design.width)))
    tuned = tune_huber(replace(sample, loss=Loss.huber(1.0)), Engine())
    return tuned[0] / 1.345 if tuned else 0.0


def _location_and_scale(values: Array) -> tuple[float, float]:
    """The median and a robust SD, which is positive even if most values are equal."""
    center = weighted_quantile(values, 0.5)
    distance = np.abs(values - center)
    scale = weighted_quantile(distance, 0.5) / 0.6745
    if not scale and distance.any():
        # The mean distance, but with a wild outcome counted as an ordinary one.
        scale = float(np.median(distance[distance > 0]) * np.mean(distance > 0))
    return center, scale or 1.0
