"""The best tree for a trial's rewards: the work behind PolicyTree."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dritr_models.algorithms.declared import Declared
from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.trees.limited import Best
from dritr_models.algorithms.trees.models import solve_condensed, solve_full
from dritr_models.algorithms.trees.robust import best_tree
from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array
from dritr_models.core.checks import listing
from dritr_models.core.errors import InfeasibleError, InputError, TimeLimitError
from dritr_models.core.quiet import warn
from dritr_models.core.solution import Solution, Status
from dritr_models.core.trees import Branch, Question, TreeProblem
from dritr_models.data.by_arm import read_caps
from dritr_models.data.folds import FOLDS, assign_folds, independent_units
from dritr_models.data.trial import Trial
from dritr_models.formulations.capacity import RateGap
from dritr_models.formulations.editing import Edit, apply_edits, edit_name
from dritr_models.formulations.history import accept_state, edits_in_force
from dritr_models.formulations.tree import add_population, build_tree
from dritr_models.formulations.tree_edits import RequireSplit, TreeEdit, check_requirements
from dritr_models.methods.trees.grafts import grafts
from dritr_models.methods.trees.options import TreeOptions, TreeResult
from dritr_models.methods.trees.problem import as_policy, tree_problem
from dritr_models.methods.trees.tuning import DEPTHS, choose_size, leaf_sizes
from dritr_models.nuisance.by_group import vary_by_group
from dritr_models.nuisance.rewards import Rewards, rewards_to_follow
from dritr_models.rules.rule import Rule
from dritr_models.rules.tree import Tree

SEARCH_SECONDS = 30.0
"""The limit on a fit's searches, when none is given."""
_TUNING_SHARE = 1 / 3
_STARTS = 2
_SOME_POPULATIONS = (
    "Of the declared set, this model holds only the worst populations that a fit meets. `solve` "
    "adds any others that it needs, but an exported file's optimum is a lower bound."
)


@dataclass(frozen=True, eq=False)
class TreeTask:
    """A tree's problem at its chosen size, with the edits that the search can hold."""

    trial: Trial
    problem: TreeProblem
    edits: tuple[Edit, ...]
    is_searchable: bool
    """False if some edit needs the full model."""
    result: TreeResult
    deadline: float
    notes: tuple[str, ...]

    def solve(self, engine: Engine) -> tuple[Tree, Solution, TreeResult, Sequence[str]]:
        problem, covariates = self.problem, self.trial.encoding.covariates
        if self.is_searchable and engine.condense:
            solved = solve_condensed(problem, self._search(self.deadline), engine, self.deadline)
        else:
            model = self._write()
            best = self._search_widely() if engine.condense else None
            solved = solve_full(model, engine, self.deadline, best)
        solution = solved.describe(problem, engine)
        policy = as_policy(problem, solved.tree, covariates, as_asked=not self.is_searchable)
        return policy, solution, self.result, (*self.notes, *_note_gap(solution))

    @property
    def blank(self) -> Tree:
        """What stands in a model's rule until it is solved."""
        return as_policy(self.problem, 0, ())

    def write_for_user(self, rule: Rule) -> Any:
        """The full Pyomo model, with the edits applied, and with the rule that `solve` fills in."""
        model, notes = self._write(), self.trial.notes
        model.tree.rule, model.tree.covariates = rule, self.trial.encoding.covariates
        if self.problem.populations is not None:
            for costs in self._search(self.deadline).goals:
                add_population(model, costs)
            accept_state(model)
            notes += (_SOME_POPULATIONS,)
        for note in notes:
            warn(note, stacklevel=4)
        return model

    def _write(self) -> Any:
        model = build_tree(self.problem)
        apply_edits(model, self.edits)
        return model

    def _search_widely(self) -> Best:
        """The best tree without the functions, and some unlike it that they may allow instead."""
        problem, until = self.problem, (time.perf_counter() + self.deadline) / 2
        best = self._search(until)
        assert best.tree is not None
        asked = {x.question.axis for x, _ in problem.walk(best.tree) if isinstance(x, Branch)}
        unlike = [replace(problem, forbidden=problem.forbidden | {axis}) for axis in sorted(asked)]
        unlike += [replace(problem, depth=depth) for depth in range(problem.depth)]
        trees = [best_tree(other, until, quick=True).tree for other in unlike]
        others = dict.fromkeys(problem.simplify(tree) for tree in trees if tree is not None)
        starts = list(others)
        deeper = [x for x in self.edits if isinstance(x, RequireSplit) and x.node > 1]
        if deeper:
            starts = [best.tree, *starts]
            for edit in sorted(deeper, key=lambda x: x.node):
                starts = [x for tree in starts for x in grafts(problem, tree, edit)]
                starts = sorted(filter(problem.allows, set(starts)), key=problem.risk)[:_STARTS]
        return replace(best, others=tuple(sorted(starts, key=problem.risk)))

    def _search(self, deadline: float) -> Best:
        problem, first = self.problem, self.problem.first
        is_clash = (first.axis if isinstance(first, Question) else first) in problem.forbidden
        is_clash |= problem.barred is not None and bool(problem.barred.all(axis=1).any())
        best = None if is_clash else best_tree(problem, deadline)
        if best is not None and best.tree is not None:
            return best
        demands = (
            *map(edit_name, self.edits),
            *dict.fromkeys(x.name.split(": ")[0] for x in problem.limits),
        )
        trees = f"tree of depth {problem.depth}, with {problem.min_leaf} or more rows in each leaf,"
        if best is not None and best.bound < math.inf:
            raise TimeLimitError(
                f"No {trees} was found that meets {listing(demands)}. Raise time_limit."
            )
        raise InfeasibleError(
            f"No {trees} meets all of {listing(demands)}. Loosen one, or allow a larger tree.",
            demands,
        )


