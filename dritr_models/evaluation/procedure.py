"""A whole fitting procedure, tuning and edits included, that can be rerun on some of its rows."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import listing, seed_from
from dritr_models.core.errors import InputError
from dritr_models.core.quiet import quietly
from dritr_models.data.tables import as_frame, get_column
from dritr_models.data.trial import Trial
from dritr_models.nuisance.censoring import complete_outcomes
from dritr_models.rules.rule import Rule

_YARDSTICK = ("cost", "budget", "tau", "higher_is_better", "arms", "horizon", "measure")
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
        named = [x for name, x in arguments.items() if name not in target]
        table = _take_rows(_without_named_columns(X, each_part([y, *named])), trial.rows)
        whole = {name: _kept_whole(x) for name, x in target.items()}
        return cls(_accepting_weights(estimator), trial, table, whole)

    def refit(self, rows: Index) -> Array:
        """Every row's scores under the rule fitted on `rows`, which may repeat."""
        return self.rule_and_scores(rows)[1]

    def rule_and_scores(self, rows: Index) -> tuple[Rule, Array]:
        part = self.trial.take(rows)
        if self.table is None:
            if part.follow_up is not None:  # or the other rows' events would reach the rule
                seed = seed_from(self.estimator.random_state)
                part = complete_outcomes(part, self.estimator.survival_model, seed)
            rule = clone(self.estimator).fit_trial(part).rule_
            return rule, rule.policy.encoded_scores(part.encoding, self.trial.features)
        table = _take_rows(self.table, np.unique(rows))
        with sklearn.config_context(enable_metadata_routing=True), quietly():
            inputs = self._routed(part) | {"y": part.recorded}
            index = table.index if isinstance(table, pd.DataFrame) else None
            for by_arm in inputs.values():
                if isinstance(by_arm, pd.DataFrame) and index is not None:
                    by_arm.index = index
            for role in ("y", "treatment"):  # missing_codes may know them by name
                inputs[role] = pd.Series(inputs[role], index, name=part.sources.get(role))
            fitted = clone(self.estimator).fit(table, inputs.pop("y"), **inputs)
            scores = np.asarray(fitted.decision_function(self.table))
        scores = scores if scores.ndim == 2 else np.outer(scores, [0.0, 1.0])
        return final_estimator(fitted).rule_, scores

    def _routed(self, part: Trial) -> dict[str, Any]:
        """The row inputs of `part`, for the public `fit` of a pipeline or a search."""
        constant = part.sources.get("propensity")
        given = {
            "treatment": np.array(part.arms, dtype=object)[part.arm],
            "status": None if part.follow_up is None else part.follow_up.event,
            "propensity": constant
            if isinstance(constant, float)
            else _by_arm(part, part.propensity),
            "sample_weight": part.weights if np.ptp(part.weights) else None,
            "clusters": part.clusters,
            "rewards": _by_arm(part, part.rewards),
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


def transforms(estimator: Any) -> bool:
    """Whether a pipeline changes the covariates before the rule sees them."""
    return any(
        isinstance(part, Pipeline) and len(part) > 1 and hasattr(part[-1], "fit_trial")
        for part in (estimator, *estimator.get_params().values())
    )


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
        is_piped = isinstance(part, Pipeline) and len(part) > 1 and hasattr(part[-1], "fit_trial")
        if is_piped and "target" not in (getattr(part, "transform_input", None) or ()):
            raise InputError(
                "This Pipeline would transform X but not target=. Build it with "
                "transform_input=['target'], or transform both first."
            )


def _by_arm(trial: Trial, table: Array | None) -> pd.DataFrame | None:
    return None if table is None else pd.DataFrame(table, columns=list(trial.arms))


def _kept_whole(values: Any) -> Any:
    """A search cuts whatever is as long as X into folds, which a tuple of one never is."""
    is_wrapped = isinstance(values, tuple) and len(values) == 1
    return values if is_wrapped or values is None or np.isscalar(values) else (values,)


def _accepting_weights(estimator: Any) -> Any:
    """A copy whose steps and scorers use weights, unless the user has told them not to.

    A resample's repeats arrive as weights, and scikit-learn refuses them while any step that could
    use them has not said whether it will.
    """
    copy = deepcopy(clone(estimator))  # a clone shares its frozen steps
    with sklearn.config_context(enable_metadata_routing=True):
        for part in _parts(copy):
            # A step's own requests, without those of anything that it passes metadata on to.
            kind = BaseEstimator if isinstance(part, BaseEstimator) else type(part)
            request = kind.get_metadata_routing(part)
            for method in ("fit", "score") if isinstance(request, MetadataRequest) else ():
                if getattr(request, method).requests.get("sample_weight", False) is None:
                    getattr(part, f"set_{method}_request")(sample_weight=True)
    return copy


def _parts(thing: Any) -> Iterator[Any]:
    """Every estimator and scorer within `thing`, a search's candidates among them."""
    if isinstance(thing, dict | list | tuple):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from _parts(item)
    elif hasattr(thing, "get_metadata_routing") and not isinstance(thing, type):
        yield thing
        if hasattr(thing, "get_params"):
            yield from _parts(thing.get_params(deep=False))


def each_part(inputs: Iterable[Any]) -> list[Any]:
    """Row inputs, with any mapping by arm taken apart."""
    return [part for x in inputs for part in (x.values() if isinstance(x, Mapping) else [x])]


def is_frame(table: Any) -> bool:
    """Whether this is a pandas or polars table. Each goes to a pipeline as it is."""
    return isinstance(table, pd.DataFrame) or hasattr(table, "get_column")


def _without_named_columns(X: Any, inputs: list[Any]) -> Any:
    """Take the inputs that name a column out of `X`, so that no transformer sees them."""
    if isinstance(X, dict) or (hasattr(X, "to_pandas") and not is_frame(X)):
        X = as_frame(X)
    if not is_frame(X):
        return X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)
    frame = as_frame(X)
    named = [get_column(frame, name).name for name in inputs if isinstance(name, str) and name]
    return X[[x for x in X.columns if str(x) not in named]] if named else X


def _take_rows(table: Any, rows: Index) -> Any:
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
