"""A fixed rule on fresh rows: reading them, and the one number that model selection compares."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from dritr_models.core.arrays import Array
from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrError, InputError
from dritr_models.core.names import loosely
from dritr_models.data.by_arm import read_propensity
from dritr_models.data.folds import independent_units
from dritr_models.data.missing_codes import codes_of, empty_codes
from dritr_models.data.outcomes import as_event
from dritr_models.data.reading import read_trial
from dritr_models.data.survival import is_structured
from dritr_models.data.tables import as_frame, get_column, has_column
from dritr_models.data.trial import Trial
from dritr_models.evaluation.procedure import each_part, final_estimator, is_frame
from dritr_models.evaluation.verdict import in_words
from dritr_models.nuisance.censoring import complete_outcomes
from dritr_models.nuisance.dropout import weight_for_dropout
from dritr_models.nuisance.rewards import find_rewards
from dritr_models.rules.rule import Rule

_OPTIONAL_ROLES = ("propensity", "sample_weight", "clusters")
_COLUMN_ROLES = ("treatment", "status", *_OPTIONAL_ROLES)
_UNLIKELY = 0.001


def read_fresh(rule: Rule, X: Any, rows: dict[str, Any]) -> tuple[Trial, Array]:
    """The usable rows as a trial, and the rule's scores for each.

    Row inputs that are None are taken as at the fit, and "" means that there is none. Only the
    fit's covariates are adjusted for: any other column may have been measured after treatment.
    """
    X = _in_pandas(X, rows)
    given, frame = _as_at_fit(rule, X, rows), as_frame(X, rule.columns)
    covariates, notes = X, tuple[str, ...]()
    if isinstance(X, pd.DataFrame):
        covariates, notes = _fitted_covariates(rule, frame)
    trial = _read(rule, covariates, given)
    scores = rule.scores(frame.iloc[trial.rows])
    return replace(trial, notes=trial.notes + notes), scores


def read_through(
    rule: Rule, pipeline: Pipeline, X: Any, rows: dict[str, Any]
) -> tuple[Trial, Trial, Array]:
    """The trial as the pipeline gets it, the trial as its rule sees it, and the rule's scores.

    A pipeline may drop a confounder, so only the first is fit to adjust for.
    """
    raw = _in_pandas(X, rows)
    given = _as_at_fit(rule, raw, rows)
    if isinstance(raw, pd.DataFrame):
        inputs = [name for name in raw.columns if _is_one_of(raw[name], each_part(given.values()))]
        fitted_on = getattr(pipeline, "feature_names_in_", raw.columns.drop(inputs))
        names = [get_column(raw, x).name if isinstance(x, str) else x for x in fitted_on]
        X = X[names] if is_frame(X) else raw[names]
        raw = raw[names].drop(columns=inputs, errors="ignore")
    seen, scores = read_fresh(rule, pipeline[:-1].transform(X), given)
    return _read(rule, raw, given), seen, scores


def _in_pandas(X: Any, rows: dict[str, Any]) -> Any:
    """Another library's table has no index, so its rows pair with a Series by position."""
    if not hasattr(X, "to_pandas"):
        return X
    frame = as_frame(X)
    parts = each_part(rows.values())
    labels = [x.index for x in parts if isinstance(x, pd.Series) and len(x) == len(frame)]
    return frame.set_axis(labels[0]) if labels else frame


def _is_one_of(column: pd.Series, inputs: Iterable[Any]) -> bool:
    def plain(values: Any) -> pd.Series:
        return pd.Series(np.asarray(values, dtype=object))

    return any(np.ndim(x) == 1 and plain(column).equals(plain(x)) for x in inputs)


def _as_at_fit(rule: Rule, X: Any, rows: dict[str, Any]) -> dict[str, Any]:
    """Look up named columns, and those that gave an input at the fit if none is given now."""
    given = dict(rows)
    if isinstance(X, pd.DataFrame):
        for role in _COLUMN_ROLES:
            if role == "status" and is_structured(given["y"]):
                continue
            source = rule.sources.get(role)
            names = [x for x in each_part([source]) if isinstance(x, str)]
            is_here = all(name not in rule.columns and has_column(X, name) for name in names)
            if given.get(role) is None and names and is_here:
                given[role] = source
        if isinstance(name := given.get("status"), str) and name:
            given["status"] = _status_as_at_fit(rule, get_column(X, name, "Status"))
        given = {role: _looked_up(X, x) for role, x in given.items()}
    if given.get("treatment") is None:
        raise InputError(
            "Judging a rule needs each patient's arm: pass treatment=. In a search or "
            "cross-validation, first call sklearn.set_config(enable_metadata_routing=True), or "
            "keep the arms in a column of X and fit with treatment='that column'."
        )
    if rule.settings.get("horizon") and not is_structured(given["y"]):
        if given.get("status") is None:
            raise InputError(
                "A time that is compared up to a horizon needs each patient's status: name it with "
                "status= (--status), or give '' if no time is censored."
            )
        if isinstance(given["status"], str) and not given["status"]:
            given["status"] = np.ones(len(given["y"]), dtype=bool)
    return given


