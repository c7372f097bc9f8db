"""Judging a rule: on fresh rows, or cross-fitted on the rows at hand."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import check_count, check_number, seed_from
from dritr_models.core.errors import DritrError, DritrWarning, InputError
from dritr_models.core.progress import parallel_map
from dritr_models.core.sets import as_parts
from dritr_models.data.by_arm import as_setting
from dritr_models.data.folds import assign_folds
from dritr_models.data.tables import as_frame
from dritr_models.evaluation.curves import ambiguity_of
from dritr_models.evaluation.held_out import HeldOut
from dritr_models.evaluation.procedure import Procedure, final_estimator, innermost, transforms
from dritr_models.evaluation.result import Evaluation
from dritr_models.evaluation.reuse import was_fitted_on
from dritr_models.evaluation.rivals import joint_limit
from dritr_models.evaluation.scoring import read_fresh, read_through
from dritr_models.evaluation.verdict import IN_SAMPLE, arm_names
from dritr_models.nuisance.rewards import find_rewards
from dritr_models.rules.rule import Rule


def evaluate(
    rule: Any,
    X: Any,
    y: Any,
    *,
    treatment: Any = None,
    status: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    horizon: float | None = None,
    measure: str | None = None,
    tau: float | None = None,
    level: float = 0.95,
    random_state: int | None = 0,
) -> Evaluation:
    """Judge a `Rule`, or a fitted estimator, on rows that it was not fitted on.

    The row inputs are those of `fit`; each defaults to the fit's, and "" means none. `tau` adds a
    quantile; a quantile rule has its own. A censored time is judged by the fit's `horizon` and
    `measure`, unless others are given.
    """
    whole, fitted = getattr(rule, "best_estimator_", rule), final_estimator(rule)
    rows = {"propensity": propensity, "sample_weight": sample_weight, "clusters": clusters}
    rows |= {"y": y, "treatment": treatment, "status": status}
    fixed = getattr(fitted, "rule_", fitted)
    if not isinstance(fixed, Rule):
        raise InputError(
            f"evaluate needs a Rule or a fitted estimator; got {type(rule).__name__} with no rule. "
            "Call fit or load_rule first, or use cross_evaluate."
        )
    level, settings = _check_level(level), _with_tau(fixed.settings, tau)
    if settings["ambiguity"] and hasattr(fitted, "ambiguity"):  # a rule keeps no function
        settings["ambiguity"] = as_parts(fitted.ambiguity)
    if settings["c"] == "inf":
        settings["c"] = np.inf
    reader = _measured_by(fixed, horizon, measure)
    if is_transformed := isinstance(whole, Pipeline) and len(whole) > 1:
        trial, seen, scores = read_through(reader, whole, X, rows)
    else:
        trial, scores = read_fresh(reader, X, rows)
        seen = trial
    rewards = find_rewards(trial, seed_from(random_state), refine=True)
    assert rewards.outcome_model is not None
    held = HeldOut.of(trial, rewards, scores[None], rewards.outcome_model.folds, level)
    in_sample = was_fitted_on(fixed, getattr(fitted, "trial_", None), seen)
    notes = (*trial.notes, *rewards.notes)
    if in_sample:
        notes += (repr(IN_SAMPLE),)
    result = Evaluation(held, settings, notes, in_sample=in_sample, rule=fixed)
    return _announce(replace(result, patients=_named_table(X), is_transformed=is_transformed))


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
    rules, scores = zip(*_cross_fit(procedure, fold_of, n_jobs), strict=True)
    settings["ambiguity"] = as_parts(settings["ambiguity"])
    if settings["c"] == "auto" and not settings["ambiguity"]:  # each method has its own default
        settings["c"] = max(ambiguity_of(rule.settings).c for rule in rules)
    held = HeldOut.of(trial, rewards, np.array(scores), fold_of, level)
    result = Evaluation(held, settings, trial.notes + rewards.notes, procedure, fold_rules=rules)
    return _announce(
        replace(result, patients=_named_table(X), is_transformed=transforms(estimator))
    )


def _named_table(X: Any) -> pd.DataFrame | None:
    is_named = isinstance(X, pd.DataFrame | dict) or hasattr(X, "to_pandas")
    return as_frame(X) if is_named else None


def _measured_by(rule: Rule, horizon: float | None, measure: str | None) -> Rule:
    """The rule, set to read censored times by another horizon or measure."""
    cost = rule.settings.get("cost")
    if cost and measure not in (None, rule.settings.get("measure", "rmst")):
        raise InputError(
            f"The rule's cost is in the units of the measure that it was fitted to, so it cannot "
            f"be judged by {measure!r}. Leave the measure out, or refit the rule with it."
        )
    changes = {"horizon": horizon, "measure": measure}
    return replace(
        rule, settings=rule.settings | {name: x for name, x in changes.items() if x is not None}
    )


def _cross_fit(
    procedure: Procedure, fold_of: Index, n_jobs: int | None
) -> list[tuple[Rule, Array]]:
    training = [np.flatnonzero(fold_of != fold) for fold in range(fold_of.max() + 1)]
    if not all(procedure.trial.received[rows].any(axis=0).all() for rows in training):
        raise InputError(
            "One fold holds a whole arm, so the other folds cannot learn a rule. Cross-fitting "
            "needs at least two patients or clusters in each arm."
        )
    try:
        return parallel_map(procedure.rule_and_scores, training, "Cross-fitting", n_jobs)
    except DritrError as error:
        error.add_note("This happened while the rule was refitted without one fold.")
        raise


def _announce(evaluation: Evaluation) -> Evaluation:
    """Warn of the notes, to which an overspent budget adds one."""
    notes, names = evaluation.notes, np.array(arm_names(evaluation.held.trial.arms), dtype=object)
    for budget, spent in zip(evaluation.budgets, evaluation.rivals_budgets, strict=True):
        if spent.limit > budget.limit:
            is_joint = joint_limit([budget]) is not None
            verb = "treats" if is_joint else f"gives {names[budget.arms][0]} to"
            notes += (
                f"The rule {verb} {spent.limit:.0%} of these patients, over its budget of "
                f"{budget.limit:.0%}. The random allocation that it is compared with treats as "
                "many.",
            )
    for note in notes:
        warnings.warn(note, DritrWarning, stacklevel=3)
    return replace(evaluation, notes=notes)


def _with_tau(parameters: dict[str, Any], tau: float | None) -> dict[str, Any]:
    settings = {
        name: parameters.get(name) for name in ("cost", "budget", "tau", "c", "k", "ambiguity")
    }
    return (
        settings if tau is None else settings | {"tau": check_number("tau", tau, above=0, below=1)}
    )


def _check_level(level: float) -> float:
    return check_number("level", level, above=0, below=1)
