"""What a rule is worth: on fresh rows, or cross-fitted on the rows at hand."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import check_choice, check_count, check_number, seed_from
from dritr_models.core.errors import DritrError, DritrWarning, InputError
from dritr_models.core.progress import parallel_map
from dritr_models.data.by_arm import as_setting
from dritr_models.data.folds import assign_folds
from dritr_models.evaluation import curves, values
from dritr_models.evaluation.diagnostics import (
    Events,
    Overlap,
    Stability,
    count_events,
    measure_stability,
)
from dritr_models.evaluation.held_out import HeldOut
from dritr_models.evaluation.procedure import Procedure, final_estimator, innermost
from dritr_models.evaluation.reuse import was_fitted_on
from dritr_models.evaluation.scoring import read_fresh, read_through
from dritr_models.evaluation.verdict import IN_SAMPLE, TIED, Verdict, judge, policy_names
from dritr_models.nuisance.rewards import find_rewards
from dritr_models.rules.rule import Rule


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The evidence on one rule.

    Values are on the outcome's recorded scale, with the cost charged for each patient treated.
    A positive gain is always better.
    """

    held: HeldOut
    settings: dict[str, Any] = field(default_factory=dict)
    """The rule's "cost", "budget", "tau", "c" and "k", where it has them."""
    notes: tuple[str, ...] = ()
    procedure: Procedure | None = None
    in_sample: bool = False
    rule: Rule | None = None
    """The fixed rule that was judged; None for a cross-fitted procedure."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """Mean outcomes under the rule and its rivals, and the rule's gain over each."""
        return values.mean_table(self.held, values.rival_policies(self.held, self.random_share))

    @cached_property
    def quantiles(self) -> pd.DataFrame | None:
        """The same table for the outcome's `tau`-quantile; None without a `tau`."""
        if self.tau is None:
            return None
        return values.quantile_table(
            self.held, values.rival_policies(self.held, self.random_share), self.tau
        )

    @property
    def verdict(self) -> Verdict:
        return self._judge(self.table, "the mean outcome")

    @property
    def quantile_verdict(self) -> Verdict | None:
        if self.quantiles is None:
            return None
        if not self.in_sample and values.is_on_ties(self.held, self.quantiles):
            return TIED
        return self._judge(self.quantiles, f"the outcome's {self.tau:g}-quantile")

    @property
    def tau(self) -> float | None:
        return self.settings.get("tau")

    @property
    def share_treated(self) -> float:
        """The share of held-out patients who are recommended any arm but the first."""
        return self.held.sampling.mean(1 - self.held.rule.chance[:, 0])

    @cached_property
    def random_share(self) -> float | None:
        """The share that the random rival treats: the budget, unless the rule overspends it."""
        budget = self.settings.get("budget")
        if budget is None:
            return None
        spent = self.held.sampling.interval(1 - self.held.rule.chance[:, 0])
        return spent.estimate if spent.low > budget else float(budget)

    @property
    def policy_names(self) -> dict[str, str]:
        return policy_names(self.held.trial.arms, self.random_share)

    @property
    def ambiguity(self) -> Ambiguity:
        return curves.ambiguity_of(self.settings)

    @property
    def overlap(self) -> Overlap:
        return Overlap(self.held.trial, self.held.propensity)

    @cached_property
    def events(self) -> Events | None:
        """Each arm's count of events; None unless the outcome is 0 or 1, or mostly one value."""
        return count_events(self.held.trial)

    def worst_case(self, c: Any = None, k: float | None = None) -> pd.DataFrame:
        """Each quantity at its worst over the populations within each `c`, by quantity and c.

        The quantities are the outcome under the "rule", "treat_all" and "treat_none", and the
        rule's "advantage" over the opposite rule, which is the value of Mo, Qi and Liu (2021).
        A population that is worth under 30 patients gets no interval.
        """
        c = curves.radii_around(self.ambiguity.c) if c is None else c
        radii = sorted({self._with(one, k).c for one in np.atleast_1d(c).tolist()})
        return curves.worst_case_curve(self.held, self._with(1.0, k), radii)

    def worst_population(
        self, c: float, k: float | None = None, quantity: str = "rule"
    ) -> curves.WorstPopulation:
        """Who the patients are in the population behind one point of `worst_case`."""
        check_choice("quantity", quantity, curves.quantities(self.held))
        return curves.worst_population(self.held, quantity, self._with(c, k))

    def budget_curve(self, budgets: Sequence[float] | None = None) -> pd.DataFrame:
        """The gains from treating each share of patients, highest scores first."""
        shares = np.arange(21) / 20 if budgets is None else np.atleast_1d(budgets)
        checked = [check_number("budget", x, at_least=0, at_most=1) for x in shares.tolist()]
        return curves.budget_curve(self.held, checked)

    def stability(
        self, resamples: int = 50, *, random_state: int = 0, n_jobs: int | None = None
    ) -> Stability:
        """Each patient's share of bootstrap refits that agree with the rule from all rows."""
        if self.procedure is None:
            raise InputError("Stability refits the estimator, so it needs cross_evaluate.")
        count, seed = check_count("resamples", resamples), seed_from(random_state)
        return measure_stability(self.procedure, count, seed, n_jobs)

    def __repr__(self) -> str:
        return "\n\n".join(map(_as_text, self._display()))

    def _repr_html_(self) -> str:
        return "\n".join(map(_as_html, self._display()))

    def _display(self) -> list[Verdict | pd.DataFrame | Events]:
        parts = (self.verdict, self.table, self.events, self.quantile_verdict, self.quantiles)
        return [part for part in parts if part is not None]

    def _with(self, c: float, k: float | None) -> Ambiguity:
        return Ambiguity.checked(c, self.ambiguity.k if k is None else k)

    def _judge(self, table: pd.DataFrame, measure: str) -> Verdict:
        if self.in_sample:
            return IN_SAMPLE
        if self.held.trial.costs.any():
            measure += ", net of the cost"
        return judge(table, self.policy_names, self.held.sampling.level, measure)


