"""The components that every model shares: the rule, its penalty and the objective."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.var import IndexedVar
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from dritr_models.core.errors import EditError
from dritr_models.core.problems import ConvexProblem, Penalty, RobustProblem
from dritr_models.core.space import RuleSpace
from dritr_models.rules.rule import Rule

_SEALED = ("features", "coef", "intercept", "theta", "tie", "penalty", "side_constraints", "score")


@dataclass(eq=False)
class Origin:
    """What a model was built from. Every model carries one as ``model.origin``."""

    form: str
    """"convex", "majorant", "joint" or "exact"."""
    space: RuleSpace
    unit: float
    """The objective's natural size."""
    row_count: int
    problem: ConvexProblem | RobustProblem | None = None
    rule: Rule | None = None
    """The rule whose coefficients a solution replaces. Set on models that users receive."""
    definitions: dict[str, list[Any]] = field(default_factory=dict, repr=False)
    sizes: dict[str, list[float]] = field(default_factory=dict, repr=False)
    """The natural size of each member of the variables that are in the outcome's units."""

    @property
    def solver_scale(self) -> float:
        """The factor that turns the mean into a sum, which solvers handle far more accurately."""
        return max(self.row_count, 1) / self.unit

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        # A clone shares the arrays, but must watch its own components.
        return Origin(**{**vars(self), "definitions": deepcopy(self.definitions, memo)})


class _Coefficients(IndexedVar):
    """Variables that refuse ``coef[name] = 0``, which Pyomo would take for a mere start."""

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse_assignment(f"{self.name}[{index!r}]", value)


def refuse_assignment(name: str, value: Any) -> NoReturn:
    raise EditError(
        f"model.{name} = {value} would only set a starting value. Use model.{name}.fix(...) to "
        "hold it there, or model.side_constraints.add(...) to tie it to others."
    )


def linear(coefficients: Iterable[float], variables: Iterable[Any]) -> LinearExpression:
    """``sum(a * x)``, ten times faster than Pyomo's operators. Give it Python floats."""
    terms = zip(coefficients, variables, strict=True)
    return LinearExpression(list(map(MonomialTermExpression, terms)))


def add_rule(model: pyo.ConcreteModel, origin: Origin) -> None:
    """Declare the rule, in the user's units and in the standardised ones that the rows use.

    With each feature's centre m and spread s, the outcome's unit u, and t = mixing @ theta::

        t[j] = s[j] * coef[j] / u                           tie[j]
        t[0] = intercept / u + sum_j m[j] / s[j] * t[j]     tie[0]

    t is `theta` itself, but within a category or a term that is penalised. From three arms on,
    `coef` and `intercept` have an arm's label as their first index, and the first arm's are tied
    to 0. `theta` goes on with any coefficients that are not part of the rule.
    """
    space = origin.space
    model.origin = origin
    model.features = pyo.Set(initialize=space.names, dimen=1)
    model.arms = pyo.Set(initialize=space.arms, dimen=1)
    by_arm = [model.arms] if len(space.arms) > 2 else []
    model.coef = _Coefficients(
        *by_arm, model.features, doc="the rule's coefficients, in original units"
    )
    intercept = _Coefficients if by_arm else pyo.Var
    model.intercept = intercept(*by_arm, doc="the rule's intercept, in original units")
    model.theta = _Coefficients(range(space.width), doc="standardised coefficients")
    mixing = np.eye(space.size) if space.mixing is None else space.mixing
    block = np.vstack([mixing[0] - (space.center / space.spread) @ mixing[1:], mixing[1:]])
    parts, ties = np.kron(space.contrasts[named_arms(space)], block), []
    for variable, size, part in zip(rule_variables(model), rule_sizes(space), parts, strict=True):
        used = np.flatnonzero(part).tolist()
        theta = [model.theta[j] for j in used]
        ties.append(linear([1 / size, *(-part[used]).tolist()], [variable, *theta]))
    model.tie = pyo.Constraint(range(len(ties)), rule=lambda _, j: (ties[j], 0.0))
    model.side_constraints = pyo.ConstraintList(doc="the user's constraints")


def add_scores(model: pyo.ConcreteModel) -> None:
    """Name each patient's score, for edits: ``score[i]``, or from three arms ``score[i, arm]``."""
    space, patients = model.origin.space, model.origin.space.patients.tolist()
    theta = list(model.theta.values())[: space.rule_width]
    rows = np.kron(space.contrasts[named_arms(space)], space.unit * space.features).tolist()
    keys = patients if len(space.arms) == 2 else [(i, arm) for arm in space.arms for i in patients]
    scores = {key: linear(row, theta) for key, row in zip(keys, rows, strict=True)}
    model.score = pyo.Expression(keys, rule=scores)


def add_penalty(model: pyo.ConcreteModel, penalty: Penalty) -> None:
    """Write the penalty, in the objective's unit u::

    u * sum_j (ridge[j] * theta[j]**2 / 2 + lasso[j] * magnitude[j])     penalty
    -magnitude[j] <= theta[j] <= magnitude[j]                            covers[j, ±1]
    """
    theta, unit = model.theta, model.origin.unit
    terms = [unit * r / 2 * theta[j] ** 2 for j, r in enumerate(penalty.ridge.tolist()) if r]
    if shrunk := penalty.lasso.nonzero()[0].tolist():
        model.magnitude = pyo.Var(shrunk, bounds=(0, None))
        model.covers = pyo.Constraint(
            shrunk, (-1, 1), rule=lambda m, j, sign: sign * theta[j] <= m.magnitude[j]
        )
        terms.append(linear((unit * penalty.lasso[shrunk]).tolist(), model.magnitude.values()))
    model.penalty = pyo.Expression(expr=pyo.quicksum(terms))


def add_objective(model: pyo.ConcreteModel, loss: Any) -> None:
    """Minimise ``loss + penalty``."""
    model.loss = pyo.Expression(expr=loss)
    model.objective = pyo.Objective(expr=model.loss + model.penalty)
    model.origin.definitions = _definitions(model)


def named_arms(space: RuleSpace) -> slice:
    """The arms whose scores a model names. Of two, the second's says it all."""
    return slice(1 if len(space.arms) == 2 else 0, None)


def rule_variables(model: pyo.ConcreteModel) -> list[Any]:
    """Each named arm's intercept and coefficients in original units, in the order of `tie`."""
    coef, count = list(model.coef.values()), len(model.features)
    return [
        variable
        for a, intercept in enumerate(model.intercept.values())
        for variable in (intercept, *coef[a * count : (a + 1) * count])
    ]


def rule_sizes(space: RuleSpace) -> list[float]:
    """The natural size of each of `rule_variables`."""
    return [space.unit, *(space.unit / space.spread).tolist()] * len(space.arms[named_arms(space)])


def check_definitions(model: pyo.ConcreteModel) -> None:
    """Refuse changes that the rest of the model would not see."""
    now = _definitions(model)
    for name, before in model.origin.definitions.items():
        if list(map(id, now.get(name, ()))) != list(map(id, before)):
            raise EditError(
                f"model.{name} was replaced, redefined or switched off, but the rest of the model "
                "still rests on the original. Add to model.side_constraints, or change "
                "model.penalty.expr or model.loss.expr in place."
            )


def _definitions(model: pyo.ConcreteModel) -> dict[str, list[Any]]:
    found = {name: [vars(model)[name]] for name in (*_SEALED, "loss") if name in vars(model)}
    if "tie" in found:
        found["tie"] += [tie.expr for tie in model.tie.values() if tie.active]
    if "score" in found:
        found["score"] += [score.expr for score in model.score.values()]
    return found
