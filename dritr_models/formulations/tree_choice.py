"""The condensed model of a tree: a choice among some questions, with each node's rows summed."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array, Index
from dritr_models.core.trees import Branch, Node, Question, TreeProblem
from dritr_models.formulations.rule_block import linear


@dataclass(eq=False)
class Place:
    """A node that some answers lead to. The model numbers places, and the questions at each."""

    number: int
    rows: Index
    sides: dict[Question, tuple["Place", "Place"]] = field(default_factory=dict)


def find_places(problem: TreeProblem, trees: Iterable[Node]) -> list[Place]:
    """The nodes of these trees, merged as far as their questions agree. The root comes first."""
    places = [Place(0, np.arange(len(problem.weights)))]
    waiting = [(places[0], tree) for tree in trees]
    while waiting:
        place, node = waiting.pop()
        if not isinstance(node, Branch):
            continue
        if node.question not in place.sides:
            yes = problem.answers(node.question, place.rows)
            sides = Place(len(places), place.rows[yes]), Place(len(places) + 1, place.rows[~yes])
            place.sides[node.question] = sides
            places += sides
        waiting += zip(place.sides[node.question], (node.yes, node.no), strict=True)
    return places


def build_choice(problem: TreeProblem, places: list[Place], goals: Array) -> pyo.ConcreteModel:
    """With each place's sums over its rows::

    min   worst
    s.t.  sum_p,a goal[p, a] * leaf[p, a] <= worst                           goals
          sum_a leaf[p, a] + sum_q split[p, q] = the split above p, or 1     role[p]
          sum_p,a share[p, a] * leaf[p, a] <= most                           limits
          sum_p,a leaf[p, a] <= max_leaves                                   limits
    """
    model, arms = pyo.ConcreteModel(name="condensed tree"), range(len(problem.arms))
    model.leaf = pyo.Var(range(len(places)), arms, domain=pyo.Binary)
    model.split = pyo.Var(
        [(p.number, q) for p in places for q in range(len(p.sides))], domain=pyo.Binary
    )
    above = {
        side.number: model.split[p.number, q]
        for p in places
        for q, sides in enumerate(p.sides.values())
        for side in sides
    }
    model.role, model.limits = pyo.ConstraintList(), pyo.ConstraintList()
    for place in places:
        p = place.number
        roles = [model.leaf[p, a] for a in arms]
        roles += [model.split[p, q] for q in range(len(place.sides))]
        model.role.add(linear([1.0] * len(roles), roles) == above.get(p, 1))
        for a in arms:
            is_barred = problem.barred is not None and problem.barred[place.rows, a].any()
            if is_barred or (p == 0 and problem.first is not None):
                model.leaf[p, a].setub(0)
    leaves = list(model.leaf.values())
    for limit in problem.limits:
        shares = np.outer([limit.shares[p.rows].sum() for p in places], limit.arms)
        model.limits.add(linear(shares.ravel().tolist(), leaves) <= limit.most)
    if problem.max_leaves is not None:
        model.limits.add(pyo.quicksum(leaves) <= problem.max_leaves)
    model.worst, model.goals = pyo.Var(), pyo.ConstraintList()
    sums = np.hstack([goals.take(p.rows, axis=1).sum(axis=1) for p in places])
    for row in (sums / (abs(sums).max() or 1.0)).tolist():
        model.goals.add(linear([*row, -1.0], [*leaves, model.worst]) <= 0)
    model.objective = pyo.Objective(expr=model.worst)
    return model


def read_choice(model: pyo.ConcreteModel, place: Place, arm_count: int) -> Node:
    """The tree at and below a place, in a solved model."""
    for q, (question, sides) in enumerate(place.sides.items()):
        if model.split[place.number, q].value > 0.5:
            return Branch(question, *(read_choice(model, side, arm_count) for side in sides))
    return int(np.argmax([model.leaf[place.number, a].value for a in range(arm_count)]))
