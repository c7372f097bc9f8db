"""From the arguments of `fit` to a validated `Trial`."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.checks import check_flag
from dritr_models.core.errors import InputError
from dritr_models.core.space import Arms
from dritr_models.data import by_arm, survival
from dritr_models.data.arms import check_arms, read_arms
from dritr_models.data.cells import read_complete, read_labels, read_numbers, row_name
from dritr_models.data.encoding import Encoding, learn_encoding
from dritr_models.data.inputs import Fitted, Inputs, Sources, check_target_codes, read_inputs
from dritr_models.data.leaks import refuse_outcome_copies
from dritr_models.data.outcomes import check_varies, read_outcome
from dritr_models.data.overlap import check_given_propensity
from dritr_models.data.repeats import refuse_repeated_patients
from dritr_models.data.tables import get_column
from dritr_models.data.trial import Trial
from dritr_models.data.whole_table import WholeTable

MAX_GROUPS = 200
_FEWEST_IN_ARM, _FEWEST_IN_ONE_OF_MANY = 2, 5
"""Among many labels, one that so few rows have is more likely a typing error than an arm."""


def read_trial(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    status: Any = None,
    horizon: float | None = None,
    measure: str = "rmst",
    propensity: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    effect: Any = None,
    rewards: Any = None,
    cost: Any = 0.0,
    arms: Sequence[Any] | None = None,
    higher_is_better: bool = True,
    terms: Sequence[str] = (),
    is_linear: bool = True,
    order_matters_for: str | None = None,
    encoding: Encoding | None = None,
    groups: Mapping[str, bool] | None = None,
    must_vary: bool = True,
    missing_codes: Any = None,
    fitted: Fitted | None = None,
) -> Trial:
    """Validate the user's inputs. Each is one value per row, or the name of a column of `X`.

    The encoding is learned from the usable rows, unless one is given. `groups` names columns of
    `X` whose groups are to be compared, each with whether it is a covariate too. A constant
    outcome is refused, unless the rows only judge a rule and `must_vary` is False. Rows for a
    `fitted` rule take its missing codes. `clusters=""` says that each row is a different patient.

    With a `status`, `y` is a censored time, and `nuisance.censoring.complete_outcomes` comes next.
    """
    higher_is_better = check_flag("higher_is_better", higher_is_better)
    has_ready = _check_ready(y, treatment, effect, rewards)
    y, status = survival.split_structured(y, status)
    status = None if isinstance(status, str) and not status else status
    survival.check_measure(status, horizon, measure)
    if status is not None and (y is None or treatment is None):
        raise InputError("status= goes with the times and arms: fit(X, time, treatment=...).")
    are_different = isinstance(clusters, str) and not clusters
    given = {"y": y, "treatment": treatment, "sample_weight": sample_weight, "effect": effect}
    given |= {"clusters": None if are_different else clusters}
    given |= {"propensity": propensity, "rewards": rewards, "status": status}
    inputs = read_inputs(X, given, encoding, missing_codes, fitted)
    frame, codes = _split_groups(inputs.covariates, groups or {})
    columns, is_learned, index = inputs.columns, encoding is None, frame.index

    arm, notes = np.broadcast_to(np.intp(-1), len(frame)), list[str]()
    if treatment is not None:
        reason = order_matters_for or _order_matters_for(propensity, effect, rewards, columns)
        labels, arm, notes = read_arms(columns["treatment"], arms, reason)
    else:
        labels = check_arms(list(inputs.by_arm.get("rewards", (0, 1))) if arms is None else arms)
    usable = arm >= 0 if treatment is not None else np.ones(len(frame), dtype=bool)
    outcome, lost = np.broadcast_to(np.nan, len(frame)), np.zeros(len(frame), dtype=bool)
    if y is not None:
        outcome = read_outcome(columns["y"], usable, inputs.is_real(columns["y"].name))
        values = {"y": outcome}
        if status is not None:
            values["status"] = survival.read_status(columns["status"], usable)
        for role, read in values.items():
            if (missing := usable & np.isnan(read)).any():
                notes.append(_note_lost(missing, arm, labels, columns[role].name))
                usable, lost = usable & ~missing, lost | missing
    if sample_weight is not None:
        usable[usable] = _read_weights(columns["sample_weight"][usable]) > 0
    rows, table = np.flatnonzero(usable), None
    if len(rows) < len(frame):
        table = _whole_table(frame, arm, lost, usable, columns.get("sample_weight"), codes)
        codes = {name: values[rows] for name, values in codes.items()}
        frame, outcome, arm, inputs = frame.iloc[rows], outcome[rows], arm[rows], inputs.take(rows)
        columns = inputs.columns
    if not len(rows) or treatment is not None:
        _check_arm_sizes(arm, labels, notes, is_fit=must_vary)

    follow_up = None
    if status is not None:
        events = values["status"][rows]
        if must_vary:
            survival.check_any_event(events, columns["status"].name)
        follow_up = survival.read_follow_up(columns["y"], events, arm, labels, horizon, measure)
        if must_vary:
            survival.check_measure_varies(follow_up)
    if rewards is not None and y is None and is_learned and not higher_is_better:
        notes.append("Larger rewards are taken as better. If smaller ones are, negate them.")
    if must_vary and is_learned and not has_ready:
        check_varies(outcome, columns["y"].name)
    weights = None if sample_weight is None else _read_weights(columns["sample_weight"])
    if encoding is None:
        real = set(filter(inputs.is_real, frame.columns))
        encoding, features, more = learn_encoding(frame, weights, terms, real, is_linear)
    else:
        check_target_codes(frame, encoding, inputs)
        features, more = encoding.transform(frame)
    if must_vary and is_learned and y is not None:
        for role, read in values.items():
            refuse_outcome_copies(frame, encoding, read[rows], columns[role].name)
    units = np.arange(len(rows)) if are_different else None
    known = None
    if propensity is not None:
        chances = inputs.by_arm.get("propensity", columns.get("propensity", propensity))
        known = by_arm.read_propensity(chances, labels, by_arm.is_labelled(propensity), len(rows))
    trial = Trial(
        encoding=encoding,
        features=features,
        outcome=np.array(outcome) if follow_up is None else follow_up.outcome,
        arm=arm,
        weights=np.ones(len(rows)) if weights is None else weights / weights.mean(),
        propensity=known,
        rewards=_read_ready(
            inputs, labels, by_arm.is_labelled(rewards), higher_is_better, len(rows)
        ),
        costs=by_arm.read_costs(cost, labels, frame),
        clusters=_read_clusters(columns["clusters"]) if "clusters" in columns else units,
        rows=rows,
        arms=labels,
        higher_is_better=higher_is_better,
        sources=_sources(inputs, propensity, status),
        notes=(*notes, *more),
        groups=codes,
        table=table,
        missing_codes=inputs.missing_codes,
        labels=index,
        follow_up=follow_up,
    )
    if clusters is None and is_learned and y is not None and treatment is not None:
        refuse_repeated_patients(trial.plain_features, encoding.names, arm, outcome)
    if measure == "survival" and np.abs(trial.costs).max() > 1:
        raise InputError(
            "With measure='survival', a cost is a chance from 0 to 1: give 0.05 for five "
            "percentage points."
        )
    if known is not None and treatment is not None:
        check_given_propensity(trial, known)
    return trial


def _check_ready(y: Any, treatment: Any, effect: Any, rewards: Any) -> bool:
    """Whether the user brings estimates of their own, in place of outcomes."""
    if effect is not None and rewards is not None:
        raise InputError("Give rewards= or effect=, not both: one would be ignored.")
    if effect is None and rewards is None and (y is None or treatment is None):
        raise InputError("Give the outcome y and each patient's arm: fit(X, y, treatment=...).")
    return effect is not None or rewards is not None


def _order_matters_for(
    propensity: Any, effect: Any, rewards: Any, columns: dict[str, pd.Series]
) -> str | None:
    is_even = isinstance(propensity, Real) and (
        propensity == 0.5 or len(read_labels(columns["treatment"]).keys) > 2
    )
    if propensity is not None and not is_even and not by_arm.is_labelled(propensity):
        return "the given propensity"
    if rewards is not None and not by_arm.is_labelled(rewards):
        return "the columns of the rewards"
    return None if effect is None else "the sign of the given effect"


def _check_arm_sizes(arm: Index, labels: Arms, notes: list[str], *, is_fit: bool) -> None:
    counts = np.bincount(arm + 1, minlength=len(labels) + 1)[1:]
    fewest = _FEWEST_IN_ONE_OF_MANY if len(labels) > 2 and is_fit else _FEWEST_IN_ARM
    if counts.min() < fewest:
        sizes = ", ".join(f"{x!r} has {n:,}" for x, n in zip(labels, counts, strict=True))
        remedy = "Correct the label, or choose the other arms with arms= or --arm. "
        raise InputError(
            f"Each arm needs at least {fewest} usable rows, but {sizes}. "
            f"{remedy if len(labels) > 2 else ''}{' '.join(notes)}".strip()
        )


def _read_ready(
    inputs: Inputs, arms: Arms, labelled: bool, higher_is_better: bool, count: int
) -> Array | None:
    """The user's own rewards. An effect is their short form, on the outcome's scale."""
    if "effect" in inputs.columns:
        if len(arms) > 2:
            raise InputError(
                "effect= compares two arms. For more, give rewards=, a column for each."
            )
        effect = read_complete(inputs.columns["effect"])
        return np.array([np.zeros(len(effect)), effect if higher_is_better else -effect]).T
    if "rewards" in inputs.columns:
        raise InputError("rewards needs a column for each arm. For one column, use effect=.")
    if (parts := inputs.by_arm.get("rewards")) is None:
        return None
    places = by_arm.in_arm_order("rewards", parts, arms, labelled)
    return by_arm.read_table_by_arm("rewards", parts, count)[:, places]


def _sources(inputs: Inputs, propensity: Any, status: Any) -> Sources:
    sources: Sources = {role: str(column.name) for role, column in inputs.columns.items()}
    if not (isinstance(status, str) or getattr(status, "attrs", {}).get("is_named")):
        # `table.cnsr == 0` keeps the column's name, by which new rows would be read backwards.
        sources.pop("status", None)
    for role, parts in inputs.by_arm.items():
        sources[role] = {
            str(arm): str(x.name) if isinstance(x, pd.Series) else float(x)
            for arm, x in parts.items()
        }
    if isinstance(propensity, Real):
        sources["propensity"] = float(propensity)
    for column in inputs.columns.values():
        if "event" in column.attrs:  # the outcome, or the status of a time
            sources["event"] = column.attrs["event"]
    return sources


def _split_groups(
    frame: pd.DataFrame, groups: Mapping[str, bool]
) -> tuple[pd.DataFrame, dict[str, Index]]:
    """The covariates, and the group codes of each named column."""
    codes, hidden = {}, []
    for name, is_covariate in groups.items():
        column = get_column(frame, name, "The column of groups")
        labels = read_labels(column)
        if not 2 <= len(labels.keys) <= MAX_GROUPS:
            raise InputError(
                f"Column {name!r} has {len(labels.keys):,} value(s), but must name 2 to "
                f"{MAX_GROUPS} groups, such as sites or age bands."
            )
        # Codes follow the labels' order, so that the order of the rows changes nothing.
        codes[name] = np.append(np.argsort(np.argsort(labels.keys)), -1)[labels.codes]
        hidden += [] if is_covariate else [column.name]
    return frame.drop(columns=hidden) if hidden else frame, codes


def _whole_table(
    frame: pd.DataFrame,
    arm: Index,
    lost: Mask,
    usable: Mask,
    sample_weight: pd.Series | None,
    groups: dict[str, Index],
) -> WholeTable | None:
    weights = np.ones(len(frame)) if sample_weight is None else read_numbers(sample_weight)
    counted = np.flatnonzero(weights > 0)
    if len(counted) == usable.sum():
        return None
    codes = {name: values[counted] for name, values in groups.items()}
    rows = frame if len(counted) == len(frame) else frame.iloc[counted]
    return WholeTable(rows, arm[counted], lost[counted], weights[counted], codes)


def _note_lost(lost: Mask, arm: Index, arms: Arms, name: object) -> str:
    counts = [
        f"{np.sum(lost & (arm == code)):,} of {np.sum(arm == code):,} in arm {label!r}"
        for code, label in enumerate(arms)
    ]
    return f"Left out {lost.sum():,} rows with no value of {name!r}: {', '.join(counts)}."


def _read_weights(column: pd.Series) -> Array:
    weights = read_complete(column)
    if (weights < 0).any():
        raise InputError(
            f"Sample weights cannot be negative, but {column.name!r} has {weights.min():g} in "
            f"{row_name(column, int(weights.argmin()))}."
        )
    return weights


def _read_clusters(column: pd.Series) -> Index:
    codes = read_labels(column).codes
    if (codes < 0).any():
        raise InputError(
            f"The cluster {column.name!r} is missing in {row_name(column, int(codes.argmin()))}. "
            "Give that patient a cluster of their own."
        )
    if codes.max() < 3:
        raise InputError(
            f"{column.name!r} has {codes.max() + 1} cluster(s), too few to split into folds. "
            "Use at least 4 clusters, or treat the column as a covariate."
        )
    return codes
