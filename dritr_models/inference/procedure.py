"""A whole fitting procedure, tuning and edits included, that can be rerun on some of its rows."""

import inspect
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrWarning, InputError
from dritr_models.data.encoding import Encoding
from dritr_models.data.rules import Rule
from dritr_models.data.tables import get_column
from dritr_models.data.trial import Trial

_YARDSTICK = ("cost", "budget", "tau", "higher_is_better", "arms")
"""The parameters that say what a good rule is."""


@dataclass(frozen=True, eq=False)
class Procedure:
    """An estimator and its trial."""

    estimator: Any
    trial: Trial
    table: Any = None
    """For a pipeline or a search, the covariates of the trial's rows as the user gave them."""
    target: dict[str, Any] = field(default_factory=dict)
    """For a pipeline or a search, the arguments that describe a target sample."""

    @classmethod
    def read(cls, estimator: Any, X: Any, y: Any, arguments: dict[str, Any]) -> Self:
        """Take the arguments of the estimator's `fit`."""
        core = innermost(estimator)
        taken = list(inspect.signature(core.fit).parameters)[2:]
        if unknown := [name for name in arguments if name not in taken]:
            raise InputError(
                f"cross_evaluate has no argument {listing(unknown)}. It takes folds, tau, level, "
                f"external_effect, random_state, n_jobs, and those of fit: {', '.join(taken)}."
            )
        _check_one_yardstick(estimator, core)
        if arguments.get("target") is not None:
            _check_target_is_transformed(estimator)
        trial = core.read(X, y, **arguments)
        if core is estimator:
            return cls(estimator, trial)
        target = {name: x for name, x in arguments.items() if name.startswith("target")}
        inputs = {name: x for name, x in arguments.items() if name not in target}
        table = take_named_columns(X, {"y": y, **inputs})[0]
        table = table if isinstance(table, pd.DataFrame) else np.asarray(table)
        return cls(estimator, trial, table.take(trial.rows, axis=0), target)

    def refit(self, rows: Index) -> Array:
        """Every row's score under the rule fitted on `rows`, which may repeat."""
        part = self.trial.take(rows)
        if self.table is None:
            rule = clone(self.estimator).fit_trial(part).rule_
            return encoded_scores(rule, part.encoding, self.trial.features)
        table = self.table.take(np.unique(rows), axis=0)
        with sklearn.config_context(enable_metadata_routing=True), warnings.catch_warnings():
            warnings.simplefilter("ignore", DritrWarning)  # the whole trial's notes cover these
            fitted = clone(self.estimator).fit(table, part.outcome, **self._routed(part))
            return np.asarray(fitted.decision_function(self.table))

    def _routed(self, part: Trial) -> dict[str, Any]:
        """The row inputs of `part`, for the public `fit` of a pipeline or a search."""
        constant = part.sources.get("propensity")
        given = {
            "treatment": np.array(part.arms, dtype=object)[part.treated.astype(np.intp)],
            "propensity": constant if isinstance(constant, float) else part.propensity,
            "sample_weight": part.weights if np.ptp(part.weights) else None,
            "clusters": part.clusters,
            "effect": part.effect,
            **self.target,
        }
        if get_routing_for_object(self.estimator).consumes("fit", ["groups"]):
            given["groups"] = part.clusters
        return {name: values for name, values in given.items() if values is not None}


def innermost(estimator: Any) -> Any:
    """The estimator itself, or the one inside a pipeline or a search."""
    is_estimator = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    for candidate in (estimator, *estimator.get_params().values()) if is_estimator else ():
        if hasattr(candidate, "fit_trial"):
            return candidate
    raise InputError(
        "cross_evaluate refits an estimator such as DRITR(), or a Pipeline or GridSearchCV around "
        f"one; got {type(estimator).__name__}. For a fixed rule and fresh data, use evaluate."
    )


def final_estimator(fitted: Any) -> Any:
    """The fitted estimator at the end of any searches and pipelines."""
    fitted = getattr(fitted, "best_estimator_", fitted)
    return final_estimator(fitted[-1]) if isinstance(fitted, Pipeline) else fitted


def _check_one_yardstick(estimator: Any, core: Any) -> None:
    own, searched = core.get_params(), set[str]()
    for name, values in _searched(estimator):
        searched.add(name.rpartition("__")[2])
        for rival in values if np.iterable(values) else ():
            if hasattr(rival, "fit_trial"):  # the search swaps the whole estimator
                theirs = rival.get_params()
                searched |= {k for k in _YARDSTICK if repr(theirs.get(k)) != repr(own.get(k))}
    if changed := [name for name in _YARDSTICK if name in searched]:
        raise InputError(
            f"The search varies {listing(changed)}, which says what a good rule is, so its "
            "candidates have no common measure. Set it on the estimator, one value at a time."
        )


def _searched(estimator: Any) -> Iterator[tuple[str, Any]]:
    for name, space in estimator.get_params().items():
        if name.rpartition("__")[2] in ("param_grid", "param_distributions"):
            for grid in [space] if isinstance(space, dict) else space:
                yield from grid.items()


def _check_target_is_transformed(estimator: Any) -> None:
    for part in (estimator, *estimator.get_params().values()):
        transforms = isinstance(part, Pipeline) and len(part) > 1 and hasattr(part[-1], "fit_trial")
        if transforms and "target" not in (getattr(part, "transform_input", None) or ()):
            raise InputError(
                "This Pipeline would transform X but not target=. Build it with "
                "transform_input=['target'], or transform both first."
            )


def take_named_columns(X: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Move the inputs that name a column out of `X`, so that no transformer sees them."""
    named = {role: get_column(X, name) for role, name in inputs.items() if isinstance(name, str)}
    return X.drop(
        columns=[column.name for column in named.values()]
    ) if named else X, inputs | named


def encoded_scores(rule: Rule, encoding: Encoding, features: Array) -> Array:
    """The rule's score for rows in the encoding that it was fitted with."""
    coef = rule.coef.reindex(list(encoding.names), fill_value=0.0).to_numpy()
    theta = np.append(rule.intercept + coef @ encoding.center, coef * encoding.spread)
    return features @ theta
