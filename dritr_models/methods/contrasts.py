"""The regression that A-learning and Q-learning share: a baseline, and each arm's contrast."""

from collections.abc import Iterable

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.design import Design, redundant_columns
from dritr_models.core.space import RuleSpace
from dritr_models.data.trial import Trial

IDLE_LASSO = 1e-3
"""A lasso weight, however small, holds a column at zero that adds nothing to the fit."""


def contrast_design(
    space: RuleSpace, features: Array, centred: Array, baseline: Array, scale: Array | None = None
) -> Design:
    """`centred` is the arms' indicators less their chances. Each row is divided by `scale`."""
    factors = space.contrasts.T @ centred.T
    if scale is None:
        return Design.of(*((features, factor) for factor in factors), (baseline, None))
    return Design.of(*((features, factor / scale) for factor in factors), (baseline, 1 / scale))


def baseline_names(trial: Trial, columns: Iterable[int]) -> tuple[str, ...]:
    names = ("intercept", *trial.encoding.names)
    return tuple(f"baseline {names[j]}" for j in columns)


def idle_columns(design: Design, space: RuleSpace) -> Index:
    """Columns that add nothing. The baseline has first claim, so no effect is invented."""
    intercepts = np.arange(0, space.rule_width, space.size)
    order = np.r_[space.rule_width, intercepts, space.rule_width + 1 : design.width, space.slopes]
    return np.sort(order[redundant_columns(design, order)])


def note_idle(space: RuleSpace, idle: Index) -> tuple[str, ...]:
    names = ("intercept", *space.names)
    unknown = dict.fromkeys(names[j % space.size] for j in idle if j < space.rule_width)
    note = f"One arm has too few rows to estimate, so left at 0: {', '.join(unknown)}."
    return (note,) if unknown else ()
