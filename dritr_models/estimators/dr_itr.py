"""The distributionally robust individualized treatment rule (Mo, Qi and Liu 2021)."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

from dritr_models.core.checks import check_choice, check_flag, check_number
from dritr_models.core.errors import InputError
from dritr_models.core.worst_case import check_radius
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.robust_task import ALGORITHMS, RobustTask
from dritr_models.nuisance.effects import fit_nuisance


@dataclass(repr=False, eq=False)
class DRITR(RuleEstimator):
    """The linear rule that does best in the worst population near the trial's.

    Parameters
    ----------
    c : the largest k-norm of the density ratio between that population and the trial's. 1 gives
        the standard ITR. The default covers a shift of 0.6 SD in one normal covariate.
    k : the norm, above 1. ``math.inf`` bounds the ratio itself.
    alpha : the ridge penalty on standardised slopes, or "cv" to cross-validate it.
    effect_model : a scikit-learn regressor for the effect; by default one is chosen from the data.
    algorithm : "bsum"; "joint" to go on with the joint NLP; or "exact" for the 0-1 MILP.
    accelerate : False runs the paper's BSUM, with no Newton steps between majorants.
    """

    c: float = 1.2
    k: float = 2.0
    alpha: float | str = "cv"
    effect_model: Any = None
    _: KW_ONLY
    algorithm: str = "bsum"
    accelerate: bool = True

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"effect": True}

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        treatment: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        effect: Any = None,
    ) -> Self:
        """Learn a rule, as every estimator does.

        `effect` is a ready estimate, for each row, of the recorded outcome under the second arm
        minus that under the first. With it, `y` and `treatment` may be left out.
        """
        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        return self._fit_and_warn(X, y, treatment=treatment, effect=effect, **rows)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_radius(self.c, self.k)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_flag("accelerate", self.accelerate)
        read_alpha(self.alpha)

    def _prepare(self, trial: Trial, seed: int) -> RobustTask:
        if trial.effect is not None and self.effect_model is not None:
            raise InputError("Give effect= or effect_model, not both: one would be ignored.")
        task = partial(
            RobustTask,
            trial,
            seed=seed,
            c=float(self.c),
            k=float(self.k),
            alpha=read_alpha(self.alpha),
            algorithm=self.algorithm,
            accelerate=self.accelerate,
        )
        if trial.effect is not None:
            effect = trial.direction * trial.effect
            return task(effect - self.cost, settings={"effect_model": "given"})
        nuisance = fit_nuisance(trial, seed, self.effect_model)
        return task(
            nuisance.effect_to_follow.held_out - self.cost,
            scores=nuisance.effect_score - self.cost,
            folds=nuisance.folds,
            settings={"effect_model": nuisance.effect.name},
            notes=nuisance.notes,
        )


def read_alpha(alpha: float | str | None) -> float | None:
    """A penalty, or None where it is to be cross-validated."""
    if alpha is None or (isinstance(alpha, str) and alpha in ("cv", "auto")):
        return None
    return check_number("alpha", alpha, at_least=0)
