"""The distributionally robust individualized treatment rule (Mo, Qi and Liu 2021)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import pandas as pd

from dritr_models.algorithms.declared import Declared
from dritr_models.core.checks import check_choice, check_flag, check_number
from dritr_models.core.sets import Part
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.methods.robust import ALGORITHMS, RobustResult, RobustTask, check_form
from dritr_models.nuisance.by_group import vary_by_group
from dritr_models.nuisance.rewards import rewards_to_follow


@dataclass(repr=False, eq=False)
class DRITR(RuleEstimator):
    """The linear rule that does best in the worst population near the trial's.

    Parameters
    ----------
    c : the largest k-norm of the density ratio between that population and the trial's. 1 gives
        the standard ITR. "auto" is 1.2, which covers a shift of 0.6 SD in one normal covariate.
        With `ambiguity` it is 1.2 times the smallest c that leaves a population, and with `Groups`
        or `KL` alone it is ``math.inf``, which is no limit.
    k : the norm, above 1. ``math.inf`` bounds the ratio itself.
    alpha : the ridge penalty on standardised slopes, or "cv" to cross-validate it.
    effect_model : a scikit-learn regressor for the effect; by default one is chosen from the data.
    ambiguity : further limits on the population: `Groups`, `Means`, `KL`, or functions that add
        convex constraints to the worst-case model. See docs/ambiguity.md.
    risk : "value", or "regret" to guard against the shortfall from each patient's best arm.
    algorithm : "bsum"; "joint" to go on with the joint NLP; or "exact" for the 0-1 MILP.
    accelerate : False runs the paper's BSUM, with no Newton steps between majorants.
    """

    c: float | str = "auto"
    k: float = 2.0
    alpha: float | str = "cv"
    effect_model: Any = None
    _: KW_ONLY
    ambiguity: Sequence[Part] = ()
    risk: str = "value"
    algorithm: str = "bsum"
    accelerate: bool = True

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"effect": True, "rewards": True}

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        treatment: Any = None,
        status: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        effect: Any = None,
        rewards: Any = None,
    ) -> Self:
        """Learn a rule, as every estimator does.

        `rewards` is a ready table of what each arm gives each row, a column for each arm, where
        larger is better. `effect` is its short form for two arms: the recorded outcome under the
        second, minus that under the first. With either, `y` and `treatment` may be left out.
        """
        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        rows |= {"status": status, "effect": effect, "rewards": rewards}
        return self._fit_and_warn(X, y, treatment=treatment, **rows)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_form(self._declared(), check_choice("algorithm", self.algorithm, ALGORITHMS))
        check_flag("accelerate", self.accelerate)
        read_alpha(self.alpha)

    def _declared(self) -> Declared:
        return Declared.checked(self.c, self.k, self.ambiguity, self.risk)

    @property
    def _group_columns(self) -> dict[str, bool]:
        columns = super()._group_columns
        for name, is_seen in self._declared().group_columns.items():
            columns[name] = is_seen and columns.get(name, True)
        return columns

    def _prepare(self, trial: Trial, seed: int) -> RobustTask:
        declared, ambiguity = self._declared().on(trial)
        rewards = rewards_to_follow(trial, seed, self.effect_model)
        return RobustTask(
            trial,
            vary_by_group(trial, rewards, declared.group_columns, seed),
            seed,
            ambiguity,
            read_alpha(self.alpha),
            self.algorithm,
            self.accelerate,
            declared=declared,
        )

    def _keep(self, result: RobustResult) -> None:
        keep_robust(self, result)


def keep_robust(estimator: Any, result: RobustResult) -> None:
    """Set the fitted attributes of any estimator that solves a robust task."""
    estimator.c_, estimator.k_ = result.declared.c, result.declared.k
    estimator.alpha_, estimator.alpha_risks_ = result.alpha, result.alpha_risks
    estimator.effect_model_, arms = result.effect_model, list(estimator.trial_.arms)
    estimator.rewards_ = pd.DataFrame(result.rewards, columns=arms, copy=False)
    leads = result.rewards - result.rewards[:, :1]
    estimator.effect_ = leads[:, 1] if len(arms) == 2 else pd.DataFrame(leads, columns=arms)


def read_alpha(alpha: float | str | None) -> float | None:
    """A penalty, or None where it is to be cross-validated."""
    if alpha is None or (isinstance(alpha, str) and alpha in ("cv", "auto")):
        return None
    return check_number("alpha", alpha, at_least=0)
