"""The full model of a tree: binary questions, and a flow for each patient (Jo et al. 2021)."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array
from dritr_models.core.errors import InputError
from dritr_models.core.trees import Branch, Node, Question, TreeProblem
from dritr_models.data.features import Covariate
from dritr_models.formulations.history import State, differences, history_of, read_state
from dritr_models.formulations.rule_block import linear
from dritr_models.rules.rule import Rule

MAX_FLOWS = 300_000
"""Rows, times nodes, times arms. Pyomo needs about 20 seconds and a gigabyte for so many."""


@dataclass(eq=False)
class TreeOrigin:
    """What a tree's model was built from. Each carries one as ``model.tree``."""

    problem: TreeProblem
    rule: Rule | None = None
    """The rule whose tree a solution replaces. Set on models that users receive."""
    covariates: tuple[Covariate, ...] = ()
    built: State = field(default_factory=dict, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TreeOrigin":
        return replace(self, built={})  # a clone's parts are its own, so nothing is assumed of them


def is_only_narrowed(model: pyo.ConcreteModel) -> bool:
    """Whether the edits have left the objective and every built constraint as they were."""
    built, now = model.tree.built, read_state(model)
    changed = differences(built, now).items()
    is_kept = all(key not in built or facts.part.ctype is pyo.Var for key, facts in changed)
    return bool(built) and built.keys() <= now.keys() and is_kept


def count_flows(problem: TreeProblem) -> int:
    return len(problem.weights) * (2 ** (problem.depth + 1) - 1) * len(problem.arms)


def build_tree(problem: TreeProblem) -> pyo.ConcreteModel:
    """The model before any edit. Node 1 is the root; node t has the yes side 2t and no side 2t + 1.

    With r(i, j) the rank of row i's value of covariate j, and reach(i, t) the sum of `gets` at and
    below node t::

        sum_j asks[t, j] + sum_a leaf[t, a] = sum_j asks[t // 2, j], or 1     role[t]
        yes[t, j, r] <= yes[t, j, r - 1], or for a category asks[t, j]         nested[t, j, r]
        reach(i, 1) = 1                                                        arrives[i]
        reach(i, 2t) <= sum_j yes[t, j, r(i, j)]                               follows[i, 2t]
        reach(i, 2t + 1) <= sum_j (asks[t, j] - yes[t, j, r(i, j)])            follows[i, 2t + 1]
        gets[i, t, a] <= leaf[t, a]                                            ends[i, t, a]
        sum_i,a gets[i, t, a] >= min_leaf * sum_a leaf[t, a]                   leaf_size[t]
    """
    if (flows := count_flows(problem)) > MAX_FLOWS:
        raise InputError(
            f"The full model of this tree would have {flows:,} flow variables, over the limit of "
            f"{MAX_FLOWS:,}. Use a smaller depth or fewer rows. A fit needs that model only for an "
            "edit that is a function, or a split required below the first node."
        )
    model, real = pyo.ConcreteModel(name="tree"), problem.rows.tolist()
    keys = real + list(range(-1, len(real) - len(problem.weights) - 1, -1))
    model.tree, names, arms = TreeOrigin(problem), [x.name for x in problem.axes], problem.arms
    nodes, inner = range(1, 2 ** (problem.depth + 1)), range(1, 2**problem.depth)
    model.rows = pyo.Set(initialize=real)
    model.features = pyo.Set(initialize=names, dimen=1)
    model.arms = pyo.Set(initialize=arms, dimen=1)
    model.nodes = pyo.Set(initialize=nodes)
    model.branches = pyo.Set(initialize=inner, doc="the nodes that may ask a question")
    _add_data(model, problem)
    ranks = [(t, x.name, r) for t in inner for x in problem.axes for r in range(len(x.values))]
    model.asks = pyo.Var(inner, names, domain=pyo.Binary, doc="1 if a node asks about a covariate")
    model.yes = pyo.Var(ranks, domain=pyo.Binary, doc="1 if the value of this rank answers yes")
    model.leaf = pyo.Var(nodes, arms, domain=pyo.Binary, doc="1 if a node is a leaf with this arm")
    model.gets = pyo.Var(keys, nodes, arms, bounds=(0, 1), doc="1 at each patient's leaf and arm")
    asks, yes, leaf, gets = model.asks, model.yes, model.leaf, model.gets
    is_category = {axis.name: bool(axis.levels) for axis in problem.axes}
    codes = dict(zip(keys, np.array([x.codes for x in problem.axes]).T.tolist(), strict=True))
    below = {t: [u for u in nodes if t in (u >> up for up in range(u.bit_length()))] for t in nodes}

    def total(variables: list[Any]) -> Any:
        return linear([1.0] * len(variables), variables)

    def role(_: Any, t: int) -> Any:
        own = [leaf[t, a] for a in arms] + [asks[t, j] for j in names if t in inner]
        return total(own) == (total([asks[t // 2, j] for j in names]) if t > 1 else 1)

    def nested(_: Any, t: int, j: str, r: int) -> Any:
        return yes[t, j, r] <= (asks[t, j] if is_category[j] or not r else yes[t, j, r - 1])

    def follows(_: Any, i: int, t: int) -> Any:
        reach = [gets[i, u, a] for u in below[t] for a in arms]
        said = [yes[t // 2, j, r] for j, r in zip(names, codes[i], strict=True)]
        if t % 2 == 0:
            return linear([1.0] * len(reach) + [-1.0] * len(said), reach + said) <= 0
        asked = [asks[t // 2, j] for j in names]
        return linear([1.0] * len(reach + said) + [-1.0] * len(asked), reach + said + asked) <= 0

    def leaf_size(_: Any, t: int) -> Any:
        size = total([gets[i, t, a] for i in real for a in arms])
        return size >= problem.min_leaf * total([leaf[t, a] for a in arms])

    def ends(_: Any, i: int, t: int, a: Any) -> Any:
        return linear((1.0, -1.0), (gets[i, t, a], leaf[t, a])) <= 0

    model.role = pyo.Constraint(nodes, rule=role)
    model.nested = pyo.Constraint(ranks, rule=nested)
    model.arrives = pyo.Constraint(
        keys, rule=lambda _, i: total([gets[i, t, a] for t in nodes for a in arms]) == 1
    )
    model.follows = pyo.Constraint(keys, nodes[1:], rule=follows)
    model.ends = pyo.Constraint(keys, nodes, arms, rule=ends)
    model.leaf_size = pyo.Constraint(nodes, rule=leaf_size)
    treat = {(i, a): total([gets[i, t, a] for t in nodes]) for i in real for a in arms}
    if len(arms) == 2:
        treat = {i: treat[i, arms[1]] for i in real}
    model.treat = pyo.Expression(list(treat), rule=treat, doc="1 for the arm that a patient gets")
    model.capacity = pyo.Block(concrete=True)
    limits = {
        x.name: weighted_sum(model, np.outer(x.shares, x.arms)) <= x.most for x in problem.limits
    }
    model.capacity.limits = pyo.Constraint(list(limits), rule=limits)
    model.side_constraints = pyo.ConstraintList(doc="the user's constraints")
    model.penalty = pyo.Expression(expr=0.0)
    model.loss = pyo.Expression(expr=_add_risk(model, problem))
    model.objective = pyo.Objective(expr=model.loss + model.penalty)
    model.tree.built = history_of(model).state
    return model


def weighted_sum(model: pyo.ConcreteModel, table: Array) -> Any:
    """The sum of each row's entry of `table` for the arm that it gets."""
    entries = np.repeat(table[:, None], len(model.nodes), axis=1).ravel()
    variables, used = list(model.gets.values()), np.flatnonzero(entries).tolist() or [0]
    return linear(entries[used].tolist(), [variables[j] for j in used])


def add_population(model: pyo.ConcreteModel, costs: Array) -> None:
    model.populations.add(weighted_sum(model, costs / model.tree.problem.unit) <= model.worst)


def _add_data(model: pyo.ConcreteModel, problem: TreeProblem) -> None:
    rows, x = problem.rows.tolist(), dict[tuple[int, str], Any]()
    for axis in problem.axes:
        # Twelve digits undo the rounding of standardisation.
        labels: list[Any] = [names[0] for names in axis.levels]
        shown = labels or [float(f"{v:.12g}") for v in axis.values]
        x |= {(i, axis.name): shown[code] for i, code in zip(rows, axis.codes, strict=False)}
    model.x = pyo.Param(model.rows, model.features, initialize=x, domain=pyo.Any)
    model.weight = pyo.Param(model.rows, initialize=dict(zip(rows, problem.weights, strict=False)))
    rewards = zip(model.rows * model.arms, problem.rewards.ravel().tolist(), strict=False)
    model.reward = pyo.Param(model.rows, model.arms, initialize=dict(rewards))


def _add_risk(model: pyo.ConcreteModel, problem: TreeProblem) -> Any:
    """The mean loss Z or, with a radius and in the objective's unit u, its worst case::

    u * (eta + c * lam)                              loss
    shortfall[i] >= Z[i] / u - eta                   tail[i]
    sum_i w[i] * shortfall[i] ** k* <= lam ** k*     radius
    """
    if problem.populations is not None:
        model.worst = pyo.Var(doc="the largest mean loss among `populations`, in a natural unit")
        model.populations = pyo.ConstraintList(doc="the worst populations found so far")
        add_population(model, problem.worst_costs(0))
        return problem.unit * model.worst
    if not problem.ambiguity.has_shift:
        return weighted_sum(model, problem.weights[:, None] * problem.losses)
    c, power, losses = problem.ambiguity.c, problem.ambiguity.power, problem.losses / problem.unit
    top = float(losses.max())
    depth = float(np.ptp(losses)) * (c / (c - 1) if power > 1 else 1.0)
    model.eta, model.lam = pyo.Var(bounds=(top - depth, top)), pyo.Var(bounds=(0, depth))
    model.shortfall = pyo.Var(model.rows, bounds=(0, depth))
    by_row = dict(zip(model.rows, losses.tolist(), strict=False))

    def tail(_: Any, i: int) -> Any:
        gets = [model.gets[i, t, a] for t in model.nodes for a in problem.arms]
        return model.shortfall[i] >= linear(by_row[i] * len(model.nodes), gets) - model.eta

    model.tail = pyo.Constraint(model.rows, rule=tail)
    moment = pyo.quicksum(model.weight[i] * model.shortfall[i] ** power for i in model.rows)
    model.radius = pyo.Constraint(expr=moment <= model.lam**power)
    return problem.unit * (model.eta + c * model.lam)


def numbered(tree: Node, number: int = 1) -> dict[int, Node]:
    """A tree's nodes, by their numbers in the model."""
    if not isinstance(tree, Branch):
        return {number: tree}
    return {number: tree} | numbered(tree.yes, 2 * number) | numbered(tree.no, 2 * number + 1)


def binaries_of(model: pyo.ConcreteModel, tree: Node) -> list[tuple[Any, int]]:
    """Each of `asks`, `yes` and `leaf`, with its value in `tree`."""
    problem, ones = model.tree.problem, []
    for t, node in numbered(tree).items():
        if isinstance(node, Branch):
            axis = problem.axes[node.question.axis]
            ranks = np.flatnonzero(node.question.holds(np.arange(len(axis.values)))).tolist()
            ones += [model.asks[t, axis.name], *(model.yes[t, axis.name, r] for r in ranks)]
        else:
            ones.append(model.leaf[t, problem.arms[node]])
    chosen = set(map(id, ones))
    parts = (model.asks, model.yes, model.leaf)
    return [(v, int(id(v) in chosen)) for part in parts for v in part.values()]


def read_tree(model: pyo.ConcreteModel, t: int = 1) -> Node:
    """The tree in a solved model."""
    problem = model.tree.problem
    for j, axis in enumerate(problem.axes if t in model.branches else ()):
        if model.asks[t, axis.name].value > 0.5:
            said = [r for r in range(len(axis.values)) if model.yes[t, axis.name, r].value > 0.5]
            question = Question(j, frozenset(said) if axis.levels else len(said) - 1)
            return Branch(question, read_tree(model, 2 * t), read_tree(model, 2 * t + 1))
    return int(np.argmax([model.leaf[t, arm].value for arm in problem.arms]))
