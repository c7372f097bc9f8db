"""Handing a tree's models to a solver, and checking its answer against all rows."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.trees.limited import Best
from dritr_models.algorithms.trees.outliers import usual_unit
from dritr_models.backends.matrix import MatrixForm, read_model
from dritr_models.backends.tolerances import OPTIMALITY, PROVEN
from dritr_models.backends.verified import CheckedResult, solve_form
from dritr_models.core.errors import EditError, InfeasibleError, SolverError, TimeLimitError
from dritr_models.core.solution import Solution, Status, Step
from dritr_models.core.trees import Branch, Node, TreeProblem
from dritr_models.formulations.tree import (
    add_population,
    binaries_of,
    is_only_narrowed,
    numbered,
    read_tree,
)
from dritr_models.formulations.tree_choice import build_choice, find_places, read_choice

_LAST_CHANCE_SECONDS = 1.0
_SHORTLIST = 4
"""The thresholds of each number in a first search of the full model, besides those found so far."""


@dataclass(frozen=True, eq=False)
class Solved:
    """A tree that has passed the checks."""

    tree: Node
    objective: float
    bound: float | None
    answer: CheckedResult
    explicit_rows: int
    is_late: bool

    def describe(self, problem: TreeProblem, engine: Engine) -> Solution:
        bound = None if self.bound is None else min(self.bound, self.objective)
        gap = None if bound is None else self.objective - bound
        status = Status.TIME_LIMIT if self.is_late else Status.FEASIBLE
        tolerance = PROVEN if self.explicit_rows else OPTIMALITY
        if gap is not None and gap <= tolerance * usual_unit(problem):
            status = Status.OPTIMAL
        return Solution(
            solver=self.answer.solver,
            status=status,
            objective=self.objective,
            form="tree",
            model_class=self.answer.model_class,
            history=(self.objective,),
            gap=gap,
            bound=bound,
            seconds=engine.clock.elapsed,
            solver_seconds=engine.clock.in_solvers,
            rows=len(problem.rows),
            explicit_rows=self.explicit_rows,
            log=self.answer.log,
            models=(
                Step(
                    0,
                    "tree",
                    self.explicit_rows,
                    self.answer.solver,
                    self.objective,
                    self.answer.seconds,
                ),
            ),
        )


def solve_condensed(problem: TreeProblem, best: Best, engine: Engine, deadline: float) -> Solved:
    """Let the solver choose among the questions that the search has not ruled out."""
    assert best.tree is not None
    tree, is_late = problem.simplify(best.tree), time.perf_counter() >= deadline
    if not problem.allows(tree):
        raise SolverError("The search gave a tree that breaks a limit. Please report this.")
    is_open = best.bound < best.value - OPTIMALITY * usual_unit(problem)
    places = find_places(problem, (tree, *(best.others if is_open else ())))
    model = build_choice(problem, places, best.goals)
    answer = _solve(model, read_model(model), engine, deadline)
    chosen, risk = (
        problem.simplify(read_choice(model, places[0], len(problem.arms))),
        problem.risk(tree),
    )
    bound = risk - (best.value - best.bound)  # huge rewards round the two sums differently
    if chosen != tree and problem.allows(chosen) and problem.risk(chosen) < risk:
        tree, risk = chosen, problem.risk(chosen)
    return Solved(tree, risk, bound, answer, 0, is_late)


def solve_full(
    model: pyo.ConcreteModel, engine: Engine, deadline: float, best: Best | None = None
) -> Solved:
    """Solve the full model as it stands. `best` is from a search that ignored some of its edits.

    Under a declared set, each answer's worst population is added until the model knows it.
    """
    problem, found = model.tree.problem, list[Solved]()
    while True:
        solved = _solve_once(model, engine, deadline, best)
        if problem.populations is None:
            return solved
        missed = problem.risk(solved.tree) - pyo.value(model.loss)
        if not is_only_narrowed(model):
            solved = replace(solved, objective=solved.objective + max(missed, 0.0))
        found.append(solved)
        if missed <= PROVEN * problem.unit or time.perf_counter() >= deadline:
            winner = min(found, key=lambda x: x.objective)
            return replace(winner, bound=solved.bound, is_late=time.perf_counter() >= deadline)
        add_population(model, problem.worst_costs(solved.tree))


def _solve_once(
    model: pyo.ConcreteModel, engine: Engine, deadline: float, best: Best | None
) -> Solved:
    problem = model.tree.problem
    form = read_model(model, len(problem.rows) / problem.unit)
    if form.objective_scale < 0:
        raise EditError("A tree's objective is minimised. To maximise a term, subtract it.")
    trees = [] if best is None or best.tree is None else [problem.simplify(best.tree), *best.others]
    # The search's bound holds whatever constraints were added, but not for another objective.
    is_narrowed = is_only_narrowed(model)
    known = best.bound if best is not None and is_narrowed else -math.inf
    answers: list[tuple[CheckedResult, Node]] = []
    narrower = [_pinned(model, form, tree) for tree in trees]
    narrower += [_shortlisted(model, form, trees)] if trees else []
    is_late, bound = False, known
    for part in (*narrower, form):
        if answers and min(x.objective for x, _ in answers) <= known + PROVEN * problem.unit:
            break
        if answers and time.perf_counter() >= deadline:
            is_late = True
            break
        until = deadline if part is form else (time.perf_counter() + deadline) / 2
        try:
            answers.append((_solve(model, part, engine, until), read_tree(model)))
        except (InfeasibleError, TimeLimitError) as error:
            if part is form and not answers:
                raise
            is_late = isinstance(error, TimeLimitError)
            continue
        is_late = answers[-1][0].status is Status.TIME_LIMIT
        if part is form and answers[-1][0].bound is not None:
            bound = max(known, answers[-1][0].bound)
    answer, tree = min(answers, key=lambda pair: pair[0].objective)
    # The tree is held in place once more: without its idle questions, if the edits allow that.
    for candidate in dict.fromkeys((problem.simplify(tree), tree)):
        with suppress(InfeasibleError):
            held = _solve(model, _pinned(model, form, candidate), engine, math.inf)
            if held.objective <= answer.objective + PROVEN * problem.unit:
                answer, tree = replace(answer, objective=held.objective), candidate
                break
    objective = problem.risk(tree) if is_narrowed else answer.objective
    proven = bound if bound > -math.inf else None
    return Solved(tree, objective, proven, answer, len(problem.rows), is_late)


def _solve(
    model: pyo.ConcreteModel, form: MatrixForm, engine: Engine, until: float
) -> CheckedResult:
    seconds = max(until - time.perf_counter(), _LAST_CHANCE_SECONDS) if until < math.inf else None
    answer = solve_form(model, form, engine.solver, seconds)
    engine.clock.in_solvers += answer.seconds
    return answer


def _pinned(model: pyo.ConcreteModel, form: MatrixForm, tree: Node) -> MatrixForm:
    lower, upper = form.lower.copy(), form.upper.copy()
    values = {id(variable): value for variable, value in binaries_of(model, tree)}
    for j, variable in enumerate(form.variables):
        if (value := values.get(id(variable))) is not None:
            lower[j], upper[j] = max(lower[j], value), min(upper[j], value)
    return replace(form, lower=lower, upper=upper)


def _shortlisted(model: pyo.ConcreteModel, form: MatrixForm, trees: Sequence[Node]) -> MatrixForm:
    """The model with few thresholds: at all other ranks, `nested` holds as an equation."""
    problem, kept = model.tree.problem, set()
    for axis in problem.axes:
        quantiles = np.quantile(axis.codes, np.arange(1, _SHORTLIST + 1) / (_SHORTLIST + 1))
        is_short = bool(axis.levels) or len(axis.values) <= _SHORTLIST
        kept |= {
            (axis.name, int(r) + 1)
            for r in (range(-1, len(axis.values)) if is_short else quantiles)
        }
    for node in (x for tree in trees for x in numbered(tree).values() if isinstance(x, Branch)):
        if isinstance(node.question.codes, int):
            kept.add((problem.axes[node.question.axis].name, node.question.codes + 1))
    closed = [
        row.parent_component() is model.nested and row.index()[1:] not in kept
        for row in form.constraints
    ]
    return replace(form, row_lower=np.where(closed, form.row_upper, form.row_lower))
