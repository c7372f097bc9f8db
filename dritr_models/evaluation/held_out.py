"""Rows that no scored rule was fitted on, with their doubly robust scores."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.data.trial import Trial
from dritr_models.evaluation.intervals import Interval, Sampling, typical_jump
from dritr_models.nuisance.rewards import Rewards

_FEWEST_FREEDOM = 2.0
"""With fewer degrees of freedom, a t interval would be wider than the outcomes allow."""


@dataclass(frozen=True, eq=False)
class Assignment:
    """Each row's chance of each arm: a table, or one row for everyone."""

    chance: Array
    versions: Array | None = None
    """For a cross-fitted policy, the table under every fold's rule."""

    def value(self, by_arm: Array) -> Array:
        """Each row's entry of a table with a column for each arm, under this policy."""
        return (by_arm * self.chance).sum(axis=1)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """All that the estimates need. Benefits are signed so that larger is better."""

    trial: Trial
    sampling: Sampling
    folds: Index
    rule_scores: Array
    """Each arm's score for every row: one table for a fixed rule, else one for each fold."""
    propensity: Array
    modelled: Array
    """The cross-fitted regressions for each arm, net of its cost."""
    scored: Array
    """The doubly robust scores, likewise."""
    model_variances: tuple[float, float]
    """The sampling variance of the modelled baseline, and of a modelled effect."""

    @classmethod
    def of(
        cls, trial: Trial, rewards: Rewards, rule_scores: Array, folds: Index, level: float
    ) -> Self:
        model = rewards.outcome_model
        assert model is not None and rewards.scores is not None
        effect_variance = float(np.mean([effect.variance for effect in model.effects]))
        return cls(
            trial=trial,
            sampling=Sampling.of(trial, level),
            folds=folds,
            rule_scores=rule_scores,
            propensity=model.propensity,
            modelled=rewards.means,
            scored=rewards.scores,
            model_variances=(model.baseline.variance, effect_variance),
        )

    def everyone(self, arm: int) -> Assignment:
        return Assignment(np.eye(len(self.trial.arms))[arm])

    @property
    def is_cross_fitted(self) -> bool:
        return len(self.rule_scores) > 1

    @cached_property
    def rule(self) -> Assignment:
        return self.policy(np.eye(len(self.trial.arms))[self.rule_scores.argmax(axis=2)])

    def policy(self, versions: Array) -> Assignment:
        """The policy that decides each row by the version that did not see it."""
        if not self.is_cross_fitted:
            return Assignment(versions[0])
        return Assignment(versions[self.folds, np.arange(len(self.folds))], versions)

    def interval(
        self,
        scores: Array,
        policy: Assignment,
        stakes: Array,
        loadings: Array | None = None,
        tail: float = 0.0,
    ) -> Interval:
        """The mean of `scores`, which follow the table `stakes` as the policy changes its arm.

        If the scores are of mean outcomes, `loadings` gives each arm's weight in each row's score.
        `tail` is how far one patient beyond the sample's most extreme would lower the mean.
        """
        jump, freedom = self.sampling.jump(scores), math.inf
        down, up = max(-jump, 0.0) + tail, max(jump, 0.0)
        variance = self.sampling.variance(scores) + self._refit_variance(policy, stakes)
        if loadings is not None and loadings.any():
            unseen, freedom = self._few_patients(loadings, variance)
            down = max(down, -unseen.min(axis=1, initial=0.0).sum())
            up = max(up, unseen.max(axis=1, initial=0.0).sum())
        return self.sampling.interval(scores, variance, (float(down), float(up)), freedom)

    def model_variance(self, loadings: Array) -> float:
        """The sampling variance of the modelled benefit, with these weights on the arms."""
        on_baseline = loadings.sum(axis=-1, keepdims=True)
        on_effects = ((loadings - on_baseline * self.propensity) ** 2).sum(axis=1)
        on_effects *= 1 - 1 / len(self.trial.arms)  # an effect is a lead over all other arms
        baseline, effect = self.model_variances
        return self.sampling.mean(baseline * on_baseline[..., 0] ** 2 + effect * on_effects)

    def _refit_variance(self, policy: Assignment, stakes: Array) -> float:
        """What the choice of the rules adds to the variance.

        Each fold is scored by a rule that the other folds chose, so the folds' means are
        correlated. Their covariances sum to at most the variance that refitting the rule adds to
        the mean. Two of K rules share all but 1/(K-1) of their rows, so they disagree on a patient
        1/√(K-1) times as often as independent fits would, and a decision's variance is half of
        that rate. For a stable rule the correction vanishes.
        """
        if policy.versions is None:
            return 0.0
        others = len(policy.versions) - 1
        moves = (Assignment(version - policy.chance).value(stakes) for version in policy.versions)
        return sum(map(self.sampling.variance, moves)) / others * math.sqrt(others) / 2

    def _few_patients(self, loadings: Array, variance: float) -> tuple[Array, float]:
        """What follows from the weights on the outcomes, averaged over the allocation of the arms.

        That is how far each arm's rare outcomes would move the mean, even if it had none, and
        Satterthwaite's degrees of freedom: about how many patients the variance rests on.
        """
        parts, chances = self.sampling.shares * np.atleast_2d(loadings).T, self.propensity.T
        weights = parts / chances
        squares = parts * weights
        levers = (squares * weights).sum(axis=1) / squares.sum()
        total = max(squares.sum(), variance / (self._noise**2 or math.inf))
        freedom = total**2 / (squares * weights * weights).sum()
        # The interval need not reach past an event for every patient who counts.
        most = np.abs(parts).sum(axis=1) / self.sampling.normal_critical**2
        jumps = levers.clip(-most, most)[:, None] * self._rare_outcomes
        return jumps, max(freedom - 1, _FEWEST_FREEDOM)

    @cached_property
    def _rare_outcomes(self) -> Array:
        """For each arm, the size of a rare outcome: as the arm shows it, and as all arms do."""
        benefit, arms = self.trial.benefit, self.trial.arm
        if (size := self._first_event()) is not None:
            return np.full((len(self.trial.arms), 1), self.trial.direction * size)
        means = np.bincount(arms, benefit) / np.bincount(arms)
        within, sizes = benefit - means[arms], []
        for arm, mean in enumerate(means):
            # All other patients together count as one more, which matters if the arm's are alike.
            weights = np.where(arms == arm, 1.0, 1 / len(arms))
            sizes.append([typical_jump(benefit - mean, weights), typical_jump(within)])
        # Skew that the covariates explain is no surprise.
        return np.array(sizes) * (self._noise / within.std() if self._noise < within.std() else 1.0)

    def _first_event(self) -> float | None:
        """If no arm has an event, how far one could move an outcome."""
        outcome, times = self.trial.outcome, self.trial.follow_up
        if times is not None and not times.event[times.time <= times.horizon].any():
            return -times.horizon if times.measure == "rmst" else -1.0
        return 1 - 2 * outcome[0] if np.ptp(outcome) == 0 and outcome[0] in (0, 1) else None

    @cached_property
    def _noise(self) -> float:
        """The SD of the outcomes about the regressions."""
        expected = self.trial.own(self.modelled + self.trial.costs)
        return float(np.std(self.trial.benefit - expected))
