"""One Newton step: the minimum of a quadratic plus the penalty, under the edits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyomo.environ as pyo
from scipy import sparse

from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.backends.highs import METHODS, run_highs
from dritr_models.backends.matrix import MatrixForm, read_model
from dritr_models.backends.report import Termination
from dritr_models.backends.tolerances import FEASIBILITY
from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import SolverError
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic
from dritr_models.formulations.convex import build_convex, start_convex
from dritr_models.formulations.editing import Scope

Step = Callable[[Quadratic], Iterate]


def newton_step(problem: ConvexProblem, engine: Engine, *, relax: bool) -> Step:
    """The step for `problem`. With `relax`, integer variables may take any value in their range."""
    if not engine.edits:
        return partial(_free_step, problem.penalty)
    limits = Limits.of(problem, engine)

    def step(quadratic: Quadratic) -> Iterate:
        whole = not relax and limits.form.integer.any()
        if not whole and limits.form.continuous_class in ("LP", "QP"):
            x = limits.minimise(quadratic)
            if x is not None:
                return limits.point(x)
        try:
            return _model_step(problem, engine, quadratic, relax)
        except SolverError:
            # A step can be too steep for a solver. The descent then stops where it has got to, and
            # the model that follows a relaxed descent reports any fault that is real.
            if not (relax and problem.loss.is_sharp and _is_steep(quadratic)):
                raise
            return Iterate(quadratic.center)

    return step


@dataclass(frozen=True, eq=False)
class Limits:
    """The edited model with no loss, read once so that many steps can share it."""

    model: pyo.ConcreteModel
    form: MatrixForm
    theta: Index
    """The columns of `form` that hold the coefficients."""
    rows: int

    @classmethod
    def of(cls, problem: ConvexProblem, engine: Engine) -> "Limits":
        # A term in every coefficient gives each a column. Its cost is then taken out again.
        zeros, rows = np.zeros(problem.design.width), len(problem.rows)
        model = _rowless_model(problem, engine, Quadratic(zeros, 0.0, zeros + 1))
        for variable in model.theta.values():
            if variable.fixed:  # it would have no column
                variable.bounds, variable.fixed = (variable.value, variable.value), False
        form = read_model(model, rows / problem.unit)
        column = {id(variable): j for j, variable in enumerate(form.variables)}
        theta = np.array([column[id(variable)] for variable in model.theta.values()])
        form.cost[theta] -= rows
        return cls(model, form, theta, rows)

    def minimise(self, quadratic: Quadratic) -> Array | None:
        """A feasible answer to the relaxation, or None. A descent test is proof enough."""
        start = np.zeros(len(self.form.cost))
        start[self.theta] = quadratic.center
        form = self.relaxation(quadratic)
        reply = run_highs(form, METHODS["QP"][0], None, start)
        if reply.x is None or reply.claim not in (Termination.OPTIMAL, Termination.OTHER):
            return None
        return reply.x if form.violation(reply.x) <= FEASIBILITY else None

    def relaxation(self, quadratic: Quadratic) -> MatrixForm:
        """The QP with `quadratic` as its loss, and no integers."""
        form, theta = self.form, self.theta
        constant, gradient = quadratic.value_and_gradient(np.zeros(len(theta)))
        cost = form.cost.copy()
        cost[theta] += self.rows * gradient
        hessian = np.zeros((len(cost),) * 2) if form.hessian is None else form.hessian.toarray()
        hessian[np.ix_(theta, theta)] += self.rows * np.asarray(quadratic.hessian)
        return replace(
            form,
            offset=form.offset + self.rows * constant,
            cost=cost,
            hessian=sparse.csc_array(hessian),
            integer=np.zeros_like(form.integer),
            continuous_class="QP",
        )

    def point(self, x: Array) -> Iterate:
        return Iterate(x[self.theta], self.form.value(x) / self.rows)


def _is_steep(quadratic: Quadratic) -> bool:
    return quadratic.hessian is not None and quadratic.hessian.diagonal().max() > 100


def _free_step(penalty: Penalty, quadratic: Quadratic) -> Iterate:
    """Coefficients with a lasso penalty stay where they are: only a model can move them."""
    assert quadratic.hessian is not None
    center = quadratic.center
    hessian, gradient = quadratic.hessian.copy(), quadratic.gradient + penalty.ridge * center
    hessian.flat[:: len(center) + 1] += penalty.ridge + 1e30 * penalty.lasso
    theta = center - np.linalg.solve(hessian, gradient)
    return Iterate(theta, penalty.value(theta))


def _model_step(
    problem: ConvexProblem, engine: Engine, quadratic: Quadratic, relax: bool
) -> Iterate:
    model = _rowless_model(problem, engine, quadratic)
    form = read_model(model, len(problem.rows) / problem.unit)
    if relax:
        form = replace(form, integer=np.zeros_like(form.integer))
    # The user's solver has the last word on the rule, but may not handle the class of a step.
    # Under "auto", options are meant for the solver that has that word.
    solver = engine.solver
    if solver and (solver.interface == "auto" or form.model_class not in solver.classes):
        engine = replace(engine, solver=None)
    return engine.solve(model, form, is_step=True)


def _rowless_model(
    problem: ConvexProblem, engine: Engine, quadratic: Quadratic
) -> pyo.ConcreteModel:
    rowless = replace(problem.take(np.empty(0, dtype=np.intp)), folded=quadratic)
    model = build_convex(rowless, scores=engine.scope > Scope.RULE)
    start_convex(model, quadratic.center)
    if engine.scope > Scope.RULE:
        model.rows.update(np.unique(problem.rows).tolist())
    return engine.edited(model)
