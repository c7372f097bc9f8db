"""The effect of treatment in each leaf of a tree, from rows that did not choose that leaf."""

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Index, Mask
from dritr_models.core.errors import InputError
from dritr_models.evaluation.held_out import HeldOut
from dritr_models.evaluation.intervals import Interval
from dritr_models.evaluation.result import Evaluation
from dritr_models.rules.rule import Rule
from dritr_models.rules.tree import Tree

_FEWEST_IN_ARM = 2
_UNKNOWN = Interval(*[np.nan] * 4)


def leaf_effects(evaluation: Evaluation, rule: Rule | None = None) -> pd.DataFrame:
    """Each arm's gain over the first in each leaf: positive is better, and costs are charged.

    A row is indexed by its place in ``rule.leaves`` and by its arm. `n` counts the patients behind
    it. `rule` is the tree that `evaluate` judged or, after `cross_evaluate`, the one fitted to all
    of the same rows. A leaf has no estimate if too few held-out patients stand for it.
    """
    held, rule = evaluation.held, rule or evaluation.rule
    if rule is None:
        raise InputError("After cross_evaluate, give leaf_effects the fitted tree's rule_ as well.")
    trial, tree = held.trial, rule.tree
    if not tree.covariates <= {covariate.name for covariate in trial.encoding.covariates}:
        raise InputError("The tree asks about columns that were not evaluated. Use its own table.")
    places = tree.encoded_leaves(trial.encoding, trial.features)
    if evaluation.procedure is not None:
        versions = _stand_ins(evaluation, tree, places)
    else:
        versions = np.full_like(places, -1)[None] if evaluation.in_sample else places[None]
    rows = {
        (leaf, trial.arms[arm]): _effect(held, versions == leaf, arm)
        for leaf in range(len(tree.leaves))
        for arm in range(1, len(trial.arms))
    }
    index = pd.MultiIndex.from_tuples(rows, names=["leaf", "arm"])
    return pd.DataFrame(list(rows.values()), index, ["n", *Interval._fields])


def _stand_ins(evaluation: Evaluation, tree: Tree, places: Index) -> Index:
    """For each fold, the leaf of `tree` that every row stands for; -1 for none.

    All rows chose the leaves of `tree`, so effects within them would flatter it. Each fold is
    sorted by a tree that never saw it, and each leaf of that tree stands for the most similar leaf
    of `tree` that gives the same arm.
    """
    procedure, held = evaluation.procedure, evaluation.held
    assert procedure is not None
    versions = np.full((len(held.rule_scores), len(places)), -1)
    if procedure.table is not None:  # a pipeline's or a search's own trees are out of reach
        return versions
    trial = procedure.trial
    own = places == np.arange(len(tree.leaves))[:, None]
    arms = np.array([leaf.arm for leaf, _ in tree.leaves])
    for fitted, version in zip(evaluation.fold_rules, versions, strict=True):
        other = fitted.tree
        reached = other.encoded_leaves(trial.encoding, trial.features)
        for place, (leaf, _) in enumerate(other.leaves):
            inside = reached == place
            likeness = (arms == leaf.arm) * (own & inside).sum(axis=1)
            if likeness.any():
                version[inside] = (likeness / (own | inside).sum(axis=1)).argmax()
    return versions


def _effect(held: HeldOut, versions: Mask, arm: int) -> tuple[float, ...]:
    policy = held.policy(np.stack([~versions, versions], axis=2).astype(float))
    inside, trial = policy.chance[:, 1], held.trial
    if (inside @ trial.received)[[0, arm]].min() < _FEWEST_IN_ARM:
        return int(inside.sum()), *_UNKNOWN
    contrast = np.eye(len(trial.arms))[arm] - np.eye(len(trial.arms))[0]
    leads, share = held.scored @ contrast, held.sampling.mean(inside)
    mean = held.sampling.mean(inside * leads) / share
    pulls = (leads - mean) / share
    stakes, loadings = np.outer(pulls, [0.0, 1.0]), np.outer(inside / share, contrast)
    return int(inside.sum()), *held.interval(mean + inside * pulls, policy, stakes, loadings)
