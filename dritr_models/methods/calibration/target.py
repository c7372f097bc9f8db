"""A source trial with the sample of the patients to be treated."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.data.arms import read_arms
from dritr_models.data.by_arm import is_labelled
from dritr_models.data.trial import Trial
from dritr_models.methods.calibration.path import RulePath, with_costs
from dritr_models.nuisance.censoring import complete_outcomes
from dritr_models.nuisance.dropout import weight_for_dropout
from dritr_models.nuisance.shift import read_target

TARGET_INPUTS = (
    "target", "target_y", "target_treatment", "target_propensity", "target_weight", "target_status",
)  # fmt: skip


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetedTrial(Trial):
    """A source trial that brings its target along, into folds and resamples too."""

    target: Trial
    path: RulePath | None = None
    """The path of the whole source, if it was traced earlier."""


def with_target(
    source: Trial, inputs: Mapping[str, Any], *, arms: Any, cost: Any, weighs_dropout: bool
) -> TargetedTrial:
    """Read the target from the `TARGET_INPUTS`. `arms` and `cost` are as the user gave them."""
    table, y, treatment, propensity, *rest = (_unwrapped(inputs.get(x)) for x in TARGET_INPUTS)
    is_even = isinstance(propensity, Real) and (propensity == 0.5 or len(source.arms) > 2)
    if not (propensity is None or is_even or is_labelled(propensity)):
        # The source's labels may have been put in order by the alphabet alone.
        read_arms(pd.Series(source.arms, name="treatment"), arms, "the target's propensity")
    target = with_costs(read_target(source, table, y, treatment, propensity, *rest), table, cost)
    if weighs_dropout:
        target = weight_for_dropout(target)
    parts = {part.name: getattr(source, part.name) for part in fields(Trial)}
    return TargetedTrial(**parts, target=complete_outcomes(target))


def check_target_is_whole(fold_size: int, inputs: Mapping[str, Any]) -> None:
    """scikit-learn cuts every argument that is as long as X, and leaves no sign of that."""
    if cut := [name for name in TARGET_INPUTS if np.shape(inputs[name])[:1] == (fold_size,)]:
        raise InputError(
            f"Cross-validation cuts whatever is as long as X into folds, and may have cut "
            f"{listing(cut)}. To keep each whole, put it in a tuple of one: target=(table,)."
        )


def _unwrapped(values: Any) -> Any:
    return values[0] if isinstance(values, tuple) and len(values) == 1 else values
