"""Applying edits to a model, and learning how much of the model they need."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Any

import pyomo.environ as pyo

from dritr_models.core.checks import listing
from dritr_models.core.errors import DritrError, EditError
from dritr_models.core.problems import Penalty
from dritr_models.core.space import RuleSpace
from dritr_models.formulations.components import Role, role_of
from dritr_models.formulations.history import history_of
from dritr_models.formulations.patient_data import NAMES, PatientData, add_data
from dritr_models.formulations.rule_block import (
    Origin,
    add_penalty,
    add_rule,
    add_scores,
    refuse_assignment,
)

Edit = Callable[[pyo.ConcreteModel], Any]


class Scope(IntEnum):
    """The part of a model that an edit reads or changes."""

    RULE = 0
    """Coefficients and penalty: any condensed model serves."""
    SCORES = 1
    """Patients' scores and data too."""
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


def new_block(model: pyo.ConcreteModel, name: str) -> pyo.Block:
    block = pyo.Block(concrete=True)
    model.add_component(free_name(model, name), block)
    return block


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
    if not edits and "score" not in vars(model):
        return  # only a model with scores can reach a user's hands, and so needs a history
    history = history_of(model)
    model._applied = _Applied((*applied_edits(model), *edits))
    for edit in edits:
        _run(edit, model)
        if undone := history.note(model, edit_name(edit)):
            raise EditError(
                f"Edit {edit_name(edit)} replaces what an earlier edit set on {listing(undone)}. "
                "Use another name, add with +=, or merge the two edits."
            )


def scopes_of(
    edits: Sequence[Edit], space: RuleSpace, data: Callable[[], PatientData] | None = None
) -> list[Scope]:
    """Try the edits on a model that has no rows, and see what each of them asks for."""
    if not edits:
        return []
    probe = _Probe()
    add_rule(probe, Origin("convex", space, 1.0, 0))
    add_penalty(probe, Penalty.on_slopes(space))
    probe.read_data = data
    scopes: list[Scope] = []
    for edit in edits:
        probe.asked = asked = [Scope.RULE]
        if max(scopes, default=Scope.RULE) >= Scope.ROWS:
            asked.append(Scope.ROWS)  # it may build on what the earlier edit could not add here
        try:
            _run(edit, probe)
        except EditError:
            if max(asked) < Scope.ROWS:
                raise
        scopes.append(max(asked))
    return scopes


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
        if name in ("rows", "score", *NAMES) and "score" not in vars(self):
            self.asked, data = None, self.read_data and self.read_data()
            self.rows = pyo.Set(
                initialize=(data.rows if data else self.origin.space.patients).tolist()
            )
            add_scores(self)
            if data:
                add_data(self, data)
            self.asked = asked
            asked.append(Scope.SCORES)
        elif role := role_of(name) & (Role.ROWS | Role.FORM):
            asked.append(Scope.ROWS if role is Role.ROWS else Scope.FORM)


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
