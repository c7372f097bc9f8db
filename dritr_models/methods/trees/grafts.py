"""First trees for the full model, when a question is required below the first."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dritr_models.core.arrays import Index
from dritr_models.core.trees import Branch, Node, Question, TreeProblem
from dritr_models.formulations.tree_edits import RequireSplit

_QUANTILES = np.linspace(0.1, 0.9, 9)


def grafts(problem: TreeProblem, tree: Node, edit: RequireSplit) -> Iterator[Node]:
    """`tree` with the required question at its node, and the best arm on each side of it."""
    axis, required = edit.axis_of(problem, edit.name), edit.question(problem)

    def best_arm(rows: Index) -> int:
        return int((problem.weights[rows] @ problem.losses[rows]).argmin())

    def visit(node: Node, rows: Index, turns: str) -> Iterator[Node]:
        if turns and isinstance(node, Branch):
            yes = problem.answers(node.question, rows)
            if turns[0] == "0":
                yield from (replace(node, yes=x) for x in visit(node.yes, rows[yes], turns[1:]))
            else:
                yield from (replace(node, no=x) for x in visit(node.no, rows[~yes], turns[1:]))
        elif not turns:
            for question in [required] if required else _questions(problem, axis, rows):
                yes = problem.answers(question, rows)
                yield Branch(question, best_arm(rows[yes]), best_arm(rows[~yes]))

    # After its leading 1, a node's number in binary spells the way to it.
    return visit(tree, np.arange(len(problem.weights)), f"{edit.node:b}"[1:])


def _questions(problem: TreeProblem, j: int, rows: Index) -> list[Question]:
    axis = problem.axes[j]
    codes = np.unique(np.quantile(axis.codes[rows], _QUANTILES, method="lower")).tolist()
    return [Question(j, frozenset([code]) if axis.levels else code) for code in codes]
