"""A fixed rule on fresh rows: reading them, and the one number that model selection compares."""

import traceback
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrError, InputError
from dritr_models.data.rules import Rule
from dritr_models.data.tables import as_frame, get_column
from dritr_models.data.trial import Trial, read_trial
from dritr_models.nuisance.dropout import weight_for_dropout
from dritr_models.nuisance.effects import fit_nuisance

_COLUMN_ROLES = ("treatment", "propensity", "sample_weight", "clusters")


def read_fresh(rule: Rule, X: Any, rows: dict[str, Any]) -> tuple[Trial, Array]:
    """The usable rows as a trial, and the rule's score for each.

    Row inputs that are not given come from the columns of `X` that gave them at the fit. Only the
    fit's covariates are adjusted for: any other column may have been measured after treatment.
    """
    given, notes = dict(rows), tuple[str, ...]()
    if isinstance(X, pd.DataFrame):
        for role in _COLUMN_ROLES:
            name = rule.sources.get(role)
            if given.get(role) is None and name not in rule.columns and has_column(X, name):
                given[role] = name
        given = {role: get_column(X, x) if isinstance(x, str) else x for role, x in given.items()}
    if given.get("treatment") is None:
        raise InputError(
            "Judging a rule needs each patient's arm: pass treatment=. In a search or "
            "cross-validation, first call sklearn.set_config(enable_metadata_routing=True), or "
            "keep the arms in a column of X and fit with treatment='that column'."
        )
    frame = as_frame(X, rule.columns)
    covariates = X
    if isinstance(X, pd.DataFrame):
        covariates, notes = _fitted_covariates(rule, frame)
    trial = read_trial(covariates, **given, arms=rule.arms, higher_is_better=rule.higher_is_better)
    if rule.settings.get("missing_outcome") == "weight":
        trial = weight_for_dropout(trial)
    scores = rule.decision_function(frame.iloc[trial.rows])
    return replace(trial, notes=trial.notes + notes), scores


def score_rule(rule: Rule, X: Any, y: Any, **rows: Any) -> float:
    """The doubly robust mean benefit under the rule, net of its cost.

    The nuisance models depend on the rows alone, so every candidate meets the same yardstick.
    """
    constant = rule.sources.get("propensity")
    if rows.get("propensity") is None and isinstance(constant, float):
        rows["propensity"] = constant
    try:
        trial, scores = read_fresh(rule, X, {"y": y, **rows})
        treats = (scores > 0).astype(float)
        benefit = fit_nuisance(trial, seed=0).score(treats) - cost_of(rule) * treats
    except DritrError as error:
        if not _is_in_model_selection():
            raise
        # scikit-learn turns an exception into NaN, and a search then picks its first candidate.
        # A score that is no number is the one failure that stops it, and it prints this message.
        return error  # type: ignore[return-value]
    return float(np.average(benefit, weights=trial.weights))


def cost_of(rule: Rule) -> float:
    return float(rule.settings.get("cost") or 0.0)


def _fitted_covariates(rule: Rule, frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    for covariate in rule.covariates:
        get_column(frame, covariate.name, "Covariate")
    present = {name: get_column(frame, name) for name in rule.columns if has_column(frame, name)}
    categories = {c.name: "category" for c in rule.covariates if c.kind == "category"}
    absent = [name for name in rule.columns if name not in present]
    note = f"These covariates of the fit are absent, and were not adjusted for: {listing(absent)}."
    return pd.DataFrame(present, frame.index).astype(categories), (note,) * bool(absent)


def has_column(frame: pd.DataFrame, name: object) -> bool:
    try:
        return isinstance(name, str) and get_column(frame, name) is not None
    except InputError:
        return False


def _is_in_model_selection() -> bool:
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "sklearn.model_selection._validation" in callers
