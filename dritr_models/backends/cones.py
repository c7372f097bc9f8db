"""Second-order cones: finding them among a model's constraints, and writing them for a solver.

A cone may be written ``sqrt(quadratic) <= linear``, or as ``sum(x**2) <= t**2`` or
``sum(x**2) <= s * t`` with bounds that keep s and t from being negative.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core import expr as nodes
from pyomo.repn import generate_standard_repn
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dritr_models.backends.tolerances import NOISE, ROUNDING
from dritr_models.core.arrays import Array
from dritr_models.formulations.editing import new_block

_TIP = 1e-7
"""The width over which a cone's tip is rounded, for solvers that need derivatives."""


@dataclass(frozen=True, eq=False)
class Cone:
    """``norm(v[1:]) <= v[0]``, with ``v = matrix @ x + offset`` in the form's scaled units."""

    matrix: sparse.csr_array
    offset: Array
    is_squared: bool
    """Whether the constraint itself compares the squares of the two sides."""

    def sides(self, x: Array) -> tuple[float, float]:
        v = self.matrix @ x + self.offset
        return float(np.linalg.norm(v[1:])), float(v[0])

    def breach(self, x: Array) -> float:
        norm, limit = self.sides(x)
        return (norm - limit) / (1 + abs(limit))

    def cut(self, x: Array) -> tuple[Array, float]:
        """The plane ``slope @ x <= side`` that holds the whole cone, and touches it near `x`."""
        v = self.matrix @ x + self.offset
        direction = np.append(-1.0, v[1:] / (np.linalg.norm(v[1:]) or 1.0))
        return direction @ self.matrix, -float(direction @ self.offset)

    def rows(self) -> Iterator[tuple[list[float], list[int], float]]:
        """The weights, columns and offset of each entry of v."""
        for i, offset in enumerate(self.offset.tolist()):
            span = slice(*self.matrix.indptr[i : i + 2])
            yield self.matrix.data[span].tolist(), self.matrix.indices[span].tolist(), offset


def find_cone(
    row: Any, scale: float, column: dict[int, int], sizes: Array, lower: Array, upper: Array
) -> Cone | None:
    """The cone that `scale` times `row` states, if any. The bounds are in the user's units."""
    if (row.lb is None) == (row.ub is None):
        return None
    breach = generate_standard_repn(
        scale * (row.body - row.ub if row.lb is None else row.lb - row.body), quadratic=True
    )
    if breach.nonlinear_expr is None:
        norm, limit = _squares(_homogeneous(breach, column, sizes))
        if limit.shape[0] != 1:
            return None
        weights, at = limit.data, limit.indices
        ends = weights * np.array([np.append(x / sizes, 1.0)[at] for x in (lower, upper)])
        if ends.max(axis=0).sum() <= NOISE:
            limit = -limit
        elif ends.min(axis=0).sum() < -NOISE:
            return None  # both halves of the double cone are allowed
    else:
        factor, inner = _root_of(breach.nonlinear_expr)
        if inner is None or factor <= 0 or breach.quadratic_vars:
            return None
        square = generate_standard_repn(factor**2 * inner, quadratic=True)
        if square.nonlinear_expr is not None:
            return None
        norm, negative = _squares(_homogeneous(square, column, sizes))
        if negative.shape[0]:
            return None
        line = np.append(np.zeros(len(sizes)), breach.constant)
        line[[column[id(v)] for v in breach.linear_vars]] = breach.linear_coefs
        limit = sparse.csr_array(-line[None] * np.append(sizes, 1.0))
    if not norm.shape[0]:
        return None
    whole = sparse.vstack([limit, norm], format="csr")
    return Cone(whole[:, :-1], whole[:, [-1]].toarray().ravel(), breach.nonlinear_expr is None)


def write_cones(
    model: pyo.ConcreteModel, cones: Iterable[Cone], x: list[Any], *, smooth: bool
) -> None:
    """Add each cone in the form that conic solvers know or, with `smooth`, as a convex function."""
    for cone in cones:
        block = new_block(model, "cone")
        block.side = side = pyo.Var(range(len(cone.offset)), initialize=0.0)
        block.defines = pyo.ConstraintList()
        for variable, (weights, columns, offset) in zip(side.values(), cone.rows(), strict=True):
            entry = offset + sum(w * x[j] for w, j in zip(weights, columns, strict=True))
            block.defines.add(variable == entry)
            variable.set_value(pyo.value(entry, exception=False) or 0.0)
        square = sum(side[i] ** 2 for i in range(1, len(side)))
        if smooth:
            block.holds = pyo.Constraint(expr=pyo.sqrt(square + _TIP**2) <= side[0] + _TIP)
        else:
            side[0].setlb(0)
            block.holds = pyo.Constraint(expr=square <= side[0] ** 2)


def _root_of(node: Any) -> tuple[float, Any]:
    """(a, b) if `node` is ``a * sqrt(b)``; otherwise b is None."""
    varying = [part for part in getattr(node, "args", ()) if not pyo.is_fixed(part)]
    if len(varying) != 1:
        return 0.0, None
    fixed = [pyo.value(part) for part in node.args if pyo.is_fixed(part)]
    is_first = varying[0] is node.args[0]
    if isinstance(node, nodes.PowExpression):
        return 1.0, varying[0] if is_first and fixed == [0.5] else None
    if isinstance(node, nodes.UnaryFunctionExpression):
        return 1.0, varying[0] if node.getname() == "sqrt" else None
    factor, inner = _root_of(varying[0])
    if isinstance(node, nodes.NegationExpression):
        return -factor, inner
    if isinstance(node, nodes.ProductExpression):
        return fixed[0] * factor, inner
    if isinstance(node, nodes.DivisionExpression) and is_first:
        return factor / fixed[0], inner
    is_alone = isinstance(node, nodes.SumExpression) or node.is_named_expression_type()
    return factor, inner if is_alone and not any(fixed) else None


def _homogeneous(repn: Any, column: dict[int, int], sizes: Array) -> sparse.csr_array:
    """The symmetric Q for which a quadratic is ``z @ Q @ z``, where z is x and then 1."""
    one = len(sizes)
    pairs = [(column[id(a)], column[id(b)]) for a, b in repn.quadratic_vars]
    first, second = np.array(
        [*pairs, *((column[id(v)], one) for v in repn.linear_vars), (one, one)]
    ).T
    sizes = np.append(sizes, 1.0)
    values = np.array([*repn.quadratic_coefs, *repn.linear_coefs, repn.constant], dtype=float)
    half = sparse.csr_array(
        (values * sizes[first] * sizes[second] / 2, (first, second)), shape=(one + 1, one + 1)
    )
    return (half + half.T).tocsr()


def _squares(quadratic: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Matrices P and N with ``quadratic = P.T @ P - N.T @ N``."""
    width, used = quadratic.shape[0], np.flatnonzero(np.diff(quadratic.indptr))
    groups = connected_components(quadratic, directed=False)[1][used]
    found = {sign: [sparse.csr_array((0, width))] for sign in (1, -1)}
    for group in np.unique(groups):
        at = used[groups == group]
        values, vectors = np.linalg.eigh(quadratic[at][:, at].toarray())
        for j in np.flatnonzero(abs(values) > ROUNDING * abs(values).max()):
            kept = abs(vectors[:, j]) > ROUNDING
            root = np.sqrt(abs(values[j])) * vectors[kept, j]
            row = sparse.csr_array((root, at[kept], [0, len(root)]), shape=(1, width))
            found[int(np.sign(values[j]))].append(row)
    return sparse.vstack(found[1], format="csr"), sparse.vstack(found[-1], format="csr")
