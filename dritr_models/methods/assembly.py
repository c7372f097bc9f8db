"""Putting a method's task under its limits and edits, and its answer into a rule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.algorithms.engine import Engine
from dritr_models.core.arrays import Array
from dritr_models.core.errors import InputError
from dritr_models.core.space import RuleSpace
from dritr_models.data.arms import read_arms
from dritr_models.data.by_arm import Cap, as_setting
from dritr_models.data.survival import describe_measure
from dritr_models.data.trial import Trial
from dritr_models.formulations.capacity import RateGap
from dritr_models.formulations.editing import Edit, as_edits, edit_name
from dritr_models.formulations.edits import Bounds, Fix, LinearConstraint, Shrink, Sign
from dritr_models.formulations.patient_data import PatientData
from dritr_models.methods.cards.task import Carded, CardFit, has_card_edits
from dritr_models.methods.limits.limited import Limited
from dritr_models.methods.task import Fit, Result, Task
from dritr_models.rules.linear import Linear
from dritr_models.rules.policy import Policy
from dritr_models.rules.rule import Rule

_MOST_RATES = 20


def rate_gaps(edits: Sequence[Edit]) -> tuple[RateGap, ...]:
    return tuple(edit for edit in as_edits(edits) if isinstance(edit, RateGap))


def model_edits(edits: Sequence[Edit]) -> list[Edit]:
    return [edit for edit in as_edits(edits) if not isinstance(edit, RateGap)]


def check_edits(trial: Trial, edits: Sequence[Edit], arms: Sequence[Any] | None) -> None:
    """Refuse edits that the trial cannot serve. `arms` is as the user gave it."""
    on_coefficients = Bounds | Fix | LinearConstraint | Shrink | Sign
    is_ordered = arms is not None or len(trial.arms) == 2 or trial.arm[0] < 0
    if not is_ordered and any(isinstance(edit, on_coefficients) for edit in as_edits(edits)):
        reason = "the edits, since coefficients are measured against it"
        read_arms(pd.Series(trial.arms, name=trial.sources["treatment"]), None, reason)
    for gap in rate_gaps(edits):
        if (count := trial.groups[gap.column].max() + 1) > _MOST_RATES:
            raise InputError(
                f"A rate gap compares 2 to {_MOST_RATES} groups, but column {gap.column!r} has "
                f"{count:,} values. Name a column of groups, such as age bands."
            )


def constrain(
    task: Task[Any], trial: Trial, engine: Engine, caps: Sequence[Cap], edits: Sequence[Edit]
) -> tuple[Task[Any], Engine]:
    """The task under budgets, rate gaps and a scorecard's edits; the engine with every edit."""
    engine = replace(engine, data=cache(partial(_patient_data, trial, task)))
    if caps or rate_gaps(edits):
        task = Limited(task, trial, caps, rate_gaps(edits))
    if has_card_edits(model_edits(edits)):
        task = Carded(task, trial)
    return task, engine.with_edits(model_edits(edits), task.space)


def linear_policy(trial: Trial, space: RuleSpace, fit: Fit[Any] | None = None) -> Linear:
    """The policy of a fit, or a blank one for a model that is yet to be solved."""
    table: Array = np.zeros((len(trial.arms), space.size)) if fit is None else fit.rule
    features = [trial.encoding.features[j - 1] for j in trial.encoding.columns_of(space.names)[1:]]
    points = fit.points if isinstance(fit, CardFit) else None
    return replace(Linear.of(features, table), points=points)


def make_rule(estimator: Any, trial: Trial, policy: Policy, result: Result) -> Rule:
    """The policy, with all that is needed to apply it and to say how it was fitted."""
    settings = result.settings | {"cost": as_setting(estimator.cost, trial.arms)}
    if estimator.budget is not None:
        settings["budget"] = as_setting(estimator.budget, trial.arms)
    if estimator.missing_outcome != "drop":
        settings["missing_outcome"] = estimator.missing_outcome
    aim = result.aim
    if (times := trial.follow_up) is not None:
        settings |= {"horizon": times.horizon, "measure": times.measure}
        aim += f", where the outcome is {describe_measure(times.measure, times.horizon)}"
    return Rule(
        method=type(estimator).__name__,
        aim=aim,
        arms=trial.arms,
        higher_is_better=trial.higher_is_better,
        policy=policy,
        covariates=tuple(c for c in trial.encoding.covariates if c.name in policy.covariates),
        columns=trial.encoding.columns,
        sources=trial.sources,
        settings={
            name: "inf" if value == np.inf else value  # JSON has no infinity
            for name, value in settings.items()
        },
        edits=tuple(map(edit_name, as_edits(estimator.edits))),
        missing_codes=trial.missing_codes,
    )


def _patient_data(trial: Trial, task: Task[Any]) -> PatientData:
    pricing = task.pricing()
    return PatientData(trial, None if pricing is None else pricing.rewards)
