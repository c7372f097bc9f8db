"""Pyomo expressions as flat lists in postfix order, to store them or to restate them elsewhere."""

import json
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.core import expr as nodes

from dritr_models.core.errors import EditError

FUNCTIONS = ("exp", "log", "log10", "sqrt", "sin", "cos", "tanh")
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negate": operator.neg,
    "abs": abs,
}
_IN_PYOMO = {
    **ARITHMETIC,
    **{name: getattr(pyo, name) for name in FUNCTIONS},
    "sum": lambda *terms: pyo.quicksum(terms),
}
_NAMES = {
    nodes.SumExpression: "sum",
    nodes.ProductExpression: "multiply",
    nodes.DivisionExpression: "divide",
    nodes.PowExpression: "power",
    nodes.NegationExpression: "negate",
}


class Operation(NamedTuple):
    """Replace the last `arity` values by the result of the operation `name`."""

    name: str
    arity: int


_TIMES = Operation("multiply", 2)


def label_of(part: Any) -> str:
    """A variable's or constraint's name, with its index as JSON: ``coef["age"]``, ``split[3]``."""
    component, index = part.parent_component(), part.index()
    if not component.is_indexed():
        return component.name
    keys = index if isinstance(index, tuple) else (index,)
    return component.name + json.dumps(keys, ensure_ascii=False, default=str)


def flatten(expression: Any, refer: Callable[[Any], Any]) -> list[Any]:
    """Numbers, operations, and `refer(part)` for variables and named expressions.

    Where `refer` gives None, a named expression is written out.
    """
    tokens: list[Any] = []
    pending = [expression]
    while pending:
        node = pending.pop()
        if type(node) is nodes.MonomialTermExpression:  # by far the commonest
            factor, variable = node.args
            tokens += _TIMES, refer(variable), float(pyo.value(factor))
        elif not pyo.is_potentially_variable(node):
            tokens.append(float(pyo.value(node)))
        elif node.is_variable_type():
            tokens.append(refer(node))
        elif not node.is_named_expression_type():
            tokens.append(Operation(_name_of(node), node.nargs()))
            pending += node.args
        elif (reference := refer(node)) is not None:
            tokens.append(reference)
        else:
            pending.append(node.expr)
    return tokens[::-1]


def rebuild(tokens: Iterable[Any], operations: Mapping[str, Callable[..., Any]] = _IN_PYOMO) -> Any:
    """The expression that `tokens` spell, with Pyomo's operations or another library's."""
    stack: list[Any] = []
    for token in tokens:
        if isinstance(token, Operation):
            first = len(stack) - token.arity
            stack[first:] = [operations[token.name](*stack[first:])]
        else:
            stack.append(token)
    (expression,) = stack
    return expression


def has_abs(expression: Any) -> bool:
    """Whether `expression` takes the absolute value of anything that can vary."""
    pending = [expression]
    while pending:
        node = pending.pop()
        if pyo.is_potentially_variable(node) and node.is_expression_type():
            if isinstance(node, nodes.AbsExpression):
                return True
            pending += node.args
    return False


def _name_of(node: Any) -> str:
    name = next((name for kind, name in _NAMES.items() if isinstance(node, kind)), node.getname())
    if name not in _IN_PYOMO:
        raise EditError(
            f"An expression uses {name!r}, which cannot be passed on. Write it with +, -, *, /, "
            f"**, abs and {', '.join(FUNCTIONS)}."
        )
    return name