def evaluate(
    rule: Any,
    X: Any,
    y: Any,
    *,
    treatment: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    tau: float | None = None,
    level: float = 0.95,
    random_state: int | None = 0,
) -> Evaluation:
    """Judge a `Rule`, or a fitted estimator, on rows that it was not fitted on.

    The row inputs are those of `fit`; each defaults to the fit's, and "" means none. `tau` adds a
    quantile; a quantile rule has its own.
    """
    whole, fitted = getattr(rule, "best_estimator_", rule), final_estimator(rule)
    rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
    rows |= {"y": y, "treatment": treatment}
    fixed = getattr(fitted, "rule_", fitted)
    if not isinstance(fixed, Rule):
        raise InputError(
            f"evaluate needs a Rule or a fitted estimator; got {type(rule).__name__} with no rule. "
            "Call fit or load_rule first, or use cross_evaluate."
        )
    level, settings = _check_level(level), _with_tau(fixed.settings, tau)
    if isinstance(whole, Pipeline) and len(whole) > 1:
        trial, seen, scores = read_through(whole, X, rows)
    else:
        trial, scores = read_fresh(fixed, X, rows)
        seen = trial
    rewards = find_rewards(trial, seed_from(random_state), refine=True)
    assert rewards.outcome_model is not None
    held = HeldOut.of(trial, rewards, scores[None], rewards.outcome_model.folds, level)
    in_sample = was_fitted_on(fixed, getattr(fitted, "trial_", None), seen)
    notes = (*trial.notes, *rewards.notes, *[repr(IN_SAMPLE)] * in_sample)
    return _announce(Evaluation(held, settings, notes, in_sample=in_sample, rule=fixed))


