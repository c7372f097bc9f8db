"""What every estimator shares: its common parameters, and the way from a table to a rule."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import check_choice, check_number, listing, seed_from
from dritr_models.core.errors import DritrError, InputError
from dritr_models.core.problems import RuleSpace
from dritr_models.core.quiet import warn
from dritr_models.core.solution import Solution
from dritr_models.data.rules import Rule, Setting
from dritr_models.data.trial import Trial, read_trial
from dritr_models.estimators.in_search import FoldAware
from dritr_models.formulations.capacity import RateGap
from dritr_models.formulations.editing import Edit, as_edits, edit_name
from dritr_models.inference.reuse import sample_digests
from dritr_models.nuisance.dropout import weight_for_dropout
from dritr_models.solving.engine import Engine, Point

_ROUTED = {"treatment": True, "propensity": True, "sample_weight": True, "clusters": True}


class UnfittedError(DritrError, NotFittedError):
    """An estimator was used before `fit`."""


@dataclass(frozen=True, eq=False)
class Learned:
    """A solved task."""

    point: Point
    solution: Solution
    aim: str
    """What the rule improves, in words that follow "Aims for"."""
    settings: dict[str, Setting]
    """The parameters as used. They are saved with the rule, and become attributes such as `c_`."""
    notes: tuple[str, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    """Further fitted attributes, by name. They must pickle."""


class Task(Protocol):
    """One method's problem on one trial, with its nuisance models already fitted."""

    @property
    def columns(self) -> Index:
        """The columns of the trial's features that the rule uses, ones first."""

    @property
    def space(self) -> RuleSpace: ...

    @property
    def extra_names(self) -> tuple[str, ...]:
        """The coefficients of the model that are not part of the rule."""

    def solve(self, engine: Engine) -> Learned:
        """Fit the rule under the engine's edits."""

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        """The full edited model, with the aim and settings of its rule."""


