"""A Pyomo model read into scaled arrays: to classify it, to hand it to HiGHS, to check answers."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.core.expr.visitor import identify_variables
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dritr_models.backends.cones import Cone, find_cone
from dritr_models.backends.row_sizes import natural_size
from dritr_models.backends.tolerances import NOISE
from dritr_models.core.arrays import Array, Mask
from dritr_models.core.errors import EditError
from dritr_models.formulations.ordered_sets import write_switches
from dritr_models.formulations.rule_block import check_definitions, rule_sizes, rule_variables

_KNOWN_TYPES = {
    pyo.Block, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Param, pyo.Var, pyo.Expression,
    pyo.Constraint, pyo.Objective, pyo.Suffix, pyo.BooleanVar, pyo.SOSConstraint,
}  # fmt: skip
_LARGEST_COEFFICIENT = 1e15
"""HiGHS drops rows in silence beyond this."""


@dataclass(frozen=True, eq=False)
class MatrixForm:
    """Minimise ``offset + cost @ x + x @ hessian @ x / 2`` with ``row_lower <= matrix @ x <= ...``.

    A variable's value is ``x * column_scale``. Variables that nothing refers to are left out.
    """

    variables: list[Any]
    column_scale: Array
    lower: Array
    upper: Array
    integer: Mask
    constraints: list[Any]
    row_scale: Array
    matrix: sparse.csr_array
    row_lower: Array
    row_upper: Array
    objective: Any
    objective_scale: float
    offset: float
    cost: Array
    hessian: sparse.csc_array | None
    nonlinear_constraints: list[Any]
    nonlinear_scale: list[float]
    continuous_class: str
    """"LP", "QP" or "QCQP", all convex, or else "NLP"."""
    cones: dict[int, Cone] = field(default_factory=dict)
    """The nonlinear constraints that are second-order cones, by the constraint's id."""
    not_convex: frozenset[int] = frozenset()
    """The ids of the nonlinear constraints that are neither convex quadratics nor cones."""

    @property
    def model_class(self) -> str:
        return f"MI{self.continuous_class}" if self.integer.any() else self.continuous_class

    @property
    def is_convex(self) -> bool:
        return self.model_class in ("LP", "QP", "QCQP")

    def gradient(self, x: Array) -> Array:
        return self.cost if self.hessian is None else self.cost + self.hessian @ x

    def value(self, x: Array) -> float:
        """The scaled objective, if it is at most quadratic."""
        return self.offset + float((self.cost + self.gradient(x)) @ x) / 2

    def read_values(self) -> Array:
        """The variables' present values, scaled; NaN where there is none."""
        return np.array([v.value for v in self.variables], dtype=float) / self.column_scale

    def load_values(self, x: Array) -> None:
        for variable, value in zip(self.variables, (x * self.column_scale).tolist(), strict=True):
            if not variable.fixed:
                variable.set_value(None if math.isnan(value) else value, skip_validation=True)

    def violation(self, x: Array) -> float:
        """The largest relative breach of a constraint, bound or integrality; `x` must be loaded."""
        activity = self.matrix @ x
        nonlinear = zip(self.nonlinear_constraints, self.nonlinear_scale, strict=True)
        breaches = [
            np.maximum(self.row_lower - activity, activity - self.row_upper) / (1 + abs(activity)),
            np.maximum(self.lower - x, x - self.upper) / (1 + abs(x)),
            abs(x - x.round())[self.integer],
            [cone.breach(x) for cone in self.cones.values()],
            [
                -row.slack() / (1 / scale + abs(pyo.value(row.body)))
                for row, scale in nonlinear
                if id(row) not in self.cones
            ],
        ]
        return float(np.nan_to_num(np.concatenate([[0.0], *breaches]), nan=np.inf).max())

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.matrix.T


def read_model(model: pyo.ConcreteModel, objective_scale: float | None = None) -> MatrixForm:
    """Check that a solver would see all of `model`, and read it."""
    with PauseGC():
        origin = getattr(model, "origin", None)
        _check_components(model)
        write_switches(model)
        reader = _Reader()
        objective = _only_objective(model)
        repn = generate_standard_repn(objective.expr, quadratic=True)
        costs = reader.columns_of(repn.linear_vars)
        pairs = [reader.columns_of(side) for side in zip(*repn.quadratic_vars, strict=True)]
        kinds = {"LP"}
        if repn.nonlinear_expr is not None:
            kinds.add("NLP")
            reader.columns_of(repn.nonlinear_vars)
        for component in model.component_objects(pyo.Constraint, active=True):
            if origin is None or component is not model.tie:
                for row in component.values():
                    if row.active:
                        reader.add(row)
        units = {}
        if origin is not None:
            check_definitions(model)
            units = _add_ties(reader, model) | _residual_sizes(reader, model)
        scale = objective.sense * (objective_scale or (origin.solver_scale if origin else 1.0))
        return _assemble(reader, model, units, objective, scale, repn, costs, pairs, kinds)


