"""Solving a model that is in the user's hands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyomo.environ as pyo

from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.forms import rule_of, solve_built
from dritr_models.algorithms.record import aim_of, with_record
from dritr_models.backends.catalogue import Option, find_solver
from dritr_models.formulations.history import has_edited_loss
from dritr_models.formulations.tree import TreeOrigin
from dritr_models.rules.rule import Rule

Options = Mapping[str, Option] | None


def solve(
    model: pyo.ConcreteModel,
    solver: Any = "auto",
    time_limit: float | None = None,
    *,
    solver_options: Options = None,
    verbose: bool = False,
) -> Rule:
    """Solve a model from ``build_model``, with any changes made by hand, and return its rule.

    The answer is checked, and loaded into the model. The rule's ``solution`` says how it was found.
    """
    solver = find_solver(solver, solver_options, verbose)
    if isinstance(getattr(model, "tree", None), TreeOrigin):
        from dritr_models.methods.trees.task import solve_tree  # it loads scikit-learn

        return solve_tree(model, solver, time_limit)
    point, engine = solve_built(model, solver, time_limit)
    assert point.answer is not None
    return recorded_rule(model, point, engine, point.answer.objective)


def recorded_rule(
    model: pyo.ConcreteModel, point: Iterate, engine: Engine, objective: float
) -> Rule:
    """The rule of a solved model, with its shadow prices and an aim that is still true."""
    rule = rule_of(model, point, engine, objective)
    assert rule.solution is not None
    aim = aim_of(rule.aim, has_edited_loss(model))
    return replace(rule, aim=aim, solution=with_record(rule.solution, point))