def prepare_tree(trial: Trial, options: TreeOptions, engine: Engine) -> TreeTask:
    """Estimate the rewards, and choose whichever of depth and leaf size were left open."""
    declared, ambiguity = options.declared.on(trial)
    rewards = rewards_to_follow(trial, options.seed, options.effect_model)
    rewards = vary_by_group(trial, rewards, declared.group_columns)
    gaps = [edit for edit in options.edits if isinstance(edit, RateGap)]
    edits = tuple(edit for edit in options.edits if not isinstance(edit, RateGap))
    table = _table_to_fit(rewards, declared)
    problem = tree_problem(trial, table, read_caps(options.budget, trial.arms), gaps)
    if isinstance(ambiguity, Ambiguity):
        problem = replace(problem, ambiguity=ambiguity)
    else:
        problem = replace(problem, populations=ambiguity)
    problem, is_searchable = replace(problem, centring=declared.risk), True
    check_requirements(edits, problem)
    for edit in edits:
        narrowed = edit.narrow(problem) if isinstance(edit, TreeEdit) else None
        problem, is_searchable = narrowed or problem, is_searchable and narrowed is not None
    seconds = (
        SEARCH_SECONDS if engine.clock.limit is None else engine.clock.limit - engine.clock.elapsed
    )
    now = time.perf_counter()
    if (options.min_leaf or 0) > len(trial):
        raise InputError(
            f"min_leaf is {options.min_leaf:,}, but there are only {len(trial):,} usable rows."
        )
    # An edit that the search cannot see may name any node of a usual tree.
    depths = (
        (DEPTHS if is_searchable else DEPTHS[2:]) if options.depth is None else (options.depth,)
    )
    sizes = leaf_sizes(len(trial)) if options.min_leaf is None else [options.min_leaf]
    depth, size, values = depths[0], sizes[0], None
    if len(depths) * len(sizes) > 1 and depths[-1]:
        model = rewards.outcome_model
        folds = assign_folds(trial, FOLDS, options.seed) if model is None else model.folds
        judge = rewards.means if rewards.scores is None else rewards.scores
        units, until = independent_units(trial)[0], now + _TUNING_SHARE * seconds
        depth, size, values = choose_size(problem, judge, folds, units, depths, sizes, until)
    result = TreeResult(declared, depth, size, rewards.model, table, values)
    problem = replace(problem, depth=depth, min_leaf=size)
    return TreeTask(trial, problem, edits, is_searchable, result, now + seconds, rewards.notes)


def _table_to_fit(rewards: Rewards, declared: Declared) -> Array:
    """The means are smooth, so they blur the steps that a tree could find; the scores are noisy.

    Halfway between does best for a plain tree. A worst case would chase the noise.
    """
    if rewards.scores is None or declared.parts or declared.c != 1:
        return rewards.means
    return (rewards.means + rewards.scores) / 2


def solve_tree(model: Any, solver: Any = "auto", time_limit: float | None = None) -> Rule:
    """Solve a tree's model from ``build_model``, with any changes made by hand."""
    engine, origin = Engine.configure(solver, time_limit), model.tree
    edits = edits_in_force(model, origin.rule.edits)
    solved = solve_full(model, engine, time.perf_counter() + (engine.clock.limit or SEARCH_SECONDS))
    policy = as_policy(origin.problem, solved.tree, origin.covariates, as_asked=True)
    return replace(
        origin.rule,
        policy=policy,
        covariates=tuple(c for c in origin.covariates if c.name in policy.covariates),
        edits=edits,
        solution=solved.describe(origin.problem, engine),
    )


def _note_gap(solution: Solution) -> tuple[str, ...]:
    if solution.status is Status.OPTIMAL:
        return ()
    note = "This is the best tree found, but it is not proven to be the best of its size."
    if solution.gap is not None:
        note += f" No other is better by more than {solution.gap:.3g}."
    if solution.status is Status.TIME_LIMIT:
        note += " For a proof, raise time_limit or lower the depth."
    return (note,)
