"""SOS constraints, such as a `Piecewise` block's, restated with binaries that every solver has.

A set of level k lets k neighbouring members differ from 0. With each member's range [l, u]::

    sum_w open[w] <= 1                                 one window of k members
    l * sum(open[w]) <= member <= u * sum(open[w])     over the windows w that hold the member
"""

from contextlib import suppress
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.contrib.fbbt.fbbt import fbbt
from pyomo.core.expr.visitor import identify_variables

from dritr_models.core.errors import EditError
from dritr_models.formulations.components import Role, role_of
from dritr_models.formulations.rule_block import rule_sizes, rule_variables

SWITCHES = "sos_switches"
_LIMIT = 100.0
"""The range of a coefficient that has no bounds, in its natural size. No fit may reach it."""
_NEARLY = 0.999


class _Member(NamedTuple):
    name: str
    lower: float
    upper: float
    assumed: float | None
    """The limit that stands in for a missing bound."""


def write_switches(model: pyo.ConcreteModel) -> None:
    """Bring the block of binaries up to date with the model's active SOS constraints."""
    sets = list(model.component_data_objects(pyo.SOSConstraint, active=True))
    if not sets:
        if SWITCHES in vars(model):
            model.del_component(SWITCHES)
        return
    ordered = [[v for v, _ in sorted(one.get_items(), key=lambda x: x[1])] for one in sets]
    ranges = _ranges(model, [v for variables in ordered for v in variables])
    stated = [
        (one.level, [ranges[id(v)] for v in variables])
        for one, variables in zip(sets, ordered, strict=True)
    ]
    if SWITCHES in vars(model) and vars(model)[SWITCHES].stated == stated:
        return
    model.del_component(SWITCHES)
    block = pyo.Block(concrete=True)
    model.add_component(SWITCHES, block)
    block.stated, block.open = stated, pyo.VarList(domain=pyo.Binary)
    block.holds = pyo.ConstraintList()
    for (level, members), variables in zip(stated, ordered, strict=True):
        if len(members) <= level:
            continue
        windows = [block.open.add() for _ in range(len(members) - level + 1)]
        block.holds.add(sum(windows) <= 1)
        for j, (member, variable) in enumerate(zip(members, variables, strict=True)):
            is_open = sum(windows[max(j - level + 1, 0) : j + 1])
            block.holds.add(variable >= member.lower * is_open)
            block.holds.add(variable <= member.upper * is_open)


def check_switches(model: pyo.ConcreteModel) -> None:
    """Refuse an answer that a limit of the package's own has cut short."""
    for _, members in vars(model)[SWITCHES].stated if SWITCHES in vars(model) else ():
        for name, _, _, assumed in members:
            if assumed and abs(model.find_component(name).value or 0) >= _NEARLY * assumed:
                raise EditError(
                    f"{name} reached ±{assumed:.3g}, the range assumed for it in an SOS "
                    "constraint. Give it bounds of its own."
                )


def _ranges(model: pyo.ConcreteModel, variables: list[Any]) -> dict[int, _Member]:
    limits = {}
    if hasattr(model, "origin"):
        sizes = zip(rule_variables(model), rule_sizes(model.origin.space), strict=True)
        limits = {id(variable): _LIMIT * size for variable, size in sizes}
        limits |= {id(variable): _LIMIT for variable in model.theta.values()}
    ranges = {}
    for variable, (lower, upper) in zip(variables, _implied(model, variables), strict=True):
        limit = limits.get(id(variable)) if None in (lower, upper) else None
        if limit is not None:
            limit += max(abs(lower or 0), abs(upper or 0))
            lower, upper = -limit if lower is None else lower, limit if upper is None else upper
        if lower is None or upper is None:
            raise EditError(
                f"{variable.name} is in an SOS constraint, and needs a lower and an upper bound."
            )
        ranges[id(variable)] = _Member(variable.name, lower, upper, limit)
    return ranges


def _implied(model: pyo.ConcreteModel, variables: list[Any]) -> list[tuple[Any, Any]]:
    """The variables' bounds, narrowed by the edits' constraints: a Piecewise's weights sum to 1."""
    wanted = {id(v) for v in variables if None in v.bounds and not v.fixed}
    before: dict[int, Any] = {}
    for component in model.component_objects(pyo.Constraint, active=True) if wanted else ():
        if component.name.startswith(f"{SWITCHES}.") or Role.DEFINITION in role_of(component.name):
            continue
        for row in component.values():
            used = list(identify_variables(row.body))
            if row.active and not wanted.isdisjoint(map(id, used)):
                before = {id(v): (v, v.lower, v.upper) for v in used} | before
                with suppress(InfeasibleConstraintException):  # the solve then names the conflict
                    fbbt(row)
    found = [(v.value, v.value) if v.fixed else v.bounds for v in variables]
    for variable, lower, upper in before.values():
        variable.bounds = lower, upper
    return found
