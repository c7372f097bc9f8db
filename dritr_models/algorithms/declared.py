"""From a user's `c`, `k` and `ambiguity` to a set on some rows, or to its worst-case model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from numpy.typing import ArrayLike

from dritr_models.algorithms.population import WrittenSet, read_written
from dritr_models.core.ambiguity import Ambiguity, worst_case
from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_choice, check_number
from dritr_models.core.errors import InfeasibleError, InputError
from dritr_models.core.populations import Populations
from dritr_models.core.problems import centred_losses
from dritr_models.core.sets import Baseline, Groups, Part, SetRecord, as_parts, name_of, spell
from dritr_models.data.baseline import baseline_of
from dritr_models.data.cells import read_labels
from dritr_models.data.features import compute_features
from dritr_models.data.missing_codes import codes_of, empty_codes
from dritr_models.data.tables import as_frame, get_column
from dritr_models.data.trial import Trial
from dritr_models.formulations.population import (
    Writer,
    add_limits,
    aim_at_mean,
    build_reweighting,
)
from dritr_models.rules.linear import Linear
from dritr_models.rules.rule import Rule, Setting

RISKS = ("value", "regret")
ROOM = 1.2
"""An automatic radius, as a multiple of the smallest that leaves a population."""
AnySet = Ambiguity | Populations | WrittenSet


@dataclass(frozen=True)
class Declared:
    """The populations that a rule must serve, and what it guards there. It holds no rows."""

    c: float | None = 1.0
    """None until `on` has found the automatic radius. Infinite if there is no ball."""
    k: float = 2.0
    parts: tuple[Part, ...] = ()
    risk: str = "value"

    @classmethod
    def checked(
        cls, c: Any, k: Any = 2.0, ambiguity: Any = (), risk: Any = "value", *, alone: float = ROOM
    ) -> "Declared":
        """From a user's parameters. `alone` is what "auto" means when the ball is the whole set."""
        parts, risk = as_parts(ambiguity), check_choice("risk", risk, RISKS)
        is_auto, k = isinstance(c, str) and c == "auto", Ambiguity.checked(k=k).k
        if not parts:
            return cls(Ambiguity.checked(alone if is_auto else c).c, k, parts, risk)
        if is_auto:
            needs_ball = any(x.needs_ball if isinstance(x, SetRecord) else True for x in parts)
            return cls(None if needs_ball else math.inf, k, parts, risk)
        if (c := check_number("c", c, at_least=1, allow_infinity=True)) == 1:
            raise InputError(
                "c=1 allows only the trial's own population, so ambiguity= would have no effect. "
                "Leave c out, give a larger one, or give c=math.inf for no ball."
            )
        return cls(c, k, parts, risk)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Declared":
        """A saved rule's own set. One that a function wrote raises, and asks for that function."""
        c, k = float(settings.get("c") or 1.0), float(settings.get("k") or 2.0)
        return cls.checked(c, k, settings.get("ambiguity"), settings.get("risk", "value"))

    @property
    def group_columns(self) -> dict[str, bool]:
        """The columns that `Trial.groups` must hold, and whether the rule may use each."""
        return {x.column: not x.blind for x in self.parts if isinstance(x, Groups)}

    @property
    def aim(self) -> str:
        """What the rule improves, in words that follow "It aims for"."""
        if not self.parts and self.c == 1:
            return "the best mean outcome"
        goal = "the least regret" if self.risk == "regret" else "the best mean outcome"
        within = ""
        if self.c is not None and math.isfinite(self.c):
            within = f" within c = {self.c:.3g} (k = {self.k:g})"
        having = f" with {_in_words(self.parts)}" if self.parts else ""
        return f"{goal} in the worst population{within}{having}"

    @property
    def settings(self) -> dict[str, Setting]:
        """For the rule's file."""
        settings: dict[str, Setting] = {"c": self.c, "k": self.k}
        if self.parts:
            settings["ambiguity"] = spell(self.parts)
        if self.risk != "value":
            settings["risk"] = self.risk
        return settings

    def on(self, trial: Trial) -> tuple["Declared", AnySet]:
        """This record with its radius settled, and the set on the trial's rows.

        A fold or a resample gets the whole trial's set, which its fewer rows may not reach.
        """
        if not self.parts:
            return self, Ambiguity(self.c or 1.0, self.k)
        if trial.whole is None:
            return self.on_baseline(replace(baseline_of(trial), labels=trial.labels))
        settled, found = self.on(trial.whole)
        return settled, found.take(trial.whole.rows.searchsorted(trial.rows), trial.weights)

    def on_baseline(self, baseline: Baseline) -> tuple["Declared", Populations | WrittenSet]:
        records = self.records_on(baseline)
        found = read_written(records, baseline, self.writers) if self.writers else records
        smallest = found.smallest_radius(baseline.weights)
        if math.isinf(smallest):
            raise InfeasibleError(_why_empty(found, self.parts))
        c = ROOM * smallest if self.c is None else self.c
        if c < smallest:
            raise InfeasibleError(
                f"The ambiguity set is empty: no population within c = {c:g} meets its limits. "
                f"The smallest c that would do is {math.ceil(smallest * 1000) / 1000:g} "
                f"(k = {self.k:g}). Give a larger c, or leave c out."
            )
        if isinstance(found, WrittenSet):
            return replace(self, c=c), replace(found, populations=replace(records, c=c))
        return replace(self, c=c), replace(found, c=c)

    @property
    def writers(self) -> list[Writer]:
        return [x for x in self.parts if not isinstance(x, SetRecord)]

    def records_on(self, baseline: Baseline) -> Populations:
        """The set of the records and the ball, without the user's functions."""
        populations = Populations(self.c or math.inf, self.k)
        for part in self.parts:
            if isinstance(part, SetRecord):
                populations = part.narrow(populations, baseline)
        return populations