class _Reader:
    """Collects the linear rows, numbering variables as they appear."""

    def __init__(self) -> None:
        self.variables: list[Any] = []
        self.column: dict[int, int] = {}
        self.rows: list[Any] = []
        self.nonlinear: list[Any] = []
        self.not_convex: set[int] = set()
        """The ids of the nonlinear rows that are not convex quadratics."""
        self.sides: list[tuple[float, float]] = []
        self.starts, self.indices, self.values = [0], list[int](), list[float]()

    def columns_of(self, variables: Any) -> list[int]:
        try:
            return list(map(self.column.__getitem__, map(id, variables)))
        except KeyError:
            for variable in variables:
                if self.column.setdefault(id(variable), len(self.variables)) == len(self.variables):
                    self.variables.append(variable)
            return self.columns_of(variables)

    def add(self, row: Any) -> None:
        lower, body, upper = row.to_bounded_expression(evaluate_bounds=True)
        constant = 0.0
        if type(body) is LinearExpression and set(map(type, body.args)) == {MonomialTermExpression}:
            values, variables = zip(*[term.args for term in body.args], strict=True)
        else:
            repn = generate_standard_repn(body, quadratic=True)
            if not repn.is_linear():
                self.nonlinear.append(row)
                self.columns_of(list(identify_variables(body, include_fixed=False)))
                if not _is_convex_row(repn, lower, upper):
                    self.not_convex.add(id(row))
                return
            values, variables, constant = repn.linear_coefs, repn.linear_vars, repn.constant
        self.indices += self.columns_of(variables)
        self.values += values
        self.starts.append(len(self.indices))
        self.rows.append(row)
        self.sides.append(
            (
                -np.inf if lower is None else lower - constant,
                np.inf if upper is None else upper - constant,
            )
        )


def _add_ties(reader: _Reader, model: pyo.ConcreteModel) -> dict[int, float]:
    """Tie in the coefficients that an edit touched, and return the natural size of each.

    The others only restate `theta` in units that may be extreme, so the solver is spared them.
    """
    sizes, units = rule_sizes(model.origin.space), {}
    for variable, tie, size in zip(rule_variables(model), model.tie.values(), sizes, strict=True):
        limited = variable.fixed or variable.bounds != (None, None) or variable.is_integer()
        if limited or id(variable) in reader.column:
            reader.add(tie)
            units[reader.column[id(variable)]] = 1.0 if variable.is_integer() else size
    return units


def _residual_sizes(reader: _Reader, model: pyo.ConcreteModel) -> dict[int, float]:
    """The natural size of the residuals' parts, which are in the outcome's units."""
    return {
        reader.column[id(variable)]: size
        for name, sizes in model.origin.sizes.items()
        for variable, size in zip(model.component(name).values(), sizes, strict=False)
        if id(variable) in reader.column and not variable.is_integer()
    }


def _assemble(
    reader: _Reader,
    model: pyo.ConcreteModel,
    units: dict[int, float],
    objective: Any,
    objective_scale: float,
    repn: Any,
    costs: list[int],
    pairs: list[list[int]],
    kinds: set[str],
) -> MatrixForm:
    width = len(reader.variables)
    column_scale = np.ones(width)
    column_scale[list(units)] = list(units.values())
    lower, upper, integer = _read_domains(reader.variables, model)
    indices = np.array(reader.indices, dtype=np.int32)
    values = (
        np.fromiter(reader.values, float, len(indices))
        if _all_numbers(reader.values)
        else (np.array([pyo.value(value) for value in reader.values], dtype=float))
    )
    values *= column_scale[indices]
    starts = np.array(reader.starts, dtype=np.int32)
    row_scale = np.ones(len(reader.rows))
    if units:
        row_of = np.repeat(np.arange(len(row_scale)), np.diff(starts))
        on_rule = np.isin(indices, list(units))
        largest = np.zeros(len(row_scale))
        np.maximum.at(largest, row_of[on_rule], abs(values[on_rule]))
        row_scale[largest > 0] = 1 / largest[largest > 0]
        values *= row_scale[row_of]
    matrix = sparse.csr_array((values, indices, starts), shape=(len(row_scale), width))
    matrix.sum_duplicates()
    cost = np.zeros(width)
    cost[costs] = repn.linear_coefs
    cost *= objective_scale * column_scale
    hessian = None
    if pairs:
        first, second = np.array(pairs, dtype=np.int32)
        half = objective_scale * np.array(repn.quadratic_coefs, dtype=float)
        half *= column_scale[first] * column_scale[second]
        _check_numbers(half, "the objective")
        hessian = _symmetric(half, first, second, width)
        kinds.add("QP" if _is_semidefinite(hessian) else "NLP")
    sides = np.array(reader.sides, dtype=float).reshape(-1, 2) * row_scale[:, None]
    _check_numbers(np.append(cost, 0 * repn.constant), "the objective")
    _check_numbers(values, "a constraint")
    if np.isnan(sides).any() or np.isnan(lower).any() or np.isnan(upper).any():
        raise EditError("A bound or a right-hand side is not a number. Check the edits.")
    sizes = {id(reader.variables[j]): size for j, size in units.items()}
    nonlinear_scale, cones = [1 / natural_size(row, sizes) for row in reader.nonlinear], {}
    for row, scale in zip(reader.nonlinear, nonlinear_scale, strict=True):
        kinds.add("QCQP")
        if id(row) not in reader.not_convex:
            continue
        if cone := find_cone(row, scale, reader.column, column_scale, lower, upper):
            cones[id(row)] = cone
        else:
            kinds.add("NLP")
    return MatrixForm(
        variables=reader.variables,
        column_scale=column_scale,
        lower=lower / column_scale,
        upper=upper / column_scale,
        integer=integer,
        constraints=reader.rows,
        row_scale=row_scale,
        matrix=matrix,
        row_lower=sides[:, 0].copy(),
        row_upper=sides[:, 1].copy(),
        objective=objective,
        objective_scale=objective_scale,
        offset=objective_scale * repn.constant,
        cost=cost,
        hessian=hessian,
        nonlinear_constraints=reader.nonlinear,
        nonlinear_scale=nonlinear_scale,
        continuous_class=max(kinds, key=("LP", "QP", "QCQP", "NLP").index),
        cones=cones,
        not_convex=frozenset(reader.not_convex - cones.keys()),
    )


