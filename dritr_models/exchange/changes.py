"""Storing an edit that is code by its effect: the difference between two models."""

from typing import Any

import pydantic
import pyomo.environ as pyo

from dritr_models.core.errors import EditError
from dritr_models.files.documents import explain_invalid
from dritr_models.files.instance_v1 import Changes, Domain, Row, Token
from dritr_models.formulations.components import Role, role_of
from dritr_models.formulations.editing import free_name
from dritr_models.formulations.expressions import Operation, flatten, label_of, rebuild
from dritr_models.formulations.history import State, differences, read_state


def find_changes(model: pyo.ConcreteModel, base: pyo.ConcreteModel) -> Changes | None:
    """What must be done to `base` to make it state the same problem as `model`."""
    new, old = _as_data(model), _as_data(base)
    found: dict[str, Any] = {"variables": {}, "constraints": {}}
    try:
        for (name, _), facts in differences(old, new).items():
            if facts.part.ctype is pyo.Var:
                found["variables"][label_of(facts.part)] = Domain(
                    lower=facts.lower, upper=facts.upper, integer=facts.integer, fixed=facts.fixed
                )
            elif facts.part.ctype is pyo.Constraint:
                row = Row(lower=facts.part.lb, body=list(facts.formula[2:]), upper=facts.part.ub)
                found["constraints"][label_of(facts.part)] = row
            elif facts.part.ctype is pyo.Objective:
                found |= {"objective": list(facts.formula), "maximise": facts.maximise}
            elif name in ("loss", "penalty"):
                found[name] = list(facts.formula)
        gone = [facts.part for facts in differences(new, old).values()]
        changes = Changes(
            **found, removed=[label_of(part) for part in gone if part.ctype is pyo.Constraint]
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


def _as_data(model: pyo.ConcreteModel) -> State:
    """The model's state, with each formula in tokens, so that two models can be compared."""
    scores = {id(score): label_of(score) for score in model.score.values()}
    labels = scores | {id(model.loss): "loss", id(model.penalty): "penalty"}
    taken: set[str] = set()

    def refer(part: Any) -> str | None:
        if id(part) not in labels and part.is_variable_type():
            label = labels[id(part)] = label_of(part)
            if label in taken:
                raise EditError(f"Two variables would be stored as {label}. Rename one of them.")
            taken.add(label)
        return labels.get(id(part))

    def refer_to_no_definition(part: Any) -> str | None:
        return None if part is model.loss or part is model.penalty else refer(part)

    def formula_of(part: Any) -> tuple[Any, ...]:
        if part.ctype is pyo.Constraint:
            return part.lb, part.ub, *flatten(part.body, refer)
        if part.ctype is pyo.Objective:
            return tuple(flatten(part.expr, refer))
        if part is model.loss or part is model.penalty:
            return tuple(flatten(part.expr, refer_to_no_definition))
        return ()  # other expressions and parameters are written out where they are used

    # A row is known by what it says, since an edit that is code renumbers the rows after it.
    return {
        ("row", facts.formula) if facts.part.ctype is pyo.Constraint else key: facts
        for key, facts in read_state(model, formula_of).items()
    }
