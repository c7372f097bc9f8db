"""A readable statement of any model: its sets, variables, constraints, objective and sizes."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyomo.environ as pyo

from dritr_models.algorithms.record import aim_of
from dritr_models.backends.matrix import read_model
from dritr_models.core.checks import listing
from dritr_models.core.errors import EditError, InputError
from dritr_models.formulations.expressions import FUNCTIONS, flatten, label_of, rebuild
from dritr_models.formulations.history import has_edited_loss

_MEANINGS = {
    "features": "the rule's features",
    "arms": "the arms; the first is the reference",
    "pairs": "each patient's best arm against each other arm",
    "sos_switches.open": "binaries that stand for the SOS constraints",
    "rows": "the patients, by position in the table",
    "tie": "links coef and intercept to theta",
    "split": "each row's residual, in the parts that the loss prices",
    "inside": "residual in the dead zone",
    "magnitude": "abs(theta), for the lasso",
    "score": "each patient's score",
    "eta": "the dual threshold",
    "lam": "the dual norm",
    "signs": "margin is the score, signed by the effect",
    "wrong": "the ramp's chance of a wrong decision",
    "excess": "loss above eta, if wrong (1) and if right (-1)",
    "exceeds": "excess covers the loss above eta",
    "tail": "shortfall covers the loss above eta",
    "limit": "the bound on theta",
    "treat": "1 where the rule recommends the second arm",
    "decides": "treat follows the sign of the score",
    "shortfall": "loss above eta",
    "ratio": "the worst population's density ratio",
}
_MADE_OF_ROWS = {
    "tie", "split", "score", "signs", "wrong", "exceeds", "decides", "tail", "loss", "total",
    "radius", "capacity", "changes", "residual",
}  # fmt: skip
_MOST_SHOWN, _MOST_SAMPLED = 12, 50
_KEY = "Where only the pattern is shown, # is a number, [.] an index, and sum{n} has n such terms."


def describe(model: pyo.ConcreteModel) -> str:
    """The model in plain text. Parts that are made of patient rows appear as patterns alone."""
    if not isinstance(model, pyo.ConcreteModel):
        raise InputError(f"describe needs a model from build_model; got {type(model).__name__}.")
    model_class = read_model(model).model_class
    variables = list(model.component_data_objects(pyo.Var))
    constraints = sum(1 for _ in model.component_data_objects(pyo.Constraint, active=True))
    lines = [
        f"The {model.name} model ({model_class}): {len(variables):,} variables "
        f"({sum(v.is_integer() for v in variables):,} integer), {constraints:,} constraints.",
        *_purpose(model),
        _KEY,
    ]
    sections: dict[str, tuple[Any, Callable[[Any], Iterator[str]]]] = {
        "Objective": (pyo.Objective, _formulas),
        "Expressions": (pyo.Expression, _formulas),
        "Constraints": (pyo.Constraint, _formulas),
        "Special ordered sets": (pyo.SOSConstraint, _ordered_sets),
        "Variables": (pyo.Var, _domains),
        "Constants": (pyo.Param, _values),
        "Sets": (pyo.Set, _members),
    }
    for title, (kind, state) in sections.items():
        if components := [c for c in model.component_objects(kind, active=True) if len(c)]:
            lines += ["", title]
        for component in components:
            lines.append(_heading(component))
            lines += [
                textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="        ")
                for text in state(component)
            ]
    return "\n".join(lines)


def _purpose(model: pyo.ConcreteModel) -> list[str]:
    """What the rule is for: no formula says which outcome, or which event, is the better."""
    rule = getattr(vars(model).get("origin") or vars(model).get("tree"), "rule", None)
    if rule is None:
        return []
    aim = aim_of(rule.aim, hasattr(model, "origin") and has_edited_loss(model))
    return textwrap.wrap(f"{rule.direction} The rule aims for {aim}.", 100)


def _ordered_sets(component: Any) -> Iterator[str]:
    for one in list(component.values())[:_MOST_SHOWN]:
        yield f"SOS{one.level} over {listing(map(label_of, one.get_variables()))}"


def _heading(component: Any) -> str:
    counted = component.is_indexed() or component.ctype is pyo.Set
    meaning = component.doc or _MEANINGS.get(component.name)
    size = f" ({len(component):,})" if counted else ""
    return f"  {component.name}{size}" + (f": {meaning}" if meaning else "")


def _members(component: Any) -> Iterator[str]:
    if component.name not in ("rows", "patients", "pairs") and not component.is_indexed():
        yield listing(component, 30)


def _values(component: Any) -> Iterator[str]:
    if not component.is_indexed():
        yield f"= {pyo.value(component)}"


def _domains(component: Any) -> Iterator[str]:
    if component.name == "inside" and component.model().origin.space.row_scales is not None:
        yield "within ±#"  # each row has its own
        return
    groups: dict[str, list[Any]] = {}
    for index, variable in component.items():
        sides = zip((">=", "<="), variable.bounds, strict=True)
        facts = ["integer"] * variable.is_integer()
        facts += [f"{sign} {side:.6g}" for sign, side in sides if side is not None]
        facts += [f"fixed at {variable.value}"] * variable.fixed
        groups.setdefault(", ".join(facts) or "free", []).append(index)
    for domain, indices in groups.items():
        yield domain if len(groups) == 1 else f"{domain}: {listing(indices)}"


def _formulas(component: Any) -> Iterator[str]:
    """Each member in full, or the patterns among a sample of them."""
    members = [member for member in component.values() if getattr(member, "active", True)]
    is_data = component.name.partition(".")[0] in _MADE_OF_ROWS
    is_data |= component.ctype is pyo.Objective and not hasattr(component.model(), "origin")
    is_users = component.name == "side_constraints"
    if not is_data and len(members) <= (_MOST_SAMPLED if is_users else _MOST_SHOWN):
        yield from (_formula(member, exact=True) for member in members)
    else:
        sample = members[:: len(members) // _MOST_SAMPLED | 1] + members[-1:]
        yield from dict.fromkeys(_formula(member, exact=False) for member in sample)


def _formula(member: Any, *, exact: bool) -> str:
    if member.ctype is not pyo.Constraint:
        goal = member.sense.name if member.ctype is pyo.Objective else "="
        return f"{goal} {_write(member.expr, exact)}"
    low, high = (
        x is not None and (f"{x:.6g}" if exact else _masked(x)) for x in (member.lb, member.ub)
    )
    body = _write(member.body, exact)
    if member.equality:
        return f"{body} == {high}"
    if low and high:
        return f"{low} <= {body} <= {high}"
    return f"{body} >= {low}" if low else f"{body} <= {high or 'inf'}"


class _Text(NamedTuple):
    exact: str
    pattern: str
    is_sum: bool = False


def _write(expression: Any, exact: bool) -> str:
    try:
        text = _as_text(rebuild(flatten(expression, _name), _OPERATIONS))
    except EditError:  # a function that only Pyomo knows
        return textwrap.shorten(str(expression), 300) if exact else "(a nonlinear expression)"
    return (text.exact if exact else text.pattern).replace("+ -", "- ")


def _name(part: Any) -> _Text:
    component, index = part.parent_component(), part.index()
    keys = [".", *map(str, index[1:] if isinstance(index, tuple) else ())]
    index = f"[{', '.join(keys)}]" if component.is_indexed() else ""
    return _Text(label_of(part), component.name + index)


def _as_text(part: Any) -> _Text:
    return part if isinstance(part, _Text) else _Text(f"{part:.6g}", _masked(part))


def _masked(number: float) -> str:
    """Small whole numbers are a formula's own. Any other may come from a patient's row."""
    return f"{number + 0.0:g}" if number in (-2, -1, 0, 1, 2) else "#"


def _sum(*parts: Any) -> _Text:
    terms = [_as_text(part) for part in parts if part != 0] or [_as_text(0)]
    if len(terms) == 1:
        return terms[0]
    counts = Counter(term.pattern for term in terms)
    pattern = " + ".join(f"sum{{{n:,}}}({p})" if n > 1 else p for p, n in counts.items())
    exact = " + ".join(term.exact for term in terms)
    return _Text(exact if len(terms) <= _MOST_SAMPLED else pattern, pattern, True)


def _fill(template: str, *parts: Any, bracket: bool = True) -> _Text:
    texts = list(map(_as_text, parts))
    exact, pattern = (
        template.format(*(f"({t[side]})" if t.is_sum and bracket else t[side] for t in texts))
        for side in (0, 1)
    )
    return _Text(exact, pattern)


def _product(left: Any, right: Any) -> _Text:
    if left in (1, -1):
        return _fill("{}" if left == 1 else "-{}", right)
    return _fill("{}*{}", left, right)


def _grouped(part: Any) -> _Text:
    """A part that needs brackets as a base or a divisor, unless it is a single name."""
    text = _as_text(part)
    return text._replace(is_sum=any(sign in text.pattern for sign in "+*/") or text.exact[0] == "-")


def _power(base: Any, exponent: Any) -> _Text:
    if isinstance(exponent, float):
        exponent = _Text(f"{exponent:.6g}", f"{exponent:.6g}")
    return _fill("{}**{}", _grouped(base), _grouped(exponent))


_OPERATIONS: dict[str, Callable[..., _Text]] = {
    "sum": _sum,
    "multiply": _product,
    "divide": lambda top, bottom: _fill("{}/{}", top, _grouped(bottom)),
    "power": _power,
    "negate": partial(_fill, "-{}"),
    **{name: partial(_fill, name + "({})", bracket=False) for name in (*FUNCTIONS, "abs")},
}
