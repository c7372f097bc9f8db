"""Q-learning by l1-penalised least squares: the l1-PLS comparator of Mo, Qi and Liu (2021)."""

from dataclasses import dataclass

from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.dr_itr import read_alpha
from dritr_models.methods.q_learning import LassoResult, LassoTask


@dataclass(repr=False, eq=False)
class PenalizedQLearner(RuleEstimator):
    """Fit ``y = baseline(x) + (treated - propensity) * effect(x)`` by the lasso.

    Both parts are linear in the features. The rule treats where the effect is positive.

    Parameters
    ----------
    alpha : the lasso penalty, or "cv" to cross-validate it. It is in outcome units, as in
        scikit-learn's ``Lasso`` on standardised columns. The two intercepts are not penalised.
    """

    alpha: float | str = "cv"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        read_alpha(self.alpha)

    def _prepare(self, trial: Trial, seed: int) -> LassoTask:
        return LassoTask.prepare(trial, read_alpha(self.alpha), seed)

    def _keep(self, result: LassoResult) -> None:
        self.alpha_, self.alpha_risks_ = result.alpha, result.alpha_risks
