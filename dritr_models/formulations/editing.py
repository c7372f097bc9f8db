"""Applying edits to a model, and learning how much of the model they need."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Any

import pyomo.environ as pyo
from pyomo.core.expr import SumExpression

from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrError, EditError
from dritr_models.core.problems import Penalty, RuleSpace
from dritr_models.formulations.components import Role, role_of
from dritr_models.formulations.history import start_history
from dritr_models.formulations.rule_block import (
    Origin,
    add_penalty,
    add_rule,
    add_scores,
    refuse_assignment,
    rule_variables,
)

Edit = Callable[[pyo.ConcreteModel], Any]


class Reach(IntEnum):
    """The part of a model that an edit reads or changes."""

    RULE = 0
    """Coefficients and penalty: any condensed model serves."""
    SCORES = 1
    """Patients' scores too."""
    ROWS = 2
    """The loss or its variables: only the full model serves."""
    FORM = 3
    """Variables that only the joint or the exact model has, such as `eta` and `lam`."""


def as_edits(edits: Edit | Iterable[Edit] | None) -> tuple[Edit, ...]:
    """The `edits` parameter as a tuple of callables."""
    listed = () if edits is None else tuple(edits) if isinstance(edits, list | tuple) else (edits,)
    checked = tuple(edit for edit in listed if callable(edit))
    if len(checked) < len(listed):
        raise EditError(f"edits must be a list of edit records or functions; got {edits!r}.")
    return checked


def edit_name(edit: Edit) -> str:
    return getattr(edit, "__name__", None) or repr(edit)


def free_name(model: pyo.ConcreteModel, name: str) -> str:
    """`name`, numbered if it is taken. Unlike Pyomo's own choice, it is the same in every run."""
    numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in numbered if candidate not in vars(model))


def applied_edits(model: pyo.ConcreteModel) -> tuple[Edit, ...]:
    """The edits that `apply_edits` has run on `model`."""
    return vars(model).get("_applied", _Applied()).edits


@dataclass(frozen=True)
class _Applied:
    edits: tuple[Edit, ...] = ()

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Applied":
        return self  # a clone of the model must not copy whatever a callable holds


def apply_edits(model: pyo.ConcreteModel, edits: Sequence[Edit]) -> None:
    """Run each edit on `model`, and refuse one that undoes another or has no effect by mistake."""
    built, history = set(model._decl), start_history(model)
    model._applied = _Applied((*applied_edits(model), *edits))
    original_penalty = model.penalty.expr if edits else None
    for edit in edits:
        added = {name: vars(model).get(name) for name in model._decl if name not in built}
        ranges = [_range(variable) for variable in rule_variables(model)]
        constraints = [(c, c.expr) for c in model.side_constraints.values() if c.active]
        earlier = None if model.penalty.expr is original_penalty else _name_penalty(model)
        _run(edit, model)
        undone = [name for name, part in added.items() if vars(model).get(name) is not part]
        undone += [
            "side_constraints"
            for constraint, expr in constraints
            if constraint.parent_component() is None
            or not constraint.active
            or constraint.expr is not expr
        ]
        for variable, (low, high) in zip(rule_variables(model), ranges, strict=True):
            if _range(variable)[0] < low or _range(variable)[1] > high:
                undone.append(variable.name)
        if earlier is not None and not _contains(model.penalty.expr, earlier):
            undone.append("penalty")
        if undone:
            raise EditError(
                f"Edit {edit_name(edit)} replaces what an earlier edit set on {listing(undone)}. "
                "Use another name, add with +=, or merge the two edits."
            )
        if history:
            history.note(model, edit_name(edit))


def reach_of(edits: Sequence[Edit], space: RuleSpace, extra_names: Sequence[str]) -> list[Reach]:
    """Try the edits on a model that has no rows, and see what each of them asks for."""
    if not edits:
        return []
    probe = _Probe()
    add_rule(probe, Origin("convex", space, 1.0, 0), extra_names)
    add_penalty(probe, Penalty.on_slopes(space.size + len(extra_names)))
    reaches: list[Reach] = []
    for edit in edits:
        probe.asked = asked = [Reach.RULE]
        if max(reaches, default=Reach.RULE) >= Reach.ROWS:
            asked.append(Reach.ROWS)  # it may build on what the earlier edit could not add here
        try:
            _run(edit, probe)
        except EditError:
            if max(asked) < Reach.ROWS:
                raise
        reaches.append(max(asked))
    return reaches


class _Probe(pyo.ConcreteModel):
    """A model that notes each request for a part that it lacks."""

    def __getattr__(self, name: str) -> Any:
        self._note(name)
        return vars(self)[name] if name in vars(self) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "intercept" and name in vars(self) and pyo.is_constant(value):
            refuse_assignment(name, value)
        super().__setattr__(name, value)

    def component(self, name_or_object: Any) -> Any:
        self._note(str(name_or_object))
        return super().component(name_or_object)

    def component_map(self, *args: Any, **kwargs: Any) -> Any:
        self._note("loss")
        return super().component_map(*args, **kwargs)

    def block_data_objects(self, *args: Any, **kwargs: Any) -> Any:
        self._note("loss")
        return super().block_data_objects(*args, **kwargs)

    def _note(self, name: str) -> None:
        asked = vars(self).get("asked")
        if asked is None:
            return
        if name in ("rows", "score") and name not in vars(self):
            self.asked = None
            self.rows = pyo.Set(initialize=self.origin.space.patients.tolist())
            add_scores(self)
            self.asked = asked
            asked.append(Reach.SCORES)
        elif role := role_of(name) & (Role.ROWS | Role.FORM):
            asked.append(Reach.ROWS if role is Role.ROWS else Reach.FORM)


def _run(edit: Edit, model: pyo.ConcreteModel) -> None:
    try:
        result = edit(model)
    except DritrError:
        raise
    except Exception as error:
        names = f" The coefficients are {listing(model.features, 30)}."
        raise EditError(
            f"Edit {edit_name(edit)} failed with {type(error).__name__}: {error}."
            + (names if isinstance(error, KeyError) else "")
        ) from error
    with suppress(AttributeError):  # a lambda passes on the constraint that it has just added
        if result.ctype is pyo.Constraint and result.model() is model:
            return
    if result is not None:
        raise EditError(
            f"Edit {edit_name(edit)} returned {type(result).__name__}, which would be ignored. An "
            "edit changes the model in place: for a constraint, use model.side_constraints.add()."
        )


def _range(variable: Any) -> tuple[float, float]:
    low, high = variable.bounds
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if variable.fixed and variable.value is not None:
        return max(low, variable.value), min(high, variable.value)
    return low, high


def _name_penalty(model: pyo.ConcreteModel) -> Any:
    """Give the penalty so far a name, so that it can be found after the next edit."""
    earlier = pyo.Expression(expr=model.penalty.expr)
    model.add_component(free_name(model, "earlier_penalty"), earlier)
    model.penalty.set_value(SumExpression([earlier]))  # alone, += would change `earlier` itself
    return earlier


def _contains(expression: Any, part: Any) -> bool:
    arguments = getattr(expression, "args", ()) if hasattr(expression, "nargs") else ()
    return expression is part or any(_contains(argument, part) for argument in arguments)
