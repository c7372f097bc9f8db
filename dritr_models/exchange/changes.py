"""Storing an edit that is code by its effect: the difference between two models."""

from typing import Any

import pydantic
import pyomo.environ as pyo

from dritr_models.core.errors import EditError
from dritr_models.data.documents import explain_invalid
from dritr_models.exchange.schema import Changes, Domain, Row, Token
from dritr_models.formulations.components import Role, role_of
from dritr_models.formulations.editing import free_name
from dritr_models.formulations.expressions import Operation, flatten, label_of, rebuild


def find_changes(model: pyo.ConcreteModel, base: pyo.ConcreteModel) -> Changes | None:
    """What must be done to `base` to make it state the same problem as `model`."""
    new, old = _Contents(model), _Contents(base)
    before = {label_of(v): _domain(v) for v in base.component_data_objects(pyo.Var)}
    redefined = {name: t for name, t in new.definitions.items() if t != old.definitions[name]}
    try:
        changes = Changes(
            variables={
                label: Domain(**domain)
                for label, variable in new.variables.items()
                if (domain := _domain(variable)) != before.get(label)
            },
            constraints={
                label: Row(lower=row[0], body=_plain(row[1]), upper=row[2])
                for row, label in new.rows.items()
                if row not in old.rows
            },
            removed=[label for row, label in old.rows.items() if row not in new.rows],
            maximise=new.objective.sense == pyo.maximize,
            **{name: _plain(tokens) for name, tokens in redefined.items()},
        )
    except pydantic.ValidationError as error:
        raise EditError(
            f"An edit cannot be stored in an instance ({explain_invalid(error)}). Simplify it, or "
            "export the model as .nl."
        ) from error
    return None if changes == Changes() else changes


def apply_changes(model: pyo.ConcreteModel, changes: Changes) -> None:
    """Redo `changes`. New variables and constraints go in the block ``changes``, by label."""
    parts = {label_of(v): v for v in model.component_data_objects(pyo.Var)}
    rows = {label_of(row): row for row in model.component_data_objects(pyo.Constraint)}
    block = pyo.Block()
    model.add_component(free_name(model, "changes"), block)
    block.variable = pyo.Var(
        [label for label in changes.variables if label not in parts], dense=True
    )
    parts |= dict(block.variable.items())
    for label, domain in changes.variables.items():
        parts[label].domain = pyo.Integers if domain.integer else pyo.Reals
        parts[label].bounds = domain.lower, domain.upper
        if domain.fixed is not None:
            parts[label].fix(domain.fixed, skip_validation=True)
    parts |= {label_of(score): score for score in model.score.values()}

    def read(tokens: list[Token]) -> Any:
        known = (parts[token] if isinstance(token, str) else token for token in tokens)
        return rebuild(Operation(*token) if isinstance(token, tuple) else token for token in known)

    # These two become known only once both are defined, so neither can refer to itself.
    for name in ("loss", "penalty"):
        if (tokens := getattr(changes, name)) is not None:
            model.component(name).set_value(read(tokens))
    parts |= {"loss": model.loss, "penalty": model.penalty}
    if changes.objective is not None:
        model.objective.set_value(read(changes.objective))
    model.objective.sense = pyo.maximize if changes.maximise else pyo.minimize
    for label in changes.removed:
        rows[label].deactivate()
    block.constraint = pyo.Constraint(list(changes.constraints))
    for label, row in changes.constraints.items():
        block.constraint[label] = row.lower, read(row.body), row.upper


def keeps_the_loss(changes: Changes | None) -> bool:
    """Whether a rule's loss is still the one that the problem defines."""
    if changes is None:
        return True
    if changes.removed or changes.loss or changes.objective or changes.maximise:
        return False
    bodies = [changes.penalty or [], *(row.body for row in changes.constraints.values())]
    labels = {token for body in bodies for token in body if isinstance(token, str)}
    names = {label.partition("[")[0] for label in labels.union(changes.variables)}
    return not any(Role.LOSS in role_of(name) for name in names)


class _Contents:
    """A model's active constraints and its objective, in a form that can be compared."""

    def __init__(self, model: pyo.ConcreteModel) -> None:
        self.variables: dict[str, Any] = {}
        self._labels = {id(score): label_of(score) for score in model.score.values()}
        self.definitions = {
            name: self._read(vars(model)[name].expr) for name in ("loss", "penalty")
        }
        self._labels |= {id(model.loss): "loss", id(model.penalty): "penalty"}
        (self.objective,) = model.component_data_objects(pyo.Objective, active=True)
        self.definitions["objective"] = self._read(self.objective.expr)
        self.rows = {
            (_number(row.lb), self._read(row.body), _number(row.ub)): label_of(row)
            for row in model.component_data_objects(pyo.Constraint, active=True)
        }

    def _read(self, expression: Any) -> tuple[Token, ...]:
        return tuple(flatten(expression, self._refer))

    def _refer(self, part: Any) -> str | None:
        if id(part) not in self._labels and part.is_variable_type():
            label = self._labels[id(part)] = label_of(part)
            if self.variables.setdefault(label, part) is not part:
                raise EditError(f"Two variables would be stored as {label}. Rename one of them.")
        return self._labels.get(id(part))


def _domain(variable: Any) -> dict[str, Any]:
    return {
        "lower": _number(variable.lb),
        "upper": _number(variable.ub),
        "integer": variable.is_integer(),
        "fixed": _number(variable.value) if variable.fixed else None,
    }


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _plain(tokens: tuple[Token, ...]) -> list[Token]:
    return [(token[0], token[1]) if isinstance(token, tuple) else token for token in tokens]
