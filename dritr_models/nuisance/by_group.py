"""Rewards that differ by group, for a rule that must serve each group but cannot see it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.space import even_contrasts
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.trial import Trial
from dritr_models.nuisance.correction import Evidence, Prior, fit_correction
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.nuisance.rewards import Rewards


def vary_by_group(trial: Trial, rewards: Rewards, columns: Iterable[str], seed: int = 0) -> Rewards:
    """Move each group's estimated rewards as far as its own outcomes call for.

    The pooled model gives like patients the same effect at every site, so it would hide a site
    that differs. The user's own rewards stay as they are.
    """
    if trial.rewards is None:
        for column in columns:
            rewards = _vary(trial, rewards, column, seed)
    return rewards


def _vary(trial: Trial, rewards: Rewards, column: str, seed: int) -> Rewards:
    model, gross = rewards.outcome_model, rewards.means + trial.costs
    if model is None:  # as for censored times
        folds = assign_folds(trial, FOLDS, seed)
        chance = find_propensity(trial, folds).values
        baseline = (chance * gross).sum(axis=1)
    else:
        folds, chance, baseline = model.folds, model.propensity, model.baseline.held_out
    groups, features, leads = trial.groups[column], trial.neutral_features, _centred(gross, chance)
    surprise = trial.benefit - baseline - trial.own(leads)
    axes = even_contrasts(len(trial.arms))
    axes = axes - axes.mean(axis=0)
    effects, contrasts = leads @ np.linalg.pinv(axes).T, (trial.received - chance) @ axes
    prior = Prior.from_source(features, leads, trial.weights, float(surprise.var()))
    changes, likeliest = np.zeros_like(effects), 0.0
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        seen = Evidence(features[rows], effects[rows], contrasts[rows], surprise[rows])
        changes[rows], changed = _change(seen, prior, trial.weights[rows], folds[rows])
        likeliest = max(likeliest, changed)
    if rewards.is_constant and likeliest < 0.5:
        return rewards  # all that would vary is noise
    means = rewards.means + _centred(changes @ axes.T, chance)
    return replace(rewards, means=means, model=f"{rewards.model}, by {column}")


def _change(seen: Evidence, prior: Prior, weights: Array, folds: Index) -> tuple[Array, float]:
    """One group's cross-fitted change in effect, and the mean chance that there is one."""
    change, chances = np.zeros_like(seen.effect), []
    for fold in np.unique(folds):
        # A group that lies in one fold, as a cluster does, has only its own rows to learn from.
        held = folds == fold
        correction = fit_correction(seen, prior, weights if held.all() else weights * ~held)
        effect = seen.effect[held]
        change[held] = correction.apply(seen.covariates[held], effect) - effect
        chances.append(correction.chance)
    return change, float(np.mean(chances))


def _centred(by_arm: Array, chance: Array) -> Array:
    return by_arm - (chance * by_arm).sum(axis=1, keepdims=True)
