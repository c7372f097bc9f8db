"""Models whose AtMost and IntegerPoints have no integer left to choose, and the way back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.problems import ConvexProblem
from dritr_models.core.risk import RampRisk
from dritr_models.formulations.convex import build_convex
from dritr_models.formulations.edits import AtMost, IntegerPoints
from dritr_models.formulations.exact import build_exact
from dritr_models.formulations.joint import build_joint

CardEdit = AtMost | IntegerPoints


@dataclass(frozen=True, repr=False)
class Held:
    """An edit with its integers fixed at `values` or, without any, free to be fractional."""

    edit: CardEdit
    values: Mapping[Any, int] | None = None

    def __call__(self, model: pyo.ConcreteModel) -> None:
        for key, variable in self.edit.add_to(model).items():
            bounds, variable.domain = variable.bounds, pyo.Reals
            variable.bounds = bounds
            if self.values is not None:
                variable.fix(self.values[key])
        if self.values is not None:
            self.edit.hold(model, self.values)

    def __repr__(self) -> str:
        return repr(self.edit)


def unedited(model: pyo.ConcreteModel) -> pyo.ConcreteModel:
    """The same problem in the same form, written afresh with no edit."""
    problem, form = model.origin.problem, model.origin.form
    if isinstance(problem, ConvexProblem):
        fresh = build_convex(problem)
        fresh.name = fresh.origin.form = form
        for name in ("eta", "lam"):
            if name in vars(model):
                fresh.add_component(name, pyo.Param(initialize=pyo.value(vars(model)[name])))
        return fresh
    theta = np.array([variable.value or 0.0 for variable in model.theta.values()])
    if form == "joint":
        return build_joint(RampRisk.at(problem, theta))
    return build_exact(problem, theta)
