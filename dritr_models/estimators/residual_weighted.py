"""Residual weighted learning: the standard ITR on doubly robust scores."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from dritr_models.core.checks import check_choice
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.dr_itr import keep_robust, read_alpha
from dritr_models.methods.robust import ALGORITHMS, RobustResult, RobustTask
from dritr_models.nuisance.rewards import rewards_to_follow


@dataclass(repr=False, eq=False)
class ResidualWeightedITR(RuleEstimator):
    """The linear rule with the largest doubly robust estimate of the mean outcome.

    Fitted to a small trial from the target population, it is the RCT-ITR of Mo, Qi and Liu (2021).

    Parameters
    ----------
    alpha : the ridge penalty on standardised slopes, or "cv" to cross-validate it.
    effect_model : a scikit-learn regressor for the effect inside the scores.
    algorithm : "bsum"; "joint" to go on with the joint NLP; or "exact" for the 0-1 MILP.
    """

    alpha: float | str = "cv"
    effect_model: Any = None
    _: KW_ONLY
    algorithm: str = "bsum"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        read_alpha(self.alpha)

    def _prepare(self, trial: Trial, seed: int) -> RobustTask:
        rewards, alpha = rewards_to_follow(trial, seed, self.effect_model), read_alpha(self.alpha)
        on_scores = not rewards.is_constant  # with one effect for all, the scores vary by noise
        return RobustTask(
            trial, rewards, seed, alpha=alpha, algorithm=self.algorithm, on_scores=on_scores
        )

    def _keep(self, result: RobustResult) -> None:
        keep_robust(self, result)
