"""A trial as validated arrays: what every estimator and every evaluation starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.design import Design
from dritr_models.core.errors import InputError
from dritr_models.core.problems import RuleSpace
from dritr_models.data import coding
from dritr_models.data.arms import Arms, check_arms, read_arms
from dritr_models.data.cells import check_finite, read_labels, read_numbers, row_name
from dritr_models.data.encoding import Encoding, learn_encoding
from dritr_models.data.features import Feature
from dritr_models.data.inputs import Fitted, check_target_codes, read_inputs
from dritr_models.data.leaks import refuse_outcome_copies
from dritr_models.data.missing_codes import MissingCodes
from dritr_models.data.outcomes import check_varies, read_outcome
from dritr_models.data.overlap import check_given_propensity
from dritr_models.data.repeats import refuse_repeated_patients
from dritr_models.data.tables import get_column
from dritr_models.data.whole_table import WholeTable

MAX_GROUPS = 20


@dataclass(frozen=True, eq=False)
class Trial:
    """The usable rows of a trial."""

    encoding: Encoding
    features: Array
    """A column of ones, then the standardised features."""
    outcome: Array
    """As recorded. NaN throughout if only a ready effect was given."""
    treated: Array
    """1 for the second arm and 0 for the first. NaN throughout if no arms were given."""
    weights: Array
    """Sampling weights, with mean 1."""
    propensity: Array | None
    """Each row's known chance of the second arm."""
    effect: Array | None
    """A ready estimate of each row's effect, on the recorded scale."""
    clusters: Index | None
    rows: Index
    """Each row's position in the user's table."""
    arms: Arms
    higher_is_better: bool
    sources: dict[str, str | float]
    """Where the outcome, treatment, propensity, sample_weight and clusters came from."""
    notes: tuple[str, ...] = ()
    whole: "Trial | None" = None
    """The trial that these rows were taken from."""
    groups: dict[str, Index] = field(default_factory=dict)
    """For each column that a rate gap names, each row's group; -1 if it is missing."""
    table: WholeTable | None = None
    """All of the user's patients, if some are not among these rows."""
    missing_codes: MissingCodes = field(default_factory=dict)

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
    def plain_features(self) -> Array:
        """The standardised covariates, without the ones and without requested terms."""
        return self.features[:, 1 : self.encoding.plain_count + 1]

    @cached_property
    def signature(self) -> Array:
        """Each row's benefit, or its given effect, standardised: it settles ties between rows."""
        values = self.benefit if self.effect is None else self.direction * self.effect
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
        return self.rule_space(np.arange(self.features.shape[1]), mixing=mixing)

    def lasso_mixing(self, chosen: Index) -> Array | None:
        """For `rule_space`: coordinates in which a coefficient of 0 means the commonest level."""
        return coding.for_lasso(*(self.whole or self)._coded(chosen))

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
        self, chosen: Index, unit: float = 1.0, mixing: Array | None = None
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
            unit=unit,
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
            treated=self.treated[index],
            weights=weights / weights.mean(),
            propensity=None if self.propensity is None else self.propensity[index],
            effect=None if self.effect is None else self.effect[index],
            clusters=None if self.clusters is None else self.clusters[index],
            rows=self.rows[index],
            notes=(),
            whole=self.whole or self,
            groups={name: codes[index] for name, codes in self.groups.items()},
            table=None,
        )


