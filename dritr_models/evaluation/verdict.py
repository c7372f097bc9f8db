"""The plain answer: does the rule beat every policy that ignores the covariates?"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether a gain from personalising is shown, and the reasons in words."""

    gain_shown: bool
    headline: str
    reasons: tuple[str, ...]

    def __repr__(self) -> str:
        return " ".join((self.headline, *self.reasons))


IN_SAMPLE = Verdict(
    False,
    "No verdict: the rule was fitted on these rows.",
    (
        "It has seen some or all of them, so its gains here are too high. Use fresh data, or the "
        "cross-fitted verdict of `dritr fit` or, in Python, cross_evaluate.",
    ),
)
TIED = Verdict(
    False,
    "No verdict on the quantile: many outcomes are tied there.",
    ("Such a quantile moves in jumps, which hide any smaller gain. Judge by the mean.",),
)


def arm_names(arms: Iterable[object]) -> list[str]:
    """The labels as they read in a sentence: "placebo", but "arm 0"."""
    return [arm if isinstance(arm, str) and len(arm) > 1 else f"arm {arm}" for arm in arms]


def in_words(parts: Sequence[str]) -> str:
    """A list as it reads in a sentence: "a, b and c"."""
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def judge(gains: Mapping[str, pd.Series], level: float, measure: str, unit: str) -> Verdict:
    """Claim a gain only if its interval is above 0 against every rival, each named in words.

    Every policy that ignores the covariates mixes the rivals, so none does better than them all.
    This is an intersection-union test, and needs no correction for making several comparisons.
    """
    hardest_first = sorted(gains.items(), key=lambda pair: pair[1]["estimate"])
    reasons = tuple(_compare(name, gain, level, unit) for name, gain in hardest_first)
    if all(gain["low"] > 0 for gain in gains.values()):
        return Verdict(True, f"Personalising improves {measure}.", reasons)
    return Verdict(False, f"No gain from personalising can be shown in {measure}.", reasons)


def _compare(rival: str, gain: pd.Series, level: float, unit: str) -> str:
    if gain["estimate"] == gain["se"] == 0:
        return f"The rule does exactly as well as {rival}."
    places = decimals(gain["se"] or gain["estimate"])
    estimate, low, high = (gain[key] for key in ("estimate", "low", "high"))
    if high < 0:
        estimate, low, high = -estimate, -high, -low
    figures = f"{estimate:,.{places}f}{unit} ({100 * level:g}% interval {low:,.{places}f} to "
    figures += f"{high:,.{places}f})"
    if low > 0:
        return f"The rule {'beats' if gain['low'] > 0 else 'does worse than'} {rival} by {figures}."
    return f"Against {rival}, the rule's gain is {figures}, which could be chance."


def decimals(se: float) -> int:
    """The decimal places that show a standard error to two digits."""
    return max(1 - math.floor(math.log10(abs(se))), 0) if 0 < abs(se) < math.inf else 2