def _all_numbers(values: list[Any]) -> bool:
    return set(map(type, values)) <= {float, int}


def _read_domains(variables: list[Any], model: pyo.ConcreteModel) -> tuple[Array, Array, Mask]:
    for component in {id(v.parent_component()): v for v in variables}.values():
        if component.model() is not model:
            raise EditError(
                f"Variable {component.name} belongs to another model. An edit must use the model "
                "that it is given, because models are rebuilt."
            )
    lower, upper = np.array([v.bounds for v in variables], dtype=object).reshape(-1, 2).T
    lower = np.where(np.equal(lower, None), -np.inf, lower).astype(float)  # type: ignore[call-overload]
    upper = np.where(np.equal(upper, None), np.inf, upper).astype(float)  # type: ignore[call-overload]
    integer = np.zeros(len(variables), dtype=bool)
    for j, variable in enumerate(variables):
        if variable.fixed:
            if variable.value is None:
                raise EditError(f"{variable.name} is fixed without a value. Use fix(value).")
            lower[j], upper[j] = max(lower[j], variable.value), min(upper[j], variable.value)
        elif variable.domain is not pyo.Reals and not variable.is_continuous():
            if not variable.is_integer():
                raise EditError(f"{variable.name} must be real, integer or binary.")
            integer[j] = True
    return lower, upper, integer


def _check_components(model: pyo.ConcreteModel) -> None:
    for kind in model.collect_ctypes(active=True) - _KNOWN_TYPES:
        name = next(iter(model.component_objects(kind, active=True))).name
        raise EditError(
            f"The model holds a {kind.__name__} ({name}), which some solvers skip in silence. "
            "Rewrite it as ordinary constraints, for example with "
            "TransformationFactory('gdp.bigm').apply_to(model)."
        )


def _only_objective(model: pyo.ConcreteModel) -> Any:
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise EditError(
            f"The model has {len(objectives)} active objectives, but needs exactly one. To add a "
            "term, use model.penalty.expr += ..."
        )
    return objectives[0]


def _check_numbers(values: Array, place: str) -> None:
    if not (abs(values) < _LARGEST_COEFFICIENT).all():
        raise EditError(
            f"A coefficient in {place} is missing, infinite, or over {_LARGEST_COEFFICIENT:g} "
            "times the others, and solvers would misread it. Check and rescale the edits."
        )


def _symmetric(half: Array, first: Any, second: Any, width: int) -> sparse.csc_array:
    places = np.concatenate([first, second]), np.concatenate([second, first])
    return sparse.csc_array((np.concatenate([half, half]), places), shape=(width, width))


def _is_semidefinite(hessian: sparse.csc_array) -> bool:
    diagonal = hessian.diagonal()
    coupled = np.flatnonzero(np.diff(hessian.indptr) > (diagonal != 0))
    if diagonal.min() < 0:
        return False
    if not len(coupled):
        return True
    eigenvalues = np.linalg.eigvalsh(hessian[:, coupled].toarray()[coupled])
    return bool(eigenvalues[0] >= -NOISE * eigenvalues[-1])


def _is_convex_row(repn: Any, lower: float | None, upper: float | None) -> bool:
    if repn.nonlinear_expr is not None or (lower is None) == (upper is None):
        return False
    local = _Reader()
    first, second = (local.columns_of(side) for side in zip(*repn.quadratic_vars, strict=True))
    half = np.array(repn.quadratic_coefs, dtype=float) * (1 if lower is None else -1)
    return _is_semidefinite(_symmetric(half, first, second, len(local.variables)))