def read_trial(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    propensity: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    effect: Any = None,
    arms: Sequence[Any] | None = None,
    higher_is_better: bool = True,
    terms: Sequence[str] = (),
    order_matters_for: str | None = None,
    encoding: Encoding | None = None,
    groups: Mapping[str, bool] | None = None,
    must_vary: bool = True,
    missing_codes: Any = None,
    fitted: Fitted | None = None,
) -> Trial:
    """Validate the user's inputs. Each is one value per row, or the name of a column of `X`.

    The encoding is learned from the usable rows, unless one is given. `groups` names columns of
    `X` whose groups are to be compared, each with whether it is a covariate too. A constant
    outcome is refused, unless the rows only judge a rule and `must_vary` is False. Rows for a
    `fitted` rule take its missing codes. `clusters=""` says that each row is a different patient.
    """
    if not isinstance(higher_is_better, bool | np.bool_):
        raise InputError(f"higher_is_better must be True or False; got {higher_is_better!r}.")
    if effect is None and (y is None or treatment is None):
        raise InputError("Give the outcome y and each patient's arm: fit(X, y, treatment=...).")
    given = {"y": y, "treatment": treatment, "sample_weight": sample_weight}
    are_different = isinstance(clusters, str) and not clusters
    given |= {"clusters": None if are_different else clusters, "effect": effect}
    constant = float(propensity) if isinstance(propensity, Real) else None
    given["propensity"] = propensity if constant is None else None
    inputs = read_inputs(X, given, encoding, missing_codes, fitted)
    frame, codes = _split_groups(inputs.covariates, groups or {})
    columns, is_learned = inputs.columns, encoding is None
    if propensity is not None and constant != 0.5:
        order_matters_for = order_matters_for or "the given propensity"
    if effect is not None:
        order_matters_for = order_matters_for or "the sign of the given effect"

    blank = np.broadcast_to(np.nan, len(frame))
    pair, treated, notes = check_arms(arms if arms is not None else (0, 1)), blank, list[str]()
    if treatment is not None:
        pair, treated, notes = read_arms(columns["treatment"], arms, order_matters_for)
    usable = ~np.isnan(treated) if treatment is not None else np.ones(len(frame), dtype=bool)
    outcome = blank
    if y is not None:
        outcome = read_outcome(columns["y"], usable, inputs.is_real(columns["y"].name))
    lost = np.zeros(len(frame), dtype=bool)
    if y is not None and (lost := usable & np.isnan(outcome)).any():
        notes.append(_note_lost(lost, treated, pair, columns["y"].name))
        usable &= ~lost
    if sample_weight is not None:
        usable[usable] = _read_weights(columns["sample_weight"][usable]) > 0
    rows = np.flatnonzero(usable)
    table = None
    if len(rows) < len(frame):
        table = _whole_table(frame, treated, lost, usable, columns.get("sample_weight"), codes)
        codes = {name: values[rows] for name, values in codes.items()}
        frame, outcome, treated = frame.iloc[rows], outcome[rows], treated[rows]
        columns = {role: column.iloc[rows] for role, column in columns.items()}
    if not len(rows) or (treatment is not None and not 2 <= treated.sum() <= len(rows) - 2):
        raise InputError(
            f"Each arm needs at least two usable rows, but {pair[0]!r} has "
            f"{np.sum(treated == 0)} and {pair[1]!r} has {np.sum(treated == 1)}. {' '.join(notes)}"
        )

    if must_vary and effect is None and encoding is None:
        check_varies(outcome, columns["y"].name)
    weights = None if sample_weight is None else _read_weights(columns["sample_weight"])
    if encoding is None:
        real = set(filter(inputs.is_real, frame.columns))
        encoding, features, more = learn_encoding(frame, weights, terms, real)
    else:
        check_target_codes(frame, encoding, inputs)
        features, more = encoding.transform(frame)
    if must_vary and is_learned and y is not None:
        refuse_outcome_copies(frame, encoding, outcome, columns["y"].name)
    units = np.arange(len(rows)) if are_different else None
    known = None if constant is None else np.full(len(rows), constant)
    if "propensity" in columns:
        known = _read_complete(columns["propensity"])
    sources: dict[str, str | float] = {role: str(column.name) for role, column in columns.items()}
    if y is not None and "event" in columns["y"].attrs:
        sources["event"] = columns["y"].attrs["event"]
    trial = Trial(
        encoding=encoding,
        features=features,
        outcome=np.array(outcome),
        treated=treated,
        weights=np.ones(len(rows)) if weights is None else weights / weights.mean(),
        propensity=known,
        effect=None if effect is None else _read_complete(columns["effect"]),
        clusters=_read_clusters(columns["clusters"]) if "clusters" in columns else units,
        rows=rows,
        arms=pair,
        higher_is_better=bool(higher_is_better),
        sources=sources | ({} if constant is None else {"propensity": constant}),
        notes=(*inputs.notes, *notes, *more),
        groups=codes,
        table=table,
        missing_codes=inputs.missing_codes,
    )
    if clusters is None and is_learned and y is not None and treatment is not None:
        refuse_repeated_patients(trial.plain_features, encoding.names, treated, outcome)
    if known is not None and treatment is not None:
        check_given_propensity(trial, known)
    return trial


