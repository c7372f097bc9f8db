"""What each edit did to a model, to tell later whether it still holds after changes by hand."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import pyomo.environ as pyo
from pyomo.core.expr import SumExpression

BY_HAND = "changed by hand"

Facts = tuple[Any, ...]
"""A variable, constraint, expression or parameter, followed by all that defines it."""

# The stored attributes are ten times faster to read than the properties that resolve them.
_domain = attrgetter("_lb", "_ub", "_domain")
_READERS = {
    pyo.Var: lambda part: (part, *_domain(part), part.value if part.fixed else None),
    pyo.Constraint: lambda part: (part, part.expr),
    pyo.Expression: lambda part: (part, part.expr),
    pyo.Objective: lambda part: (part, part.expr, part.sense),
    pyo.Param: lambda part: (part, part.value),
}


@dataclass
class History:
    """A model's state as it was built, and the facts that each edit set, by the edit's name."""

    state: list[Facts]
    footprints: list[tuple[str, list[Facts]]] = field(default_factory=list)

    def note(self, model: pyo.ConcreteModel, name: str) -> None:
        """Credit the edit `name` with all that has changed since the last state."""
        before, self.state = _by_part(self.state), read_state(model)
        changed = [facts for facts in self.state if not _same(facts, before.get(id(facts[0]), ()))]
        self.footprints.append((name, changed))


def read_state(model: pyo.ConcreteModel) -> list[Facts]:
    """The facts of every active part of `model`."""
    return [
        read(part)
        for kind, read in _READERS.items()
        for component in model.component_objects(kind, active=True)
        if kind is not pyo.Param or component.mutable
        for part in component.values()
        if part.active
    ]


def start_history(model: pyo.ConcreteModel) -> History | None:
    """The model's history. Only a model with scores can reach a user's hands, and so needs one."""
    if "_history" not in vars(model) and "score" in vars(model):
        model._history = History(read_state(model))
    return vars(model).get("_history")


def accept_state(model: pyo.ConcreteModel) -> None:
    """Count the model's present state as built, not as changed by hand."""
    if history := start_history(model):
        history.state = read_state(model)


def is_changed_by_hand(model: pyo.ConcreteModel) -> bool:
    if "_history" not in vars(model):
        return False
    built, now = model._history.state, read_state(model)
    return len(built) != len(now) or not all(map(_same, built, now))


def edits_in_force(model: pyo.ConcreteModel, claimed: tuple[str, ...]) -> tuple[str, ...]:
    """`claimed` or, after a change by hand, those of them that surely hold, and then `BY_HAND`."""
    if not is_changed_by_hand(model):
        return claimed
    now = _by_part(read_state(model))
    held = [
        name
        for name, footprint in model._history.footprints
        if name in claimed and all(_holds(facts, now.get(id(facts[0]))) for facts in footprint)
    ]
    return (*held, BY_HAND)


def _by_part(state: list[Facts]) -> dict[int, Facts]:
    return {id(facts[0]): facts for facts in state}


def _same(first: Facts, second: Facts) -> bool:
    """Equality, but without ``==`` on expressions, which would build a constraint."""
    if len(first) != len(second):
        return False
    for a, b in zip(first, second, strict=True):
        if a is not b and not (_is_number(a) and _is_number(b) and a == b):
            return False
    return True


def _is_number(fact: Any) -> bool:
    return isinstance(fact, int | float)


def _holds(then: Facts, now: Facts | None) -> bool:
    """Whether a part is as an edit left it, or has only been tightened or added to."""
    if now is None or _same(then, now):
        return now is not None
    part = then[0]
    if part.ctype is pyo.Var:
        _, low, high, domain, fixed = then
        least, most = (part.value, part.value) if part.fixed else part.bounds
        return (
            domain is part.domain
            and (fixed is None or least == most == fixed)
            and (low is None or (least is not None and least >= pyo.value(low)))
            and (high is None or (most is not None and most <= pyo.value(high)))
        )
    is_formula = part.ctype in (pyo.Expression, pyo.Objective) and then[2:] == now[2:]
    return is_formula and _terms(then[1]) <= _terms(now[1])


def _terms(expression: Any) -> set[int]:
    """The identities of the terms that an expression adds up."""
    if isinstance(expression, SumExpression):
        return set().union(*map(_terms, expression.args))
    if pyo.is_potentially_variable(expression) and expression.is_named_expression_type():
        return _terms(expression.expr)
    return set() if _is_number(expression) else {id(expression)}
