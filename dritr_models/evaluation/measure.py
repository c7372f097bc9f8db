"""What an evaluation's numbers measure, in words, and the scale on which people read them."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from dritr_models.data.survival import describe_measure
from dritr_models.data.trial import Trial
from dritr_models.evaluation.intervals import Interval


@dataclass(frozen=True)
class Measure:
    """Tables and JSON hold a chance from 0 to 1. Sentences and reports give it in percent."""

    name: str
    """One patient's outcome."""
    mean: str
    """Its mean, in a heading."""
    subject: str
    """Its mean, in a verdict."""
    axis: str
    is_percent: bool = False

    @classmethod
    def of(cls, trial: Trial) -> Self:
        column, times = str(trial.sources["y"]), trial.follow_up
        if times is None:
            return cls(column, f"Mean {column}", "the mean outcome", column)
        name, horizon = describe_measure(times.measure, times.horizon), f"{times.horizon:g}"
        if times.measure == "rmst":
            mean = f"Mean event-free time up to {horizon} (in the units of {column})"
            return cls(name, mean, f"the mean event-free time up to {horizon}", "Event-free time")
        mean = f"Percent event-free when {column} is {horizon}"
        return cls(name, mean, f"the chance of {name}", "Percent event-free", is_percent=True)

    @property
    def unit(self) -> str:
        """What follows a difference in a sentence."""
        return " percentage points" if self.is_percent else ""

    @property
    def factor(self) -> float:
        return 100.0 if self.is_percent else 1.0

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of intervals, on the readers' scale."""
        return table.assign(**{name: self.factor * table[name] for name in Interval._fields})
