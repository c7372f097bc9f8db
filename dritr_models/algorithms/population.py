"""Solving a rule's worst-case problem, with any constraints that the user has added."""

import os
from dataclasses import dataclass

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.engine import Engine
from dritr_models.backends.matrix import read_model
from dritr_models.backends.verified import CheckedResult, solve_form
from dritr_models.core.arrays import Array
from dritr_models.core.errors import InputError


@dataclass(frozen=True, eq=False)
class WorstCaseSolution:
    """The worst population, and the rule's mean gain there."""

    value: float
    weights: Array
    """The density ratio at each row."""
    answer: CheckedResult


def solve_worst_case(
    model: pyo.ConcreteModel,
    solver: str | os.PathLike[str] = "auto",
    time_limit: float | None = None,
) -> WorstCaseSolution:
    """Solve a model from ``build_worst_case``. The answer is checked, and loaded into the model."""
    if not hasattr(model, "ratio"):
        raise InputError("solve_worst_case needs a model that build_worst_case returned.")
    engine = Engine.configure(solver, time_limit)
    typical_cost = float(np.abs(read_model(model).cost).mean()) or 1.0
    form = read_model(model, 1 / typical_cost)
    answer = solve_form(model, form, engine.solver, engine.clock.for_solver())
    return WorstCaseSolution(
        answer.objective, np.array([v.value for v in model.ratio.values()]), answer
    )