def _status_as_at_fit(rule: Rule, column: pd.Series) -> pd.Series:
    """The fit's label for the event holds in the fit's column alone."""
    if loosely(column.name).casefold() != loosely(rule.sources.get("status")).casefold():
        may_be_reversed = "cens" in str(column.name).casefold() and column.dtype.kind != "b"
        if "event" in rule.sources and may_be_reversed:
            raise InputError(
                f"The fit's event was {rule.sources.get('status')} = {rule.sources['event']}. "
                f"Say which value of {column.name!r} is the event: --event LABEL, or "
                "status=(column == label)."
            )
        return column
    codes = codes_of(rule.missing_codes, column.name)
    return as_event(empty_codes(column, codes), rule.sources.get("event"))


def _looked_up(X: pd.DataFrame, given: Any) -> Any:
    if isinstance(given, Mapping):
        return {arm: _looked_up(X, part) for arm, part in given.items()}
    return get_column(X, given) if isinstance(given, str) and given else given


def is_allocation(source: object) -> bool:
    """Whether a fit's propensity was the same for everyone: a number, or one for each arm."""
    return all(isinstance(part, float) for part in each_part([source]))


def _read(rule: Rule, covariates: Any, given: dict[str, Any]) -> Trial:
    inputs: dict[str, Any]
    inputs = {role: None if isinstance(x, str) and not x else x for role, x in given.items()}
    inputs |= {"arms": rule.arms, "higher_is_better": rule.higher_is_better, "fitted": rule}
    inputs["cost"] = rule.settings.get("cost") or 0.0
    inputs |= {name: x for name, x in rule.settings.items() if name in ("horizon", "measure")}
    inputs["clusters"] = given.get("clusters")  # "" says that each row is a different patient
    trial = read_trial(covariates, **inputs, must_vary=False)  # a small fold may have one outcome
    absent = [role for role in _OPTIONAL_ROLES if given.get(role) is None and role in rule.sources]
    if "propensity" in absent and is_allocation(constant := rule.sources["propensity"]):
        absent.remove("propensity")
        trial = _with_allocation(trial, constant)
    if absent:
        note = (
            f"The fit had {listing(absent)}, but these rows are judged without. Give the same for "
            "them, or '' if there is none."
        )
        trial = replace(trial, notes=(*trial.notes, note))
    if rule.settings.get("missing_outcome") == "weight":
        trial = weight_for_dropout(trial)
    return complete_outcomes(trial)


def _with_allocation(trial: Trial, chance: Any) -> Trial:
    """Take over the fit's known propensity, unless these arms were plainly allocated otherwise."""
    propensity = read_propensity(chance, trial.arms, True, len(trial))
    if isinstance(chance, float):
        stated = f"{chance:g}"
    else:
        stated = in_words([f"{share:.3g} for {arm}" for arm, share in chance.items()])
    if not _could_be_randomised(trial, propensity[0]):
        note = f"These arms do not match the fit's propensity of {stated}, so it was estimated."
        return replace(trial, notes=(*trial.notes, note))
    note = (
        f"The propensity is taken to be {stated}, as at the fit. If these patients were "
        "allocated otherwise, give their propensity, or '' to estimate it."
    )
    return replace(
        trial,
        propensity=propensity,
        sources=trial.sources | {"propensity": chance},
        notes=(*trial.notes, note),
    )


def _could_be_randomised(trial: Trial, chances: Array) -> bool:
    """Score tests that each arm's share is its chance, and that no covariate predicts the arm."""
    units = independent_units(trial)[0]
    tested = [1] if len(chances) == 2 else range(len(chances))  # of two arms, one says it all
    for arm in tested:
        terms = ((trial.arm == arm) - chances[arm])[:, None] * trial.features
        totals = pd.DataFrame(terms).groupby(units).sum().to_numpy()
        for part in (totals[:, :1], totals):
            solution, _, rank, _ = np.linalg.lstsq(part, np.ones(len(part)), rcond=None)
            if chdtrc(rank, (part @ solution).sum()) < _UNLIKELY / len(tested):
                return False
    return True


def score_rule(rule: Rule, X: Any, y: Any, **rows: Any) -> float:
    """The doubly robust mean benefit under the rule, net of its cost.

    The nuisance models depend on the rows alone, so every candidate meets the same yardstick.
    """
    return _value(*read_fresh(rule, X, {"y": y, **rows}))


class PipelineScorer:
    """A search's `scoring` that adjusts for every column of X, even those that a pipeline drops."""

    def __call__(self, pipeline: Pipeline, X: Any, y: Any, **rows: Any) -> float | DritrError:
        try:
            rule = final_estimator(pipeline).rule_
            trial, _, scores = read_through(rule, pipeline, X, {"y": y, **rows})
            return _value(trial, scores)
        except DritrError as error:
            return error  # raised, it would become NaN; returned, it stops the search

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        for role in _COLUMN_ROLES:
            request.score.add_request(param=role, alias=True)
        return request


def _value(trial: Trial, scores: Array) -> float:
    rewards = find_rewards(trial, seed=0).scores
    assert rewards is not None
    chosen = rewards[np.arange(len(trial)), scores.argmax(axis=1)]
    return float(np.average(chosen, weights=trial.weights))


def _fitted_covariates(rule: Rule, frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    for covariate in rule.covariates:
        get_column(frame, covariate.name, "Covariate")
    present = {name: get_column(frame, name) for name in rule.columns if has_column(frame, name)}
    categories = {c.name: "category" for c in rule.covariates if c.kind == "category"}
    absent = [name for name in rule.columns if name not in present]
    note = f"These covariates of the fit are absent, and were not adjusted for: {listing(absent)}."
    return pd.DataFrame(present, frame.index).astype(categories), (note,) if absent else ()