def _split_groups(
    frame: pd.DataFrame, groups: Mapping[str, bool]
) -> tuple[pd.DataFrame, dict[str, Index]]:
    """The covariates, and the group codes of each named column."""
    codes, hidden = {}, []
    for name, is_covariate in groups.items():
        column = get_column(frame, name, "The rate gap's column")
        labels = read_labels(column)
        if not 2 <= len(labels.keys) <= MAX_GROUPS:
            raise InputError(
                f"A rate gap compares 2 to {MAX_GROUPS} groups, but column {name!r} has "
                f"{len(labels.keys):,} value(s). Name a column of groups, such as age bands."
            )
        # Codes follow the labels' order, so that the order of the rows changes nothing.
        codes[name] = np.append(np.argsort(np.argsort(labels.keys)), -1)[labels.codes]
        hidden += [] if is_covariate else [column.name]
    return frame.drop(columns=hidden) if hidden else frame, codes


def _whole_table(
    frame: pd.DataFrame,
    treated: Array,
    lost: Mask,
    usable: Mask,
    sample_weight: pd.Series | None,
    groups: dict[str, Index],
) -> WholeTable | None:
    weights = np.ones(len(frame)) if sample_weight is None else read_numbers(sample_weight)
    counted = np.flatnonzero(weights > 0)
    if len(counted) == usable.sum():
        return None
    codes = {name: values[counted] for name, values in groups.items()}
    rows = frame if len(counted) == len(frame) else frame.iloc[counted]
    return WholeTable(rows, treated[counted], lost[counted], weights[counted], codes)


def _note_lost(lost: Any, treated: Array, arms: Arms, name: object) -> str:
    by_arm = [
        f"{np.sum(lost & (treated == code)):,} of {np.sum(treated == code):,} in arm {arm!r}"
        for code, arm in enumerate(arms)
    ]
    return f"Left out {lost.sum():,} rows with no value of {name!r}: {', '.join(by_arm)}."


def _read_complete(column: pd.Series) -> Array:
    values = read_numbers(column, "Correct it.")
    check_finite(values, column)
    if (missing := np.isnan(values)).any():
        raise InputError(
            f"{column.name!r} is missing in {row_name(column, int(missing.argmax()))}, but every "
            "patient needs one. Fill it in or remove the row."
        )
    return np.array(values)


def _read_weights(column: pd.Series) -> Array:
    weights = _read_complete(column)
    if (weights < 0).any():
        raise InputError(
            f"Sample weights cannot be negative, but {column.name!r} has {weights.min():g} in "
            f"{row_name(column, int(weights.argmin()))}."
        )
    return weights


def _read_clusters(column: pd.Series) -> Index:
    codes = read_labels(column).codes
    if (codes < 0).any():
        raise InputError(
            f"The cluster {column.name!r} is missing in {row_name(column, int(codes.argmin()))}. "
            "Give that patient a cluster of their own."
        )
    if codes.max() < 3:
        raise InputError(
            f"{column.name!r} has {codes.max() + 1} cluster(s), too few to split into folds. "
            "Use at least 4 clusters, or treat the column as a covariate."
        )
    return codes