UNDECLARED = Declared()


def build_worst_case(
    rule: Rule,
    X: Any,
    effect: ArrayLike,
    c: float | str = "auto",
    k: float = 2.0,
    sample_weight: ArrayLike | None = None,
    *,
    ambiguity: Any = (),
    risk: str = "value",
) -> pyo.ConcreteModel:
    """The reweighting of the rows of `X` under which `rule` does worst.

    `effect` is each row's benefit from the second arm, such as a fitted estimator's ``effect_``, or
    a table with a column for each arm. With shares w, and gains g = effect where the rule treats
    and -effect elsewhere::

        min   sum_i w[i] * g[i] * ratio[i]                    objective
        s.t.  sum_i w[i] * ratio[i] = 1                       total
              sum_i w[i] * (ratio[i] / c)**k <= 1             radius
              ratio >= 0, and the constraints of `ambiguity`

    `c`, `k`, `ambiguity` and `risk` are as in `DRITR`. Under "regret", g is the chosen arm's reward
    less the best arm's, so the minimum is the worst regret, negated.
    """
    declared, arms = Declared.checked(c, k, ambiguity, risk), rule.scores(X).argmax(axis=1)
    losses = centred_losses(_read_rewards(effect, rule, len(arms)), risk)
    gains = -losses[np.arange(len(arms)), arms]
    if declared.risk == "regret":
        gains /= 2  # the losses are twice the shortfall
    worst_case(gains, 1.0, k, sample_weight)  # it checks the weights
    weights = np.ones(len(arms)) if sample_weight is None else np.asarray(sample_weight, float)
    baseline = _baseline_in(X, rule, weights, declared)
    if declared.parts:
        present = np.flatnonzero(weights)
        declared = declared.on_baseline(baseline.take(present, weights[present]))[0]
    model = build_reweighting(baseline, declared.writers)
    add_limits(model, declared.records_on(baseline))
    aim_at_mean(model, gains)
    return model


def _read_rewards(effect: Any, rule: Rule, count: int) -> Array:
    if isinstance(effect, pd.DataFrame) and set(effect.columns) == set(rule.arms):
        effect = effect[list(rule.arms)]
    for column in np.atleast_2d(np.asarray(effect, dtype=object).T):
        worst_case(column, 1.0)  # it checks the numbers
    table = np.asarray(effect, dtype=float)
    if len(table) != count:
        raise InputError(f"effect has {len(table):,} values, but X has {count:,} rows.")
    table = np.column_stack([np.zeros(count), table]) if table.ndim == 1 else table
    if table.shape[1] != len(rule.arms):
        raise InputError(f"effect needs a column for each of the rule's {len(rule.arms)} arms.")
    return table


def _baseline_in(X: Any, rule: Rule, weights: Array, declared: Declared) -> Baseline:
    """The rule's columns that `X` has, read as the rule reads them."""
    frame, known = as_frame(X, rule.columns), {c.name: c for c in rule.covariates}
    x, values = dict[str, Array](), {}
    for name in rule.columns:
        try:
            column = empty_codes(
                get_column(frame, name, "Covariate"), codes_of(rule.missing_codes, name)
            )
        except InputError:
            continue  # the rule has scored X without it
        if name in known:
            levels, values[name] = known[name].levels, known[name].read(column)[0]
            x |= {f"{name}[{level}]": 1.0 * (values[name] == j) for j, level in enumerate(levels)}
            x |= {} if levels else {name: np.asarray(values[name], dtype=float)}
        elif pd.api.types.is_numeric_dtype(column):
            numbers = column.astype(float)
            x[name] = numbers.fillna(numbers.mean()).to_numpy()
        else:
            x |= {f"{name}[{a}]": b.to_numpy(float) for a, b in pd.get_dummies(column).items()}
    if isinstance(rule.policy, Linear):
        terms = [f for f in rule.features if not f.is_plain and set(f.covariates) <= set(values)]
        columns = compute_features(terms, rule.covariates, values)
        x |= {term.name: column for term, column in zip(terms, columns, strict=True)}
    groups = {
        name: read_labels(get_column(frame, name, "The column of Groups")).codes
        for name in declared.group_columns
    }
    return Baseline(np.arange(len(frame)), weights, x, groups, frame.index)


def _in_words(parts: tuple[Part, ...]) -> str:
    return " and ".join(
        str(x) if isinstance(x, SetRecord) else f"the constraints of {name_of(x)}" for x in parts
    )


def _why_empty(found: Populations | WrittenSet, parts: tuple[Part, ...]) -> str:
    limits = (found.populations if isinstance(found, WrittenSet) else found).means
    for limit in limits:
        least, most = limit.values.min(), limit.values.max()
        if limit.low > most or limit.high < least:
            return (
                f"The ambiguity set is empty at any c: {limit.name} must be from {limit.low:g} to "
                f"{limit.high:g}, but these rows run only from {least:g} to {most:g}. Check its "
                "units."
            )
    return (
        f"The ambiguity set is empty at any c: no reweighting of these rows meets all its limits "
        f"({_in_words(parts)}) at once. Widen or drop one of them."
    )
