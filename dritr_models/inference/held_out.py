"""Rows that no scored rule was fitted on, with their doubly robust scores."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.data.trial import Trial
from dritr_models.inference.intervals import Interval, Sampling
from dritr_models.nuisance.effects import Nuisance


@dataclass(frozen=True, eq=False)
class Policy:
    """Each row's chance of the second arm."""

    chance: Array | float
    versions: Array | None = None
    """For a cross-fitted policy, the chances under every fold's rule: one line per fold."""


@dataclass(frozen=True, eq=False)
class Response:
    """A benefit for each row, net of the cost, as a line in the chance of the second arm."""

    untreated: Array
    effect: Array

    def under(self, policy: Policy) -> Array:
        return self.untreated + policy.chance * self.effect


@dataclass(frozen=True, eq=False)
class HeldOut:
    """All that the estimates need. Benefits are signed so that larger is better."""

    trial: Trial
    sampling: Sampling
    folds: Index
    rule_scores: Array
    """Each rule's score for every row: one line for a fixed rule, else one for each fold."""
    propensity: Array
    modelled: Response
    """The cross-fitted regressions."""
    scored: Response
    """The doubly robust scores."""
    cost: float

    @classmethod
    def of(
        cls, nuisance: Nuisance, rule_scores: Array, folds: Index, cost: float, level: float
    ) -> Self:
        return cls(
            trial=nuisance.trial,
            sampling=Sampling.of(nuisance.trial, level),
            folds=folds,
            rule_scores=rule_scores,
            propensity=nuisance.propensity,
            modelled=Response(nuisance.expected(0.0), nuisance.effect.held_out - cost),
            scored=Response(nuisance.score(0.0), nuisance.effect_score - cost),
            cost=cost,
        )

    @property
    def is_cross_fitted(self) -> bool:
        return len(self.rule_scores) > 1

    @cached_property
    def rule(self) -> Policy:
        return self.policy((self.rule_scores > 0).astype(float))

    def policy(self, versions: Array) -> Policy:
        """The policy that decides each row by the version that did not see it."""
        if not self.is_cross_fitted:
            return Policy(versions[0])
        return Policy(versions[self.folds, np.arange(len(self.folds))], versions)

    def interval(self, scores: Array, policy: Policy, stakes: Array) -> Interval:
        """The mean of `scores`, which move by `stakes` where the policy changes its decision.

        Each fold is scored by a rule that the other folds chose, so the folds' means are
        correlated. Their covariances sum to at most the variance that refitting the rule adds to
        the mean, and that is added here. Two of K rules share all but 1/(K-1) of their rows, so
        they disagree on a patient 1/√(K-1) times as often as independent fits would, and a
        decision's variance is half of that rate. For a stable rule the correction vanishes.
        """
        if policy.versions is None:
            return self.sampling.interval(scores)
        others = len(policy.versions) - 1
        moves = (stakes * (version - policy.chance) for version in policy.versions)
        disagreement = sum(map(self.sampling.variance, moves)) / others
        return self.sampling.interval(scores, disagreement * math.sqrt(others) / 2)
