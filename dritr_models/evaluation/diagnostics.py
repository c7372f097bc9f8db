"""Whether the arms overlap, and whether the recommendations survive resampling."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.core.errors import DritrError
from dritr_models.core.progress import parallel_map
from dritr_models.data.folds import independent_units, main_arms
from dritr_models.data.trial import Trial
from dritr_models.evaluation.procedure import Procedure
from dritr_models.evaluation.resampling import resample_rows
from dritr_models.evaluation.verdict import arm_names, in_words

THIN = 0.05
FIRM = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Overlap:
    """How far every kind of patient could have had every arm."""

    trial: Trial
    propensity: Array

    @property
    def thin_share(self) -> float:
        """The share of patients with under a 5% chance of one arm."""
        thin = self.propensity.min(axis=1) < THIN
        return float(np.average(thin, weights=self.trial.weights))

    @property
    def table(self) -> pd.DataFrame:
        """For each arm: its rows, what they are worth once weighted, and a range of propensities.

        Of two arms, that is the chance of the second among the arm's own patients. From three, it
        is the arm's own chance among all patients.
        """
        rows = []
        for arm, chance in enumerate(self.propensity.T):
            inside = self.trial.arm == arm
            size = effective_size((self.trial.weights / chance)[inside])
            shown = self.propensity[inside, 1] if len(self.trial.arms) == 2 else chance
            rows.append((inside.sum(), size, *np.quantile(shown, [0, 0.5, 1])))
        columns = ["rows", "effective_size", "lowest", "median", "highest"]
        return pd.DataFrame(rows, pd.Index(self.trial.arms, name="arm"), columns)

    def __repr__(self) -> str:
        chances = []
        for name, chance in zip(arm_names(self.trial.arms), self.propensity.T, strict=True):
            low, high = chance.min(), chance.max()
            extent = f"{low:.0%}" if low == high else f"from {low:.0%} to {high:.0%}"
            chances.append(f"of {name} was {extent}")
        stated, each = (chances[1:], "either") if len(chances) == 2 else (chances, "each")
        source = "estimated" if self.trial.propensity is None else "known"
        ending = f"Every patient had a fair chance of {each} arm."
        if self.thin_share:
            ending = (
                f"{self.thin_share:.1%} of patients had under a {THIN:.0%} chance of one arm, so "
                "the comparison leans on the outcome model for them."
            )
        return f"The {source} chance {in_words(stated)}. {ending}"


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Each arm's count of events, on which the evidence rests more than on its patients."""

    table: pd.DataFrame
    """For each arm, its `patients` and its `events`; for a time, also those `censored` early."""
    meaning: str
    """Which outcomes count, such as "of 1", "other than 0" or, for a time, "up to 365"."""

    def __repr__(self) -> str:
        counts = (
            f"{row.events:,} of {row.patients:,} with {name}"
            for name, row in zip(arm_names(self.table.index), self.table.itertuples(), strict=True)
        )
        if "censored" not in self.table:
            return f"Events (outcomes {self.meaning}): {', '.join(counts)}."
        censored = in_words([f"{count:,}" for count in self.table["censored"]])
        return f"Events {self.meaning}: {', '.join(counts)}. Censored before then: {censored}."


def count_events(trial: Trial) -> Events | None:
    """None unless the outcome is a censored time, is 0 or 1, or has one value for most patients."""
    usual, times = np.median(trial.outcome), trial.follow_up
    if times is not None:
        is_event, meaning = times.event & (times.time <= times.horizon), f"up to {times.horizon:g}"
    elif np.isin(trial.outcome, (0, 1)).all():
        is_event, meaning = trial.outcome == 1, f"of {trial.sources.get('event', 1)}"
    elif np.mean(trial.outcome == usual) > 0.5:
        is_event, meaning = trial.outcome != usual, f"other than {usual:g}"
    else:
        return None
    arms, count = trial.arm, len(trial.arms)
    columns = {
        "patients": np.bincount(arms, minlength=count),
        "events": np.bincount(arms[is_event], minlength=count),
    }
    if times is not None:
        columns["censored"] = np.bincount(arms[~times.is_known], minlength=count)
    return Events(pd.DataFrame(columns, pd.Index(trial.arms, name="arm")), meaning)


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """How often rules refitted on resamples repeat the fitted rule's recommendations."""

    agreement: pd.Series
    """Each patient's share of agreeing resamples, by position in the table."""
    resamples: int
    failed: int = 0
    """Further resamples, on which no rule could be fitted."""

    @property
    def firm_share(self) -> float:
        """The share of patients whose recommendation holds in at least 80% of resamples."""
        return float((self.agreement >= FIRM).mean())

    def __repr__(self) -> str:
        text = (
            f"Refitted on {self.resamples} resamples, the rule repeats {self.agreement.mean():.0%} "
            f"of its recommendations. For {self.firm_share:.0%} of patients, it does so in at "
            f"least {FIRM:.0%} of the resamples."
        )
        return f"{text} On {self.failed} more, no rule could be fitted." if self.failed else text


def measure_stability(
    procedure: Procedure, resamples: int, seed: int, n_jobs: int | None
) -> Stability:
    """Refit on bootstrap resamples of whole clusters, drawn within each arm."""
    trial = procedure.trial
    units, key = independent_units(trial)
    order = np.argsort(key, kind="stable")  # so that the order of the rows does not matter
    arms = pd.factorize(main_arms(trial, units)[order])[0]
    strata = [order[arms == arm] for arm in range(arms.max() + 1)]

    def refit(draw: np.random.SeedSequence) -> Index | DritrError:
        rows = resample_rows(units, strata, np.random.default_rng(draw))
        try:
            return procedure.refit(rows).argmax(axis=1)
        except DritrError as error:
            return error

    results = parallel_map(
        refit, np.random.SeedSequence(seed).spawn(resamples), "Resampling", n_jobs
    )
    failures = [result for result in results if isinstance(result, DritrError)]
    if len(failures) > resamples / 4:
        raise failures[0]
    refitted = np.array([result for result in results if not isinstance(result, DritrError)])
    agreement = (refitted == procedure.refit(np.arange(len(trial))).argmax(axis=1)).mean(axis=0)
    by_row = pd.Series(agreement, trial.rows, name="agreement")
    return Stability(by_row, len(refitted), len(failures))


def covariate_means(trial: Trial, groups: dict[str, Array]) -> pd.DataFrame:
    """Each covariate's mean in original units, with a column for each weighting of the rows."""
    encoding, count = trial.encoding, trial.encoding.plain_count
    means = {
        name: encoding.center[:count]
        + encoding.spread[:count] * np.average(trial.plain_features, 0, trial.weights * weights)
        for name, weights in groups.items()
    }
    return pd.DataFrame(means, list(encoding.names[:count]))
