"""What every estimator shares: its common parameters, and the way from a table to a rule."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.record import aim_of, with_record, write_steps
from dritr_models.core.checks import check_choice, listing, seed_from
from dritr_models.core.errors import DritrError, InputError
from dritr_models.core.quiet import warn
from dritr_models.core.solution import Solution
from dritr_models.data.by_arm import read_caps
from dritr_models.data.reading import read_trial
from dritr_models.data.trial import Trial
from dritr_models.estimators.in_search import FoldAware
from dritr_models.evaluation.reuse import sample_digests
from dritr_models.formulations.editing import Edit, as_edits
from dritr_models.methods.assembly import (
    check_edits,
    constrain,
    linear_policy,
    make_rule,
    rate_gaps,
)
from dritr_models.methods.task import Result, Task
from dritr_models.nuisance.censoring import complete_outcomes
from dritr_models.nuisance.dropout import weight_for_dropout
from dritr_models.rules.policy import Policy
from dritr_models.rules.rule import Rule

_ROUTED = dict.fromkeys(("treatment", "status", "propensity", "sample_weight", "clusters"), True)


class UnfittedError(DritrError, NotFittedError):
    """An estimator was used before `fit`."""


@dataclass(repr=False, eq=False)
class RuleEstimator(FoldAware):
    """The parameters and methods of every estimator. See docs/api.md."""

    _: KW_ONLY
    arms: Sequence[Any] | None = None
    higher_is_better: bool = True
    cost: float | str | Mapping[Any, float | str] = 0.0
    budget: float | Mapping[Any, float] | None = None
    horizon: float | None = None
    measure: str = "rmst"
    survival_model: Any = None
    missing_outcome: str = "drop"
    missing_codes: Mapping[str, Sequence[Any]] | Sequence[Any] | None = None
    terms: Sequence[str] = ()
    edits: Sequence[Edit] = ()
    solver: Any = "auto"
    solver_options: Mapping[str, Any] | None = None
    verbose: bool = False
    time_limit: float | None = None
    condense: bool = True
    random_state: int | None = 0

    _is_linear: ClassVar[bool] = True
    __metadata_request__fit: ClassVar[dict[str, bool]] = _ROUTED
    __metadata_request__score: ClassVar[dict[str, bool]] = _ROUTED

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        status: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Learn a rule. Each input after `X` is one value per row, or the name of a column of `X`.

        `status` makes `y` a time, and is 1 where the event was seen and 0 where it is censored.
        `propensity` is the known chance of the second arm, or of each arm by label. Without it,
        the chances are estimated. `clusters=""` says that each row is a different patient.
        """
        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        return self._fit_and_warn(X, y, treatment=treatment, status=status, **rows)

    def read(self, X: Any, y: Any = None, *, treatment: Any = None, **rows: Any) -> Trial:
        """Check the parameters, and turn the arguments of `fit` into a trial."""
        self._check_parameters()
        known = list(inspect.signature(self.fit).parameters)[2:]
        if unknown := [name for name in rows if name not in known]:
            raise InputError(
                f"{type(self).__name__} takes no {listing(unknown)}. Its row inputs are "
                f"{listing(known)}."
            )
        # A plain cost or budget is for every arm but the first.
        plain = [x for x in ("budget", "cost") if _is_for_all_but_first(getattr(self, x), x)]
        trial = read_trial(
            X,
            y,
            treatment,
            arms=self.arms,
            higher_is_better=self.higher_is_better,
            terms=self.terms or (),
            is_linear=self._is_linear,
            cost=self.cost,
            horizon=self.horizon,
            measure=self.measure,
            order_matters_for=f"the {plain[0]}" if plain else None,
            groups=self._group_columns,
            missing_codes=self.missing_codes,
            **rows,
        )
        check_edits(trial, self.edits, self.arms)
        if self.missing_outcome == "weight":
            trial = weight_for_dropout(trial)
        if self.survival_model is not None and trial.follow_up is None:
            raise InputError("survival_model is for a censored time, so it needs status=.")
        return complete_outcomes(trial, self.survival_model, seed_from(self.random_state))

    def fit_trial(self, trial: Trial, engine: Engine | None = None) -> Self:
        """Fit to a trial from `read`, or to some of its rows. Notes go to `notes_` alone."""
        self._forget()
        engine = engine or self._engine()
        policy, solution, result, notes = self._solve(trial, engine)
        self.solution_ = replace(solution, seconds=engine.clock.elapsed)
        aim = aim_of(result.aim, solution.is_loss_edited)
        self.rule_ = replace(self._rule(trial, policy, result), aim=aim, solution=self.solution_)
        self.notes_, self.trial_ = (*trial.notes, *notes), trial
        self.feature_names_in_ = np.array(trial.encoding.columns, dtype=object)
        self.n_features_in_ = len(trial.encoding.columns)
        self._keep(result)
        return self

    def build_model(
        self,
        X: Any,
        y: Any = None,
        *,
        form: str | None = None,
        iteration: int | None = None,
        **arguments: Any,
    ) -> Any:
        """The full Pyomo model for the arguments of `fit`, with the edits applied."""
        trial = self.read(X, y, **arguments)
        task, engine = self._start(trial, self._engine())
        model, result = task.write(engine, form, iteration)
        model.origin.rule = self._rule(trial, linear_policy(trial, task.space), result)
        warn_of(trial.notes)
        return model

    def build_steps(self, X: Any, y: Any = None, **arguments: Any) -> Iterator[Any]:
        """The full Pyomo model of each BSUM iteration in `solution_.steps`, from a single fit."""
        trial = self.read(X, y, **arguments)
        task, engine = self._start(trial, self._engine())
        fit = task.solve(engine)
        rule = self._rule(trial, linear_policy(trial, task.space), fit.result)
        warn_of(trial.notes)
        for model in write_steps(fit.point, engine):
            model.origin.rule = rule
            yield model

    @property
    def coef_(self) -> Any:
        """The decision function's coefficients, in original units, by name."""
        return self._fitted_rule().coef

    @property
    def intercept_(self) -> Any:
        return self._fitted_rule().intercept

    def decision_function(self, X: Any) -> Any:
        """The second arm's score, which wins if positive; from three arms, a column for each."""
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
        status: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> float:
        """The rule's value on held-out rows, net of its cost. Larger is better for any outcome."""
        from dritr_models.evaluation.scoring import score_rule

        rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
        try:
            return score_rule(self._fitted_rule(), X, y, treatment=treatment, status=status, **rows)
        except DritrError as error:
            if not self._is_on_fold:
                raise
            # scikit-learn turns an exception into NaN, and a search then keeps its first candidate.
            # A score that is no number is the one failure that stops it, and it prints the reason.
            return error  # type: ignore[return-value]

    def __sklearn_clone__(self) -> Self:
        """A solver object that has run cannot be copied, so clones share it."""
        shell = copy(self)
        shell.solver = "auto"
        twin = super(RuleEstimator, shell).__sklearn_clone__()
        twin.solver = self.solver
        return twin

    def _prepare(self, trial: Trial, seed: int) -> Task[Any]:
        """The method's task."""
        raise NotImplementedError

    def _keep(self, result: Any) -> None:
        """Set the method's own fitted attributes."""
        raise NotImplementedError

    def _solve(
        self, trial: Trial, engine: Engine
    ) -> tuple[Policy, Solution, Result, Sequence[str]]:
        task, engine = self._start(trial, engine)
        fit = task.solve(engine)
        policy = linear_policy(trial, task.space, fit)
        return policy, with_record(fit.solution, fit.point), fit.result, fit.notes

    def _check_parameters(self) -> None:
        check_choice("missing_outcome", self.missing_outcome, ("drop", "weight"))
        as_edits(self.edits)

    def _engine(self) -> Engine:
        return Engine.configure(
            self.solver, self.time_limit, self.condense, self.solver_options, self.verbose
        )

    def _forget(self) -> None:
        """Drop the last fit, so that a refit that fails leaves no stale rule in use."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _fit_and_warn(self, X: Any, y: Any, **arguments: Any) -> Self:
        self._forget()
        engine = self._engine()
        self.fit_trial(self.read(X, y, **arguments), engine)
        warn_of(self.notes_)
        return self

    def _start(self, trial: Trial, engine: Engine) -> tuple[Task[Any], Engine]:
        caps = read_caps(self.budget, trial.arms)
        task = self._prepare(trial, seed_from(self.random_state))
        return constrain(task, trial, engine, caps, self.edits)

    @property
    def _group_columns(self) -> dict[str, bool]:
        """The columns that name groups of patients, and whether the rule may use each."""
        return {gap.column: not gap.blind for gap in rate_gaps(self.edits)}

    def _rule(self, trial: Trial, policy: Policy, result: Result) -> Rule:
        rule = make_rule(self, trial, policy, result)
        return replace(rule, sources=rule.sources | sample_digests(trial))

    def _fitted_rule(self) -> Rule:
        if "rule_" not in vars(self):
            raise UnfittedError(f"This {type(self).__name__} has no rule yet. Call fit first.")
        return self.rule_


def _is_for_all_but_first(value: object, name: str) -> bool:
    return value is not None and not isinstance(value, Mapping) and (name == "budget" or value != 0)


def warn_of(notes: Sequence[str]) -> None:
    for note in notes:
        warn(note, stacklevel=4)
