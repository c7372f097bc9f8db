"""From a trial to its rewards: what each arm would give each patient."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.trial import Trial
from dritr_models.nuisance.censoring import modelled_outcomes
from dritr_models.nuisance.learners import CrossFit, DefaultLearner
from dritr_models.nuisance.propensity import find_propensity
from dritr_models.nuisance.users_model import cross_fit_users


@dataclass(frozen=True, eq=False)
class Rewards:
    """Tables with a row for each patient and a column for each arm, net of the arm's cost.

    Larger is better. Each row's entries come from models that did not see its fold.
    """

    means: Array
    """The expected benefit. A worst case must rest on these, or it would chase noise."""
    model: str
    """The name of the effect model."""
    scores: Array | None = None
    """The doubly robust scores: noisy, but right on average. None for the user's own rewards."""
    outcome_model: "OutcomeModel | None" = None
    notes: tuple[str, ...] = ()

    @property
    def is_constant(self) -> bool:
        """Whether the data show one effect for everyone."""
        return self.model == "constant"


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """``benefit = baseline(x) + (1 - propensity(x, arm)) * effect(x, arm)``, before any cost."""

    folds: Index
    propensity: Array
    baseline: CrossFit
    """The mean benefit under the trial's own assignment."""
    effects: list[CrossFit]
    """Each arm's lead over the others together."""

    @property
    def leads(self) -> Array:
        """Each arm's mean benefit, less the baseline."""
        leads = (1 - self.propensity) * np.array([x.held_out for x in self.effects]).T
        return leads - (self.propensity * leads).sum(axis=1, keepdims=True)

    @property
    def name(self) -> str:
        names = dict.fromkeys(effect.name for effect in self.effects)
        return ", ".join(name for name in names if name != "constant") or "constant"


def find_rewards(
    trial: Trial, seed: int, effect_model: Any = None, *, refine: bool = False
) -> Rewards:
    """Estimate the rewards from the trial's outcomes, one part of `OutcomeModel` at a time.

    This is the R-learner (Nie and Wager 2021). A scikit-learn `effect_model` is then fitted to the
    doubly robust scores, which needs no row weights (the DR-learner; Kennedy 2023).

    A large effect is noise to the first fit of the baseline. `refine` fits it again without that.
    """
    folds = assign_folds(trial, FOLDS, seed)
    propensity = find_propensity(trial, folds)
    learner = DefaultLearner(trial.neutral_features, folds, seed)
    centred, explained = trial.received - propensity.values, np.zeros(len(trial))
    # An estimated propensity may be wrong. Further passes approach the joint least-squares fit,
    # which does not depend on it.
    for _ in range(1 if trial.propensity is not None else 2):
        baseline = learner.cross_fit(trial.benefit - explained, trial.weights)
        ratios = (trial.benefit - baseline.held_out)[:, None] / centred
        effects = _for_each_arm(learner.cross_fit, ratios, trial.weights[:, None] * centred**2)
        model = OutcomeModel(folds, propensity.values, baseline, effects)
        explained = trial.own(model.leads)
    if refine and trial.propensity is not None:
        model = replace(model, baseline=learner.cross_fit(trial.benefit - explained, trial.weights))
    if effect_model is not None:
        scores = _rewards_of(trial, model).scores
        assert scores is not None
        gross, chance = scores + trial.costs, propensity.values
        leads = (gross - (chance * gross).sum(axis=1, keepdims=True)) / (1 - chance)
        fit = cross_fit_users(effect_model, trial, folds, seed)
        model = replace(
            model,
            effects=_for_each_arm(fit, leads, np.broadcast_to(trial.weights[:, None], leads.shape)),
        )
    return replace(_rewards_of(trial, model), notes=propensity.notes)


def rewards_to_follow(trial: Trial, seed: int, effect_model: Any) -> Rewards:
    """The rewards that a rule is fitted to: the user's own, or else estimates."""
    if trial.rewards is not None:
        if effect_model is not None:
            raise InputError(
                "Give rewards= or effect=, or else effect_model, not both: one would be ignored."
            )
        return Rewards(trial.rewards - trial.costs, "given")
    if effect_model is None and (start := modelled_outcomes(trial)) is not None:
        return _corrected(trial, start, seed)
    rewards = find_rewards(trial, seed, effect_model)
    if not rewards.is_constant or rewards.scores is None:
        return rewards
    # All that varies in the estimates is then noise.
    means = np.average(rewards.scores + trial.costs, axis=0, weights=trial.weights)
    return replace(rewards, means=means - trial.costs)


def _corrected(trial: Trial, start: Array, seed: int) -> Rewards:
    """A model's expected outcomes, plus the rewards of what it leaves unexplained.

    Hazards use the times better than their restricted means do, but may not be proportional.
    """
    rest = find_rewards(replace(trial, outcome=trial.outcome - trial.own(start)), seed)
    assert rest.scores is not None
    start, name = trial.direction * start, "Cox" if rest.is_constant else f"Cox with {rest.model}"
    return Rewards(start + rest.means, name, start + rest.scores, notes=rest.notes)


def _rewards_of(trial: Trial, model: OutcomeModel) -> Rewards:
    means = model.baseline.held_out[:, None] + model.leads
    surprise = (trial.benefit - trial.own(means)) / trial.own(model.propensity)
    means -= trial.costs
    return Rewards(means, model.name, means + trial.received * surprise[:, None], model)


def _for_each_arm(
    fit: Callable[[Array, Array], CrossFit], targets: Array, weights: Array
) -> list[CrossFit]:
    if targets.shape[1] > 2:
        return [fit(*pair) for pair in zip(targets.T, weights.T, strict=True)]
    second = fit(targets[:, 1], weights[:, 1])  # of two arms, each one's lead mirrors the other's
    return [
        replace(second, held_out=-second.held_out, predict=lambda x: -second.predict(x)),
        second,
    ]
