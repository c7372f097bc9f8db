"""A method's task once the covariates and points are chosen."""

from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np

from dritr_models.algorithms.bsum import Stopping
from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.forms import describe_run
from dritr_models.algorithms.population import WrittenSet
from dritr_models.algorithms.robust import Search
from dritr_models.core.problems import RobustProblem
from dritr_models.core.space import RuleSpace
from dritr_models.formulations.held import unedited
from dritr_models.methods.cards.search import Proposal
from dritr_models.methods.robust import RobustTask, finish
from dritr_models.methods.task import Fit, Pricing, R, Task


@dataclass(frozen=True, eq=False)
class Chosen(Generic[R]):
    """`task`, to be solved under the proposal's held engine. `free` is its fit with no integers."""

    task: Task[R]
    free: Fit[R]
    proposal: Proposal

    @property
    def space(self) -> RuleSpace:
        return self.task.space

    def pricing(self) -> Pricing[R] | None:
        return self.task.pricing()

    def solve(self, engine: Engine) -> Fit[R]:
        """BSUM goes on from the search's own rule, unless that calls for a smaller radius."""
        task, problem = self.task, self.free.problem
        is_bsum = isinstance(task, RobustTask) and task.algorithm == "bsum"
        # A set that is written as constraints has its worst cases found afresh for each rule.
        is_written = isinstance(task, RobustTask) and isinstance(task.ambiguity, WrittenSet)
        if is_bsum and not is_written and isinstance(problem, RobustProblem):
            search = Search(engine, np.random.default_rng(0))
            if (run := search.run(problem, self.proposal.theta)).is_sound:
                run = finish(run, search, Stopping())
                if run.c == problem.ambiguity.c:
                    return replace(self.free, point=run.point, solution=describe_run(run, engine))
        return task.solve(engine)

    def write(self, engine: Engine, form: str | None, iteration: int | None) -> tuple[Any, R]:
        """The model at the held fit, with its integers free for any solver to search."""
        held, result = self.task.write(engine, form, iteration)
        return self.proposal.stepped.edited(unedited(held)), result
