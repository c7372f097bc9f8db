"""A trial as validated arrays: what every estimator and every evaluation starts from."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.design import Design
from dritr_models.core.space import Arms, RuleSpace, against, even_contrasts
from dritr_models.data import coding
from dritr_models.data.encoding import Encoding
from dritr_models.data.features import Feature
from dritr_models.data.inputs import Sources
from dritr_models.data.missing_codes import MissingCodes
from dritr_models.data.survival import FollowUp
from dritr_models.data.whole_table import WholeTable

_NEXT_TO_NOTHING = 1e-9
"""The weight of a censored row, which stays so that edits and budgets can still name it."""


@dataclass(frozen=True, eq=False)
class Trial:
    """The usable rows of a trial."""

    encoding: Encoding
    features: Array
    """A column of ones, then the standardised features."""
    outcome: Array
    """As recorded, or completed from `follow_up`. NaN throughout if only rewards were given."""
    arm: Index
    """Each row's place in `arms`. -1 throughout if no treatment was given."""
    weights: Array
    """Sampling weights, with mean 1."""
    propensity: Array | None
    """Each row's known chance of each arm."""
    rewards: Array | None
    """The user's own estimate of what each arm gives each row. Larger is better."""
    costs: Array
    """Each row's cost of each arm, in the outcome's units."""
    clusters: Index | None
    rows: Index
    """Each row's position in the user's table."""
    arms: Arms
    higher_is_better: bool
    sources: Sources
    """Where the outcome, treatment, propensity, sample_weight and clusters came from."""
    notes: tuple[str, ...] = ()
    whole: "Trial | None" = None
    """The trial that these rows were taken from."""
    groups: dict[str, Index] = field(default_factory=dict)
    """For each column that a rate gap names, each row's group; -1 if it is missing."""
    table: WholeTable | None = None
    """All of the user's patients, if some are not among these rows."""
    missing_codes: MissingCodes = field(default_factory=dict)
    labels: pd.Index | None = None
    """The index of the user's table, by position."""
    follow_up: FollowUp | None = None
    """The times and statuses, if the outcome is a censored time."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def direction(self) -> float:
        return 1.0 if self.higher_is_better else -1.0

    @cached_property
    def benefit(self) -> Array:
        """The outcome, signed so that larger is better."""
        return self.outcome if self.higher_is_better else -self.outcome

    @property
    def recorded(self) -> Array:
        """The outcome's column as the user gave it."""
        return self.outcome if self.follow_up is None else self.follow_up.time

    def as_observed(self) -> "Trial":
        """For a method that needs outcomes and not just their means: the known stand for all."""
        if self.follow_up is None or self.follow_up.weights is None:
            return self
        weights = self.weights * np.maximum(self.follow_up.weights, _NEXT_TO_NOTHING)
        return replace(self, outcome=self.follow_up.outcome, weights=weights / weights.mean())

    @property
    def received(self) -> Mask:
        """A column for each arm, that marks its rows."""
        return (self.arm == np.arange(len(self.arms))[:, None]).T

    def own(self, by_arm: Array) -> Array:
        """Each row's entry for the arm that it got."""
        return by_arm[np.arange(len(self)), self.arm]

    @cached_property
    def arm_ranks(self) -> Index:
        """An order of the arms that ignores their labels: the largest first, then the best."""
        sizes, totals = (
            np.bincount(self.arm + 1, x, len(self.arms) + 1)[1:] for x in (None, self.signature)
        )
        return np.argsort(np.lexsort((-totals, -sizes)))

    @property
    def plain_features(self) -> Array:
        """The standardised covariates, without the ones and without requested terms."""
        return self.features[:, 1 : self.encoding.plain_count + 1]

    @cached_property
    def signature(self) -> Array:
        """Each row's benefit, or the range of its rewards, standardised. It settles ties."""
        values = self.benefit if self.rewards is None else np.ptp(self.rewards, axis=1)
        centred = values - values.mean()
        return centred / (centred.std() or 1.0)

    @cached_property
    def to_neutral(self) -> Array:
        """Takes `plain_features` to columns that no recoding or reordering of them would change."""
        return coding.for_learners(*self._coded(np.arange(self.encoding.plain_count + 1)))

    @property
    def neutral_features(self) -> Array:
        return self.neutral(self.features)

    def neutral(self, features: Array) -> Array:
        """The neutral covariates of any rows in this trial's encoding."""
        return (self.to_neutral.T @ features[:, 1 : self.encoding.plain_count + 1].T).T

    @cached_property
    def ridge_space(self) -> RuleSpace:
        """The rules on all features, in coordinates that a ridge penalty treats alike."""
        if self.whole is not None:
            return self.whole.ridge_space
        mixing = coding.for_ridge(self.encoding.features, self.features, self.weights)
        return self.rule_space(
            np.arange(self.features.shape[1]), even_contrasts(len(self.arms)), mixing
        )

    def lasso_space(self, chosen: Index) -> RuleSpace:
        """Coordinates in which 0 means "as for the commonest level" and "as in the largest arm"."""
        everyone, count = self.whole or self, len(self.arms)
        contrasts = against(int(everyone.arm_ranks.argmin()) if count > 2 else 0, count)
        return self.rule_space(chosen, contrasts, coding.for_lasso(*everyone._coded(chosen)))

    def _coded(self, chosen: Index) -> tuple[list[Feature], Array, Array, Array, Array]:
        features = [self.encoding.features[j - 1] for j in chosen[1:]]
        spread = self.encoding.spread[chosen[1:] - 1]
        return features, self.columns(chosen), self.weights, spread, self.signature

    def columns(self, chosen: Index) -> Array:
        """Some columns of `features`, with no copy if they are the first few."""
        if chosen[-1] == len(chosen) - 1:
            whole = len(chosen) == self.features.shape[1]
            return self.features if whole else self.features[:, : len(chosen)]
        return np.asfortranarray(self.features[:, chosen])

    def rule_space(
        self, chosen: Index, contrasts: Array | None = None, mixing: Array | None = None
    ) -> RuleSpace:
        """The space of rules on these columns. Edits can name every patient, even in a fold."""
        everyone, encoding, slopes = self.whole or self, self.encoding, chosen[1:] - 1
        space = RuleSpace(
            names=tuple(encoding.features[j].name for j in slopes),
            covariates=tuple(encoding.features[j].covariates for j in slopes),
            center=encoding.center[slopes],
            spread=encoding.spread[slopes],
            features=everyone.columns(chosen),
            patients=everyone.rows,
            arms=self.arms,
            contrasts=against(0, len(self.arms)) if contrasts is None else contrasts,
            mixing=mixing,
        )
        return replace(space, features=space.mix(space.features))

    def take(self, index: Index) -> "Trial":
        """A fold or a resample, with the same encoding. A repeated row becomes a heavier one."""
        index, repeats = np.unique(index, return_counts=True)
        weights = self.weights[index] * repeats
        return replace(
            self,
            features=Design.dense(self.features).rows(index),
            outcome=self.outcome[index],
            arm=self.arm[index],
            weights=weights / weights.mean(),
            propensity=None if self.propensity is None else self.propensity[index],
            rewards=None if self.rewards is None else self.rewards[index],
            costs=self.costs[index],
            clusters=None if self.clusters is None else self.clusters[index],
            rows=self.rows[index],
            notes=(),
            whole=self.whole or self,
            groups={name: codes[index] for name, codes in self.groups.items()},
            table=None,
            follow_up=None if self.follow_up is None else self.follow_up.take(index),
        )