@dataclass(repr=False, eq=False)
class RuleEstimator(FoldAware):
    """The parameters and methods of every estimator. See docs/api.md."""

    _: KW_ONLY
    arms: Sequence[Any] | None = None
    higher_is_better: bool = True
    cost: float = 0.0
    budget: float | None = None
    missing_outcome: str = "drop"
    missing_codes: Mapping[str, Sequence[Any]] | Sequence[Any] | None = None
    terms: Sequence[str] = ()
    edits: Sequence[Edit] = ()
    solver: str | os.PathLike[str] = "auto"
    time_limit: float | None = None
    condense: bool = True
    random_state: int | None = 0

    __metadata_request__fit: ClassVar[dict[str, bool]] = _ROUTED
    __metadata_request__score: ClassVar[dict[str, bool]] = _ROUTED

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Learn a rule. Each input after `X` is one value per row, or the name of a column of `X`.

        `propensity` is the known chance of the second arm, and may be one number. Without it, the
        chance is estimated. `clusters=""` says that each row is a different patient.
        """
        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        return self._fit_and_warn(X, y, treatment=treatment, **rows)

    def read(self, X: Any, y: Any = None, *, treatment: Any = None, **rows: Any) -> Trial:
        """Check the parameters, and turn the arguments of `fit` into a trial."""
        self._check_parameters()
        known = list(inspect.signature(self.fit).parameters)[2:]
        if unknown := [name for name in rows if name not in known]:
            raise InputError(
                f"{type(self).__name__} takes no {listing(unknown)}. Its row inputs are "
                f"{listing(known)}."
            )
        priced = "the cost" if self.cost else None
        trial = read_trial(
            X,
            y,
            treatment,
            arms=self.arms,
            higher_is_better=self.higher_is_better,
            terms=self.terms or (),
            order_matters_for=priced if self.budget is None else "the budget",
            groups={gap.column: not gap.blind for gap in self._rate_gaps},
            missing_codes=self.missing_codes,
            **rows,
        )
        return weight_for_dropout(trial) if self.missing_outcome == "weight" else trial

    def fit_trial(self, trial: Trial, engine: Engine | None = None) -> Self:
        """Fit to a trial from `read`, or to some of its rows. Notes go to `notes_` alone."""
        self._forget()
        task, engine = self._start(trial, engine)
        learned = task.solve(engine)
        assert learned.point.original is not None
        solution = replace(learned.solution, seconds=engine.clock.elapsed)
        blank = self._blank_rule(trial, task, learned.aim, learned.settings)
        self.rule_ = blank.with_coefficients(learned.point.original, solution)
        self.solution_, self.notes_, self.trial_ = solution, (*trial.notes, *learned.notes), trial
        self.feature_names_in_ = np.array(trial.encoding.columns, dtype=object)
        self.n_features_in_ = len(trial.encoding.columns)
        fitted = {f"{name}_": value for name, value in learned.settings.items()}
        for name, value in (fitted | learned.attributes).items():
            setattr(self, name, value)
        return self

    def build_model(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        """The full Pyomo model for the arguments of `fit`, with the edits applied."""
        options = {name: arguments.pop(name) for name in ("form", "iteration") if name in arguments}
        trial = self.read(X, y, **arguments)
        task, engine = self._start(trial, None)
        model, aim, settings = task.write(engine, **options)
        model.origin.rule = self._blank_rule(trial, task, aim, settings)
        warn_of(trial.notes)
        return model

    @property
    def coef_(self) -> pd.Series:
        """The decision function's coefficients, in original units, by name."""
        return self._fitted_rule().coef

    @property
    def intercept_(self) -> float:
        return self._fitted_rule().intercept

    def decision_function(self, X: Any) -> Array:
        """Each patient's score: positive where the second of `arms` is recommended."""
        return self._fitted_rule().decision_function(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each patient's recommended arm, in the user's own labels."""
        return self._fitted_rule().predict(X)

    def score(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> float:
        """The rule's value on held-out rows, net of its cost. Larger is better for any outcome."""
        from dritr_models.inference.scoring import score_rule

        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        try:
            return score_rule(self._fitted_rule(), X, y, treatment=treatment, **rows)
        except DritrError as error:
            if not self._is_on_fold:
                raise
            # scikit-learn turns an exception into NaN, and a search then keeps its first candidate.
            # A score that is no number is the one failure that stops it, and it prints the reason.
            return error  # type: ignore[return-value]

    def _prepare(self, trial: Trial, seed: int) -> Task:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        check_number("cost", self.cost)
        if self.budget is not None:
            check_number("budget, the largest share treated,", self.budget, at_least=0, at_most=1)
        check_choice("missing_outcome", self.missing_outcome, ("drop", "weight"))
        as_edits(self.edits)

    def _forget(self) -> None:
        """Drop the last fit, so that a refit that fails leaves no stale rule in use."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _fit_and_warn(self, X: Any, y: Any, **arguments: Any) -> Self:
        self._forget()
        engine = Engine.configure(self.solver, self.time_limit, self.condense)
        self.fit_trial(self.read(X, y, **arguments), engine)
        warn_of(self.notes_)
        return self

    def _start(self, trial: Trial, engine: Engine | None) -> tuple[Task, Engine]:
        engine = engine or Engine.configure(self.solver, self.time_limit, self.condense)
        task = self._prepare(trial, seed_from(self.random_state))
        if self.budget is not None or self._rate_gaps:
            from dritr_models.estimators.capacity import Limited

            task = Limited(task, trial, self.budget, self._rate_gaps)
        edits = [edit for edit in as_edits(self.edits) if not isinstance(edit, RateGap)]
        return task, engine.with_edits(edits, task.space, task.extra_names)

    @property
    def _rate_gaps(self) -> tuple[RateGap, ...]:
        return tuple(edit for edit in as_edits(self.edits) if isinstance(edit, RateGap))

    def _blank_rule(self, trial: Trial, task: Task, aim: str, settings: dict[str, Setting]) -> Rule:
        features = tuple(trial.encoding.features[j - 1] for j in task.columns[1:])
        used = {name for feature in features for name in feature.covariates}
        shared: dict[str, Setting] = {"cost": float(self.cost)}
        if self.budget is not None:
            shared["budget"] = float(self.budget)
        if self.missing_outcome != "drop":
            shared["missing_outcome"] = self.missing_outcome
        return Rule(
            method=type(self).__name__,
            aim=aim,
            arms=trial.arms,
            higher_is_better=trial.higher_is_better,
            intercept=0.0,
            coefficients=(0.0,) * len(features),
            features=features,
            covariates=tuple(c for c in trial.encoding.covariates if c.name in used),
            columns=trial.encoding.columns,
            sources=trial.sources | sample_digests(trial),
            settings={
                name: "inf" if value == np.inf else value  # JSON has no infinity
                for name, value in (settings | shared).items()
            },
            edits=tuple(map(edit_name, as_edits(self.edits))),
            missing_codes=trial.missing_codes,
        )

    def _fitted_rule(self) -> Rule:
        if "rule_" not in vars(self):
            raise UnfittedError(f"This {type(self).__name__} has no rule yet. Call fit first.")
        return self.rule_


def warn_of(notes: Sequence[str]) -> None:
    for note in notes:
        warn(note, stacklevel=4)
