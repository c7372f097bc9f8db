"""The rule with the best marginal quantile (Wang, Zhou, Song and Sherwood 2018)."""

from dataclasses import dataclass

from dritr_models.core.checks import check_choice, check_number
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.methods.marginal.task import ALGORITHMS, QuantileResult, QuantileTask


@dataclass(repr=False, eq=False)
class MarginalQuantileITR(RuleEstimator):
    """The linear rule with the best estimated `tau`-quantile of the outcome, over all patients.

    Parameters
    ----------
    tau : the quantile, of the outcome as recorded.
    algorithm : "bsum" to search by the ramp, or "exact" to go on with the 0-1 MILP.

    After a fit, `quantile_` is the rule's quantile net of its cost: in sample, and so too hopeful.
    """

    tau: float = 0.5
    algorithm: str = "bsum"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("tau", self.tau, above=0, below=1)
        check_choice("algorithm", self.algorithm, ALGORITHMS)

    def _prepare(self, trial: Trial, seed: int) -> QuantileTask:
        return QuantileTask.prepare(trial.as_observed(), float(self.tau), self.algorithm, seed)

    def _keep(self, result: QuantileResult) -> None:
        trial = self.trial_
        arms = self.rule_.policy.encoded_scores(trial.encoding, trial.features).argmax(axis=1)
        self.tau_, self.quantile_ = result.tau, trial.direction * result.criterion.quantile(arms)
