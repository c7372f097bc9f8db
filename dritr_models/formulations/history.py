"""What an edit changed: the difference between two states of a model.

It tells whether an edit undoes an earlier one, which edits still hold after changes by hand, and
what an instance must store.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.core.expr import SumExpression

from dritr_models.formulations.ordered_sets import SWITCHES

BY_HAND = "changed by hand"


class Facts(NamedTuple):
    """A variable, constraint, expression or parameter, and all that defines it."""

    part: Any
    formula: Any
    lower: float | None = None
    upper: float | None = None
    integer: bool = False
    fixed: float | None = None
    maximise: bool = False


State = dict[tuple[str, Any], Facts]
"""Each part's facts, by its component's name and its index."""


def read_state(model: pyo.ConcreteModel, formula_of: Callable[[Any], Any] | None = None) -> State:
    """The facts of `model`. To compare two models, `formula_of` restates each part as data."""
    state = {}
    for kind in (
        pyo.Var,
        pyo.Constraint,
        pyo.Expression,
        pyo.Objective,
        pyo.Param,
        pyo.SOSConstraint,
    ):
        # An active constraint can use the variables of a block that is switched off.
        for component in model.component_objects(kind, active=None if kind is pyo.Var else True):
            if kind is pyo.Param and not component.mutable:
                continue
            name = component.name
            if name.startswith(f"{SWITCHES}.") and not formula_of:
                continue  # they follow the SOS constraints, and no edit sets them
            for index, part in component.items():
                if part.active:
                    facts = _facts(part, kind)
                    state[name, index] = (
                        facts._replace(formula=formula_of(part)) if formula_of else facts
                    )
    return state


def differences(before: State, after: State) -> State:
    """The facts in `after` that are new, or are not as they were `before`."""
    return {
        key: facts
        for key, facts in after.items()
        if key not in before or not _same(before[key], facts)
    }


@dataclass
class History:
    """A model's state as it was built, and the facts that each edit set, by the edit's name."""

    state: State
    footprints: list[tuple[str, State]] = field(default_factory=list)

    def note(self, model: pyo.ConcreteModel, name: str) -> list[str]:
        """Credit the edit `name` with the latest changes. Name what it undid of earlier edits."""
        before, self.state = self.state, read_state(model)
        undone = [
            facts.part.name if key in self.state else key[0]
            for _, footprint in self.footprints
            for key, facts in footprint.items()
            if not _holds(facts, self.state.get(key), may_rework=True)
        ]
        self.footprints.append((name, differences(before, self.state)))
        return list(dict.fromkeys(undone))


def history_of(model: pyo.ConcreteModel) -> History:
    """The model's history, which begins at the first call."""
    if "_history" not in vars(model):
        model._history = History(read_state(model))
    history: History = model._history
    return history


def accept_state(model: pyo.ConcreteModel) -> None:
    """Count the model's present state as built, not as changed by hand."""
    history_of(model).state = read_state(model)


def is_changed_by_hand(model: pyo.ConcreteModel) -> bool:
    built, now = history_of(model).state, read_state(model)
    return len(built) != len(now) or bool(differences(built, now))


def edits_in_force(model: pyo.ConcreteModel, claimed: tuple[str, ...]) -> tuple[str, ...]:
    """`claimed` or, after a change by hand, those of them that surely hold, and then `BY_HAND`."""
    if not is_changed_by_hand(model):
        return claimed
    now = read_state(model)
    held = [
        name
        for name, footprint in history_of(model).footprints
        if name in claimed and all(_holds(facts, now.get(key)) for key, facts in footprint.items())
    ]
    return (*held, BY_HAND)


def has_edited_loss(model: pyo.ConcreteModel) -> bool:
    """Whether an edit, or a change by hand, rewrote the loss or the objective."""
    history = history_of(model)
    for name in ("loss", "objective"):
        built, part = history.state.get((name, None)), model.component(name)
        if any((name, None) in footprint for _, footprint in history.footprints):
            return True
        if built is None or not part.active or not _same(built, _facts(part, part.ctype)):
            return True
    return False


def set_by_edits(model: pyo.ConcreteModel) -> set[int]:
    """The ids of the parts that edits added or changed."""
    footprints = history_of(model).footprints if "_history" in vars(model) else []
    return {id(facts.part) for _, footprint in footprints for facts in footprint.values()}


def _facts(part: Any, kind: type) -> Facts:
    if kind is pyo.Var:
        (lower, upper), fixed = part.bounds, part.value if part.fixed else None
        return Facts(part, part, lower, upper, part.is_integer(), fixed)
    if kind is pyo.SOSConstraint:
        return Facts(part, part)
    if kind is pyo.Param:
        return Facts(part, part, fixed=part.value)
    return Facts(part, part.expr, maximise=kind is pyo.Objective and part.sense == pyo.maximize)


def _same(first: Facts, second: Facts) -> bool:
    """Equality, but without ``==`` on expressions, which would build a constraint."""
    a, b = first.formula, second.formula
    return (a is b or (_is_data(a) and _is_data(b) and a == b)) and first[2:] == second[2:]


def _is_data(formula: Any) -> bool:
    return isinstance(formula, int | float | tuple)


def _holds(then: Facts, now: Facts | None, *, may_rework: bool = False) -> bool:
    """Whether a part is as an edit left it, or has only been tightened or added to.

    With `may_rework`, a parameter may have a new value, and a term may sit inside a larger one.
    """
    if now is None or now.part is not then.part:
        return False
    if _same(then, now):
        return True
    if now.part.ctype is pyo.Var:
        (low, high), (least, most) = _range(then), _range(now)
        return low <= least and most <= high and (now.integer or not then.integer)
    if now.part.ctype in (pyo.Expression, pyo.Objective):
        kept = _terms(then.formula) <= _terms(now.formula, may_rework)
        return kept and then.maximise == now.maximise
    return may_rework and now.part.ctype is pyo.Param


def _range(facts: Facts) -> tuple[float, float]:
    lows = [x for x in (facts.lower, facts.fixed) if x is not None]
    highs = [x for x in (facts.upper, facts.fixed) if x is not None]
    return max(lows, default=-math.inf), min(highs, default=math.inf)


def _terms(expression: Any, inner: bool = False) -> set[int]:
    """The identities of the terms that an expression adds up; with `inner`, their parts too."""
    if not pyo.is_potentially_variable(expression):
        return set()
    if isinstance(expression, SumExpression) or expression.is_named_expression_type():
        return set().union(*(_terms(term, inner) for term in expression.args))
    parts = expression.args if inner and expression.is_expression_type() else ()
    return {id(expression)}.union(*(_terms(part, inner) for part in parts))
