"""The method's fit with no integers, tuned for the short rule that it will become."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.robust import Search, cross_validate_alpha
from dritr_models.algorithms.supports import best_for_ramp, narrowed, sampled
from dritr_models.core.problems import RobustProblem
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.formulations.edits import AtMost
from dritr_models.formulations.held import CardEdit
from dritr_models.methods.cards.holding import without
from dritr_models.methods.q_learning import LassoTask
from dritr_models.methods.robust import ALPHAS, RobustTask
from dritr_models.methods.task import Fit, Task


def free_fit(task: Task[Any], engine: Engine) -> Fit[Any]:
    """A penalty that suits every covariate can flatten a short rule, so it is chosen on one."""
    loose = without(engine, CardEdit, task.space)
    counts = [edit.count for edit in engine.edits if isinstance(edit, AtMost)]
    if not (isinstance(task, RobustTask) and task.alpha is None and counts) or loose.edits:
        return task.solve(loose)
    fit, trial = replace(task, alpha=ALPHAS[0]).solve(loose), task.trial
    assert isinstance(fit.problem, RobustProblem)
    support, _ = best_for_ramp(fit.problem, fit.point.theta, min(counts), engine, swaps=False)[0]
    problem, model = narrowed(sampled(fit.problem), support)[0], task.rewards.outcome_model
    folds = assign_folds(trial, FOLDS, task.seed) if model is None else model.folds
    search = Search(loose, np.random.default_rng(task.seed))
    alpha, risks = cross_validate_alpha(
        problem, folds[trial.rows.searchsorted(problem.rows)], ALPHAS, search
    )
    if alpha != ALPHAS[0]:
        fit = replace(task, alpha=alpha).solve(loose)
    by_alpha = pd.Series(risks, pd.Index(ALPHAS, name="alpha"))
    return replace(fit, result=replace(fit.result, alpha_risks=by_alpha))


def tuned_as(task: Task[Any], fit: Fit[Any]) -> Task[Any]:
    """The task with the penalty of `fit`, which saves choosing it again for each proposal."""
    if isinstance(task, RobustTask | LassoTask):
        return replace(task, alpha=fit.result.alpha)
    return task
