"""Robust A-learning (Xiao, Zhang and Lu 2019)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from dritr_models.core.checks import check_choice, check_count, check_number
from dritr_models.core.solution import Status
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.evaluation.coefficients import (
    CoefficientSummary,
    bootstrap_summary,
    estimates_only,
    free_optimum,
    sandwich_summary,
)
from dritr_models.methods.a_learning.task import ALearningResult, ALearningTask, Options
from dritr_models.rules.rule import Rule

LOSSES = ("auto", "huber", "pinball", "epsilon", "squared")
BASELINES = ("linear", "flexible")


@dataclass(repr=False, eq=False)
class RobustALearner(RuleEstimator):
    """Minimise the mean of ``loss(y - baseline(x) - (treated - propensity) * contrast(x))``.

    The rule treats where the contrast is positive. See docs/a-learning.md.

    Parameters
    ----------
    loss : "auto", "huber", "pinball", "epsilon" or "squared". "auto" keeps squared loss unless
        Huber's is more precise and agrees with it; `loss_` and `loss_reason_` then say which.
    tau : the pinball loss's quantile, of the outcome as recorded.
    delta : Huber's threshold, in outcome units; "auto" follows R's ``MASS::rlm``.
    epsilon : the ε-insensitive loss's dead zone; "auto" is a tenth of the residuals' robust SD.
    contrast : the covariates that the rule may use; all by default.
    baseline : "linear", or "flexible" for a cross-fitted curve, with noisy rows counting for less.
    baseline_columns : the covariates of the baseline; all by default.
    """

    loss: str = "auto"
    tau: float = 0.5
    delta: float | str = "auto"
    epsilon: float | str = "auto"
    contrast: Sequence[str | int] | None = None
    baseline: str = "linear"
    _: KW_ONLY
    baseline_columns: Sequence[str | int] | None = None

    def summary(
        self,
        method: str = "sandwich",
        *,
        level: float = 0.95,
        resamples: int = 500,
        n_jobs: int | None = None,
    ) -> CoefficientSummary:
        """The coefficients, with standard errors, intervals and p-values.

        `method` is "sandwich" or "bootstrap". The bootstrap refits `resamples` times on `n_jobs`
        processes, with a result that does not depend on their number.
        """
        rule = self._fitted_rule()
        check_choice("method", method, ("sandwich", "bootstrap"))
        level = check_number("level", level, above=0, below=1)
        resamples = check_count("resamples", resamples, at_least=20)
        result = self._result_
        is_limited = bool(rule.edits) or "budget" in rule.settings
        free = free_optimum(rule, self.trial_, result) if is_limited else result.optimum
        if method == "bootstrap":
            return bootstrap_summary(
                rule,
                self.trial_,
                partial(_refit, self._parameters_ | {"loss": result.loss}),
                level=level,
                resamples=resamples,
                seed=result.options.seed,
                n_jobs=n_jobs,
                constrained=free is None,
            )
        if self.solution_.status is Status.TIME_LIMIT:
            return estimates_only(rule, level, "time ran out before the optimum was proven")
        if free is None:
            return estimates_only(rule, level, "edits or a budget moved the rule off the contrast")
        regression = ALearningTask.prepare(self.trial_, result.options).regression
        summary = sandwich_summary(rule, regression, *free, level)
        note = (
            "The edits or budget did not change this rule. The intervals take no account of them."
        )
        return replace(summary, notes=(*summary.notes, note)) if is_limited else summary

    def _keep(self, result: ALearningResult) -> None:
        self._result_ = result
        self._parameters_ = self.get_params(deep=False)  # `set_params` must not change a summary
        self.loss_, self.loss_reason_ = result.loss, result.loss_reason
        self.tau_, self.delta_, self.epsilon_ = result.tau, result.delta, result.epsilon
        self.curved_baseline_, self.scaled_rows_ = result.curved_baseline, result.scaled_rows

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("loss", self.loss, LOSSES)
        check_choice("baseline", self.baseline, BASELINES)
        check_number("tau", self.tau, above=0, below=1)
        if _is_given(self.delta):
            check_number("delta", self.delta, above=0)
        if _is_given(self.epsilon):
            check_number("epsilon", self.epsilon, at_least=0)

    def _prepare(self, trial: Trial, seed: int) -> ALearningTask:
        options = Options(
            loss=self.loss,
            tau=float(self.tau),
            delta=float(self.delta) if _is_given(self.delta) else None,
            epsilon=float(self.epsilon) if _is_given(self.epsilon) else None,
            contrast=self.contrast,
            baseline=self.baseline,
            baseline_columns=self.baseline_columns,
            seed=seed,
        )
        return ALearningTask.prepare(trial, options)


def _is_given(setting: object) -> bool:
    return setting is not None and not (isinstance(setting, str) and setting == "auto")


def _refit(parameters: dict[str, Any], trial: Trial) -> Rule:
    return RobustALearner(**parameters).fit_trial(trial).rule_
