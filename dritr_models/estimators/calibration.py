"""The DR-ITR, tuned to a sample of the population that it will treat."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.checks import check_choice, listing, seed_from
from dritr_models.core.errors import InputError
from dritr_models.data.tables import as_frame
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator, warn_of
from dritr_models.estimators.dr_itr import keep_robust
from dritr_models.estimators.rule_path import ALPHAS, check_path, default_radii, read_grid
from dritr_models.formulations.editing import as_edits, edit_name
from dritr_models.methods.assembly import model_edits, rate_gaps
from dritr_models.methods.calibration.candidates import TargetModel
from dritr_models.methods.calibration.path import (
    Grid,
    RulePath,
    SourceEffects,
    trace_path,
)
from dritr_models.methods.calibration.target import (
    TARGET_INPUTS,
    TargetedTrial,
    check_target_is_whole,
    with_target,
)
from dritr_models.methods.calibration.task import CalibrationResult, CalibrationTask
from dritr_models.nuisance.shift import Comparison

_SOURCE = ("treatment", "status", "propensity", "sample_weight", "clusters", "effect", "rewards")
_SHAPING = (
    "higher_is_better", "missing_outcome", "arms", "terms", "effect_model", "horizon", "measure",
    "survival_model",
)  # fmt: skip


@dataclass(repr=False, eq=False)
class CalibratedDRITR(RuleEstimator):
    """The linear rule that does best for a target population, given a small sample of it.

    Parameters
    ----------
    candidates : "adapted" lets rules fitted for the target compete with the DR-ITRs. "paper" keeps
        to DR-ITRs, chosen as by Mo, Qi and Liu (2021).
    k : the norm of the ambiguity set, as in `DRITR`.
    effect_model : a scikit-learn regressor for the effect; by default one is chosen from the data.
    radii, alphas : the values of c and of the penalty on the path of DR-ITRs. By default, c
        runs from 1 to 20 at k = 2, and over equivalent radii at any other k.
    """

    candidates: str = "adapted"
    k: float = 2.0
    effect_model: Any = None
    _: KW_ONLY
    radii: Sequence[float] | None = None
    alphas: Sequence[float] = ALPHAS

    __metadata_request__fit: ClassVar[dict[str, bool]] = dict.fromkeys(
        ("effect", "rewards", *TARGET_INPUTS), True
    )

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
        target: Any = None,
        target_y: Any = None,
        target_treatment: Any = None,
        target_propensity: Any = None,
        target_weight: Any = None,
        target_status: Any = None,
    ) -> Self:
        """Learn a rule for the population that the table `target` is a sample of.

        The arguments before it are those of `DRITR.fit`. If the target is a trial, give its outcome
        and arms too, with any status and known propensity. Each is one value per row of `target`,
        or the name of one of its columns. Each may come in a tuple of one, `target=(table,)`, which
        scikit-learn's cross-validation never cuts into folds.
        """
        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        sample = (
            target,
            target_y,
            target_treatment,
            target_propensity,
            target_weight,
            target_status,
        )
        rows |= dict(zip(TARGET_INPUTS, sample, strict=True), status=status)
        if self._is_on_fold:
            check_target_is_whole(len(as_frame(X)), rows)
        return self._fit_and_warn(X, y, treatment=treatment, effect=effect, rewards=rewards, **rows)

    def fit_path(self, X: Any, y: Any = None, **arguments: Any) -> RulePath:
        """Do the work that needs no target, from the arguments of `DRITR.fit`."""
        if unknown := [name for name in arguments if name not in _SOURCE]:
            raise InputError(
                f"fit_path takes {', '.join(_SOURCE)}; got {listing(unknown)}. A target goes to "
                "calibrate(path, target)."
            )
        engine = self._engine()
        trial = super().read(X, y, **arguments)
        seed = seed_from(self.random_state)
        effects = SourceEffects.fit(trial, seed, self.effect_model)
        warn_of((*trial.notes, *effects.rewards.notes))
        return trace_path(
            effects, self._grid(), engine.with_edits(model_edits(self.edits), effects.space)
        )

    def calibrate(
        self,
        path: RulePath,
        target: Any,
        *,
        target_y: Any = None,
        target_treatment: Any = None,
        target_propensity: Any = None,
        target_weight: Any = None,
        target_status: Any = None,
    ) -> Self:
        """Give the rule that `fit` would, from a path of `fit_path` or an earlier fit's `path_`."""
        self._forget()
        engine = self._engine()
        self._check_parameters()
        check_path(path, self._grid())
        sample = (
            target,
            target_y,
            target_treatment,
            target_propensity,
            target_weight,
            target_status,
        )
        inputs = dict(zip(TARGET_INPUTS, sample, strict=True))
        trial = replace(self._aim(path.effects.trial, inputs), path=path)
        warn_of(self.fit_trial(trial, engine).notes_)
        return self

    def read(self, X: Any, y: Any = None, *, treatment: Any = None, **rows: Any) -> Trial:
        inputs = {name: rows.pop(name, None) for name in TARGET_INPUTS}
        return self._aim(super().read(X, y, treatment=treatment, **rows), inputs)

    def build_model(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        """The winning candidate's full Pyomo model, for the arguments of `fit`."""
        if arguments.get("form") == "exact" and (self.budget is not None or rate_gaps(self.edits)):
            raise InputError(
                "The exact model counts only its own rows, so it cannot hold a calibrated rule's "
                "budget or rate gap. Use form='majorant' or form='joint'."
            )
        return super().build_model(X, y, **arguments)

    def _aim(self, source: Trial, inputs: dict[str, Any]) -> TargetedTrial:
        weighs = self.missing_outcome == "weight"
        return with_target(source, inputs, arms=self.arms, cost=self.cost, weighs_dropout=weighs)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("candidates", self.candidates, ("adapted", "paper"))
        self._grid()

    def _grid(self) -> Grid:
        shaping = {name: getattr(self, name) for name in _SHAPING}
        shaping["edits"] = list(map(edit_name, as_edits(self.edits)))
        k = Ambiguity.checked(k=self.k).k
        return Grid(
            radii=default_radii(k) if self.radii is None else read_grid("radii", self.radii, 1),
            alphas=read_grid("alphas", self.alphas, at_least=0),
            k=k,
            cost=dict(self.cost) if isinstance(self.cost, Mapping) else self.cost,
            context={name: repr(value) for name, value in shaping.items()},
        )

    def _prepare(self, trial: Trial, seed: int) -> CalibrationTask:
        if not isinstance(trial, TargetedTrial):
            raise InputError("This trial has no target. Read it with CalibratedDRITR.read.")
        path = trial.path if trial.path and trial.rows is trial.path.effects.trial.rows else None
        effects = path.effects if path else SourceEffects.fit(trial, seed, self.effect_model)
        model = TargetModel(effects, Comparison.fit(trial, effects.folds, trial.target, seed))
        paths = {path.grid.prices: path} if path else {}
        return CalibrationTask(model, self._grid(), self.candidates == "paper", seed, paths)

    def _keep(self, result: CalibrationResult) -> None:
        keep_robust(self, result)
        self.path_, self.calibration_ = result.path, result.calibration
        self.candidate_, self.needed_radius_ = (
            result.calibration.winner,
            result.calibration.shift.radius,
        )
