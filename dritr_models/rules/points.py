"""A linear rule as a scorecard: points to add up, and a cut-off."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.core.round_numbers import tidy, written
from dritr_models.core.space import Arms
from dritr_models.data.features import Covariate, Feature

_DECIMALS = 9
"""Totals that agree this far are tied, as they are on paper: 0.1 + 0.2 is not above 0.3."""


@dataclass(frozen=True)
class Points:
    """A feature's points are ``coefficient * per / worth``."""

    worth: float
    """One point, on the scale of the score."""
    per: tuple[float | None, ...]
    """How much of each feature earns its points: 10 years, say. None if it is a yes or a no."""
    filled: tuple[str, ...] = ()
    """The covariates that some fitting rows lacked."""

    def legend(self, covariates: Sequence[Covariate]) -> list[str]:
        """How to count a date, and what to use for a missing cell."""
        lines = []
        for c in covariates:
            if c.kind == "date":
                lines.append(f"Count {c.name} in days since 1970-01-01.")
            if c.name in self.filled:
                fill = c.fill if isinstance(c.fill, str) else f"{c.fill:.7g}"
                lines.append(f"If {c.name} is missing, use {fill}.")
        return lines

    def on_paper(self, scores: Array) -> Array:
        return self.worth * np.round(scores / self.worth, _DECIMALS)

    def table(self, features: Sequence[Feature], rule: Array, arms: Arms) -> pd.DataFrame:
        """A row for each feature that earns points, by its name, and last the cut-off."""
        used = np.flatnonzero(rule[:, 1:].any(axis=0)).tolist()
        names = [*(features[j].name for j in used), "intercept"]
        items = [*(_item(features[j], self.per[j]) for j in used), "cut-off"]
        per = np.array(self.per, dtype=float)[used]
        table = pd.DataFrame({"item": items, "per": [*per, np.nan]}, names)
        for arm, row in zip(arms[1:], rule[1:] / self.worth, strict=True):
            points = [*row[1:][used] * np.nan_to_num(per, nan=1.0), -row[0]]
            table["points" if len(arms) == 2 else f"points[{arm}]"] = list(map(tidy, points))
        return table


def _item(feature: Feature, per: float | None) -> str:
    return f"{feature.words} is 1" if per is None and not feature.is_yes_no else feature.words


def describe_card(table: pd.DataFrame, arms: Arms) -> tuple[str, str]:
    """How to choose an arm, and the lines of `Points.table` as text."""
    points = table.iloc[:, 2:].to_numpy()
    can_win = points[:-1].any(axis=0) | (points[-1] < 0)
    points, shown = points[:, can_win], list(compress(arms[1:], can_win))
    lines = [["Points"] if len(arms) == 2 else list(map(str, shown))]
    lines += [[f"{x:+.12g}" if x else "0" for x in row] for row in points[:-1]]
    reasons = [""] + [
        f"if {item}" if np.isnan(per) else f"per {written(per)} of {item}"
        for item, per in zip(table["item"].iloc[:-1], table["per"].iloc[:-1], strict=True)
    ]
    if len(arms) == 2:
        heading = (
            f"Add up the points. Recommend {arms[1]} if the total is above "
            f"{written(points[-1, 0])}, otherwise {arms[0]}."
        )
    else:
        heading = (
            "Add up each arm's points. Recommend the arm that is furthest above its cut-off (the "
            f"first, in a tie), or {arms[0]} if none is above."
        )
        lines.append(list(map(written, points[-1])))
        reasons.append("cut-off")
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join([*map(str.rjust, line, widths), reason]).rstrip()
        for line, reason in zip(lines, reasons, strict=True)
    ]
    if idle := ", ".join(map(str, compress(arms[1:], ~can_win))):
        text += ["", f"Never recommended: {idle}."]
    if table["per"].notna().any():
        text += ["", "Fractions count: half of the amount earns half of the points."]
    return heading, "\n".join(text)
