"""The patients' data as a model's parameters, in original units.

Each value is looked up when it is read, so a model holds no copy of the table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array, Index
from dritr_models.data.trial import Trial

NAMES = ("patients", "x", "label", "outcome", "arm", "weight", "reward")
_DIGITS = 13
"""Undoing the standardisation spoils the digits after these, and 65 must compare as 65."""


@dataclass(frozen=True, eq=False)
class PatientData:
    """A fit's rows, and what each arm gives them if the method estimates that."""

    trial: Trial
    rewards: Array | None

    @property
    def rows(self) -> Index:
        return self.trial.rows

    @property
    def everyone(self) -> Trial:
        return self.trial.whole or self.trial

    @cached_property
    def features(self) -> dict[str, Array]:
        encoding, columns = self.trial.encoding, {}
        for j, name in enumerate(encoding.names):
            values = self.everyone.features[:, j + 1] * encoding.spread[j] + encoding.center[j]
            columns[name] = values.round(_DIGITS - math.ceil(math.log10(abs(values).max())))
        return columns

    @cached_property
    def labels(self) -> list[Any]:
        index, rows = self.trial.labels, self.everyone.rows
        return (rows if index is None else index[rows]).tolist()


def add_data(model: pyo.ConcreteModel, data: PatientData) -> None:
    """Declare what the method has. In a fold, the other folds' outcomes are out of reach."""
    trial, everyone = data.trial, data.everyone

    def declare(name: str, doc: str, of: Trial, read: Callable[..., Any], *more: Any) -> None:
        def look_up(_: Any, i: int, *keys: Any) -> Any:
            value = read(int(of.rows.searchsorted(i)), *keys)
            return value.item() if isinstance(value, np.generic) else value

        if name not in vars(model):  # an edit or a method may have taken the name
            index = patients if of is everyone else of.rows.tolist()
            param = pyo.Param(index, *more, default=look_up, within=pyo.Any, doc=doc)
            model.add_component(name, param)

    patients = pyo.Set(initialize=everyone.rows.tolist(), dimen=1, doc="every usable row")
    if "patients" not in vars(model):
        model.patients = patients
    names, arms = list(trial.encoding.names), trial.arms
    declare("x", "features in original units", everyone, lambda j, x: data.features[x][j], names)
    declare("label", "the row's index in the table", everyone, lambda j: data.labels[j])
    declare("weight", "sampling weights, with mean 1", trial, trial.weights.__getitem__)
    if not np.isnan(trial.outcome[0]):
        declare("outcome", "the outcome as recorded", trial, trial.outcome.__getitem__)
    if trial.arm[0] >= 0:
        declare("arm", "the arm that the patient got", trial, lambda j: arms[trial.arm[j]])
    if (rewards := data.rewards) is not None:
        doc = "what each arm gives, net of its cost"
        declare("reward", doc, trial, lambda j, arm: rewards[j, arms.index(arm)], model.arms)
