"""What a rule is worth: the tables, curves and verdict that follow from its held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.algorithms.declared import Declared
from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.checks import check_choice, check_count, check_number, seed_from
from dritr_models.core.errors import InputError
from dritr_models.core.sets import Means, as_parts
from dritr_models.data.arms import find_arm
from dritr_models.data.by_arm import Cap, read_caps
from dritr_models.evaluation import curves, values
from dritr_models.evaluation.budget_curve import budget_curve
from dritr_models.evaluation.declared_sets import HeldOutSet
from dritr_models.evaluation.diagnostics import (
    Events,
    Overlap,
    Stability,
    count_events,
    measure_stability,
)
from dritr_models.evaluation.held_out import HeldOut
from dritr_models.evaluation.intervals import Interval
from dritr_models.evaluation.measure import Measure
from dritr_models.evaluation.procedure import Procedure
from dritr_models.evaluation.rivals import (
    Rival,
    constant_rivals,
    joint_limit,
    random_rivals,
    to_beat,
)
from dritr_models.evaluation.verdict import IN_SAMPLE, TIED, Verdict, judge
from dritr_models.nuisance.censoring import survival_curve
from dritr_models.rules.rule import Rule


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The evidence on one rule.

    Values are on the outcome's recorded scale, with each patient's arm charged at its cost.
    A positive gain is always better.
    """

    held: HeldOut
    settings: dict[str, Any] = field(default_factory=dict)
    """The rule's "cost", "budget", "tau", "c", "k" and "ambiguity", where it has them."""
    notes: tuple[str, ...] = ()
    procedure: Procedure | None = None
    in_sample: bool = False
    rule: Rule | None = None
    """The fixed rule that was judged; None for a cross-fitted procedure."""
    fold_rules: tuple[Rule, ...] = ()
    """For a cross-fitted procedure, the rule that was fitted without each fold."""
    patients: pd.DataFrame | None = None
    """The user's table, in which `Groups` finds its column."""
    is_transformed: bool = False
    """Whether a pipeline changes the covariates before the rule sees them."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """Mean outcomes under the rule and its rivals, and the rule's gain over each."""
        return values.mean_table(self.held, self.rivals)

    @cached_property
    def quantiles(self) -> pd.DataFrame | None:
        """The same table for the outcome's `tau`-quantile; None without a `tau`."""
        if self.tau is None:
            return None
        return values.quantile_table(self.held, self.rivals, self.tau)

    @property
    def verdict(self) -> Verdict:
        return self._judge(self.table, self.measure.subject)

    @property
    def quantile_verdict(self) -> Verdict | None:
        if self.quantiles is None:
            return None
        if not self.in_sample and values.is_on_ties(self.held, self.rivals, self.quantiles):
            return TIED
        return self._judge(self.quantiles, f"the outcome's {self.tau:g}-quantile")

    @property
    def measure(self) -> Measure:
        return Measure.of(self.held.trial)

    @property
    def tau(self) -> float | None:
        return self.settings.get("tau")

    @property
    def share_treated(self) -> float:
        """The share of held-out patients who are recommended any arm but the first."""
        return self.held.sampling.mean(1 - self.held.rule.chance[:, 0])

    @property
    def shares(self) -> pd.Series:
        """The share of held-out patients who are recommended each arm."""
        shares = self.held.sampling.shares @ self.held.rule.chance
        return pd.Series(shares, pd.Index(self.held.trial.arms, name="arm"), name="share")

    @property
    def budgets(self) -> tuple[Cap, ...]:
        return read_caps(self.settings.get("budget"), self.held.trial.arms)

    @cached_property
    def rivals_budgets(self) -> tuple[Cap, ...]:
        """Each budget as it binds the rivals: raised to the rule's share, if that is over it."""
        caps = []
        for cap in self.budgets:
            spent = self.held.sampling.interval(self.held.rule.chance @ cap.arms)
            caps.append(replace(cap, limit=spent.estimate) if spent.low > cap.limit else cap)
        return tuple(caps)

    @property
    def random_share(self) -> float | None:
        """The share that a random rival treats, under one budget for all arms but the first."""
        return joint_limit(self.rivals_budgets)

    @cached_property
    def rivals(self) -> list[Rival]:
        caps = self.rivals_budgets
        return constant_rivals(self.held, caps) + random_rivals(self.held, caps)

    @property
    def ambiguity(self) -> Ambiguity:
        return curves.ambiguity_of(self.settings)

    @property
    def overlap(self) -> Overlap:
        return Overlap(self.held.trial, self.held.propensity)

    @cached_property
    def events(self) -> Events | None:
        """Each arm's count of events; None unless they are what the evidence rests on."""
        return count_events(self.held.trial)

    @cached_property
    def own_set(self) -> HeldOutSet:
        """The set that the rule was fitted under, on these rows."""
        settings = self.settings
        declared = Declared.checked(settings["c"], self.ambiguity.k, settings["ambiguity"])
        if self.is_transformed and (
            declared.writers or any(isinstance(x, Means) for x in declared.parts)
        ):
            raise InputError(
                "The rule's ambiguity set speaks of the columns as its pipeline transforms them. "
                "Give worst_case an ambiguity= in the table's own units."
            )
        return HeldOutSet.of(self.held, declared, self.patients)

    def worst_case(
        self, c: Any = None, k: float | None = None, *, ambiguity: Any = None
    ) -> pd.DataFrame:
        """Each quantity at its worst over the populations within each `c`, by quantity and c.

        The quantities are the outcome under the "rule" and under each arm, named as in `table`, and
        the rule's "advantage", which is the value of Mo, Qi and Liu (2021).
        `ambiguity` narrows the ball as it does in `DRITR`, and `c` is then "auto" by default. With
        no arguments, a rule that was fitted under a declared set is judged over that set.
        A population that is worth under 30 patients gets no interval.
        """
        if sets := self._sets(c, k, ambiguity):
            rows = {
                (name, one.declared.c or np.inf): one.row(curves.Quantity.of(self.held, name))
                for name in curves.quantities(self.held)
                for one in sets
            }
        else:
            c = curves.radii_around(self.ambiguity.c) if c is None else c
            radii = sorted({self._with(one, k).c for one in np.atleast_1d(c).tolist()})
            rows = curves.worst_case_rows(self.held, self._with(1.0, k), radii)
        index = pd.MultiIndex.from_tuples(rows, names=["quantity", "c"])
        return pd.DataFrame(rows.values(), index, [*Interval._fields, "effective_size"])

    def worst_population(
        self,
        c: float | None = None,
        k: float | None = None,
        quantity: str = "rule",
        *,
        ambiguity: Any = None,
    ) -> curves.WorstPopulation:
        """Who the patients are in the population behind one point of `worst_case`."""
        check_choice("quantity", quantity, curves.quantities(self.held))
        chosen = curves.Quantity.of(self.held, quantity)
        if sets := self._sets([c] if c is not None else None, k, ambiguity):
            worst = sets[0].population(chosen)
        else:
            ball = self._with(self.ambiguity.c if c is None else c, k)
            worst = ball.worst_case(chosen.modelled, self.held.trial.weights)
        return curves.describe_population(self.held, worst.weights)

    def budget_curve(
        self, budgets: Sequence[float] | None = None, *, arm: Any = None
    ) -> pd.DataFrame:
        """The gains from treating each share of patients, highest scores first.

        The share is that of `arm`, or by default of all arms but the first together.
        """
        places = np.arange(len(self.held.trial.arms))
        arms = places > 0 if arm is None else places == find_arm(arm, self.held.trial.arms, "arm")
        shares = np.arange(21) / 20 if budgets is None else np.atleast_1d(budgets)
        checked = [check_number("budget", x, at_least=0, at_most=1) for x in shares.tolist()]
        return budget_curve(self.held, arms, checked)

    def survival(self, times: Sequence[float] | None = None) -> pd.DataFrame:
        """The share who are event-free at each time, under the rule and under each arm.

        The columns are named as the rows of `table`. By default the times run to the horizon.
        """
        held, follow_up = self.held, self.held.trial.follow_up
        if follow_up is None:
            raise InputError("Survival curves are for a censored time, which needs status=.")
        given = np.linspace(0, follow_up.horizon, 201) if times is None else np.atleast_1d(times)
        check = partial(check_number, "A curve's time", at_least=0, at_most=follow_up.horizon)
        grid = np.unique([check(time) for time in given.tolist()])
        follows = held.trial.received / held.propensity
        policies = {"rule": held.rule} | {x.row: x.policy for x in constant_rivals(held)}
        shares = {
            row: survival_curve(held.trial, policy.value(follows), grid)
            for row, policy in policies.items()
        }
        return pd.DataFrame(shares, pd.Index(grid, name="time"))

    def stability(
        self, resamples: int = 50, *, random_state: int = 0, n_jobs: int | None = None
    ) -> Stability:
        """Each patient's share of bootstrap refits that agree with the rule from all rows."""
        if self.procedure is None:
            raise InputError("Stability refits the estimator, so it needs cross_evaluate.")
        count, seed = check_count("resamples", resamples), seed_from(random_state)
        return measure_stability(self.procedure, count, seed, n_jobs)

    def __repr__(self) -> str:
        return "\n\n".join(map(_as_text, self._display()))

    def _repr_html_(self) -> str:
        return "\n".join(map(_as_html, self._display()))

    def _display(self) -> list[Verdict | pd.DataFrame | Events]:
        parts = (self.verdict, self.table, self.events, self.quantile_verdict, self.quantiles)
        return [part for part in parts if part is not None]

    def _sets(self, c: Any, k: float | None, ambiguity: Any) -> list[HeldOutSet]:
        """The declared set at each radius; none if the ball alone is meant."""
        if ambiguity is None and c is None and k is None and self.settings.get("ambiguity"):
            return [self.own_set]
        if not (parts := as_parts(ambiguity)):
            return []
        radii = np.atleast_1d(np.array("auto" if c is None else c, dtype=object))
        declared = (Declared.checked(x, self.ambiguity.k if k is None else k, parts) for x in radii)
        return [HeldOutSet.of(self.held, one, self.patients) for one in declared]

    def _with(self, c: float, k: float | None) -> Ambiguity:
        return Ambiguity.checked(c, self.ambiguity.k if k is None else k)

    def _judge(self, table: pd.DataFrame, measure: str) -> Verdict:
        if self.in_sample:
            return IN_SAMPLE
        if self.held.trial.costs.any():
            measure += ", net of the cost"
        shown = self.measure.shown(table)
        gains = {rival.words: shown.loc[rival.gain_row] for rival in to_beat(self.rivals)}
        return judge(gains, self.held.sampling.level, measure, self.measure.unit)


def _as_text(part: Verdict | pd.DataFrame | Events) -> str:
    if isinstance(part, pd.DataFrame):
        return part.to_string(float_format="{:.4g}".format)
    return "\n".join((part.headline, *part.reasons)) if isinstance(part, Verdict) else str(part)


def _as_html(part: Verdict | pd.DataFrame | Events) -> str:
    if isinstance(part, pd.DataFrame):
        return part.to_html(float_format="{:.4g}".format)
    if isinstance(part, Verdict):
        return f"<p><b>{escape(part.headline)}</b> {escape(' '.join(part.reasons))}</p>"
    return f"<p>{escape(str(part))}</p>"