def cross_evaluate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    treatment: Any,
    folds: int = 5,
    tau: float | None = None,
    level: float = 0.95,
    external_effect: bool = False,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    **fit_arguments: Any,
) -> Evaluation:
    """Judge a whole procedure: each fold is scored by a rule fitted and tuned on the others.

    `estimator` may be a Pipeline or a GridSearchCV around one of the package's estimators.
    `fit_arguments` are the other arguments of its `fit`, such as `propensity` and `clusters`.
    """
    is_ready = fit_arguments.get("effect") is not None or fit_arguments.get("rewards") is not None
    if is_ready and not external_effect:
        raise InputError(
            "A ready effect= or rewards= that was estimated on these rows would carry their "
            "outcomes into every fold. Use effect_model, or pass external_effect=True if it came "
            "from other data."
        )
    if y is None or treatment is None:
        raise InputError("cross_evaluate needs the outcome y and each patient's arm, treatment=.")
    parameters = innermost(estimator).get_params()
    if parameters.get("loss", "pinball") != "pinball":
        parameters["tau"] = None  # only the pinball loss uses it
    level, settings = _check_level(level), _with_tau(parameters, tau)
    procedure = Procedure.read(estimator, X, y, {"treatment": treatment, **fit_arguments})
    trial, seed = procedure.trial, seed_from(random_state)
    for name in ("cost", "budget"):
        settings[name] = settings[name] and as_setting(settings[name], trial.arms)
    fold_of = assign_folds(trial, check_count("folds", folds, at_least=2), seed)
    rewards = find_rewards(trial, seed, refine=True)
    scores = _cross_fit(procedure, fold_of, n_jobs)
    held = HeldOut.of(trial, rewards, scores, fold_of, level)
    return _announce(Evaluation(held, settings, trial.notes + rewards.notes, procedure))


def _as_text(part: Verdict | pd.DataFrame | Events) -> str:
    if isinstance(part, pd.DataFrame):
        return part.to_string(float_format="{:.4g}".format)
    return "\n".join((part.headline, *part.reasons)) if isinstance(part, Verdict) else str(part)


def _as_html(part: Verdict | pd.DataFrame | Events) -> str:
    if isinstance(part, pd.DataFrame):
        return part.to_html(float_format="{:.4g}".format)
    if isinstance(part, Verdict):
        return f"<p><b>{escape(part.headline)}</b> {escape(' '.join(part.reasons))}</p>"
    return f"<p>{escape(str(part))}</p>"


def _cross_fit(procedure: Procedure, fold_of: Index, n_jobs: int | None) -> Array:
    training = [np.flatnonzero(fold_of != fold) for fold in range(fold_of.max() + 1)]
    if not all(procedure.trial.received[rows].any(axis=0).all() for rows in training):
        raise InputError(
            "One fold holds a whole arm, so the other folds cannot learn a rule. Cross-fitting "
            "needs at least two patients or clusters in each arm."
        )
    try:
        return np.array(parallel_map(procedure.refit, training, "Cross-fitting", n_jobs))
    except DritrError as error:
        error.add_note("This happened while the rule was refitted without one fold.")
        raise


def _announce(evaluation: Evaluation) -> Evaluation:
    """Warn of the notes, to which an overspent budget adds one."""
    notes, budget = evaluation.notes, evaluation.settings.get("budget")
    if budget is not None and not math.isclose(evaluation.random_share or 0.0, budget):
        notes += (
            f"The rule treats {evaluation.share_treated:.0%} of these patients, over its budget of "
            f"{budget:.0%}. The random allocation that it is compared with treats as many.",
        )
    for note in notes:
        warnings.warn(note, DritrWarning, stacklevel=3)
    return replace(evaluation, notes=notes)


def _with_tau(parameters: dict[str, Any], tau: float | None) -> dict[str, Any]:
    settings = {name: parameters.get(name) for name in ("cost", "budget", "tau", "c", "k")}
    return (
        settings if tau is None else settings | {"tau": check_number("tau", tau, above=0, below=1)}
    )


def _check_level(level: float) -> float:
    return check_number("level", level, above=0, below=1)
