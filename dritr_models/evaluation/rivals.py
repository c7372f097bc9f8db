"""The policies that ignore the covariates, which a rule has to beat, and their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.data.by_arm import Cap
from dritr_models.evaluation.held_out import Assignment, HeldOut
from dritr_models.evaluation.verdict import arm_names, in_words

_MOST_MIXTURES = 10
"""Budgets on many arms allow hundreds of allocations. Those hardest to beat decide the verdict."""
_PLACES = 9
"""Shares that agree to this many places differ only by rounding."""


@dataclass(frozen=True, eq=False)
class Rival:
    """A policy that gives every patient the same chance of each arm."""

    row: str
    gain_row: str
    words: str
    policy: Assignment
    is_allowed: bool = True
    """Whether it keeps within the budgets."""


def constant_rivals(held: HeldOut, caps: Sequence[Cap] = ()) -> list[Rival]:
    """Each arm for everyone."""
    arms, names = held.trial.arms, arm_names(held.trial.arms)
    rows = {j: (f"all[{arm}]", f"gain_over[{arm}]") for j, arm in enumerate(arms)}
    if len(arms) == 2:
        rows = {1: ("treat_all", "gain_over_all"), 0: ("treat_none", "gain_over_none")}
    binding = [cap for cap in caps if round(cap.limit, _PLACES) < 1]
    capped = {j for cap in binding for j in np.flatnonzero(cap.arms)}
    return [
        Rival(*pair, f"giving everyone {names[j]}", held.everyone(j), j not in capped)
        for j, pair in rows.items()
    ]


def random_rivals(held: HeldOut, caps: Sequence[Cap]) -> list[Rival]:
    """The ways to spend the budgets in full, on patients who are drawn at random."""
    arms, names = held.trial.arms, arm_names(held.trial.arms)
    if len(arms) == 2 and (share := joint_limit(caps)) is not None:
        words = f"giving {names[1]} to {100 * share:.3g}% at random"
        return [
            Rival("random", "gain_over_random", words, Assignment(np.array([1 - share, share])))
        ]
    corners, rivals = _corners(caps, len(arms)), []
    for shares in _hardest(held, corners[corners.max(axis=1) < 1]):
        used = {j: f"{100 * shares[j]:.3g}%" for j in np.flatnonzero(shares)}
        key = ", ".join(f"{arms[j]} {share}" for j, share in used.items())
        words = in_words([f"{names[j]} to {share}" for j, share in used.items()])
        rows = f"random[{key}]", f"gain_over_random[{key}]"
        rivals.append(Rival(*rows, f"giving {words} at random", Assignment(shares)))
    return rivals


def to_beat(rivals: Sequence[Rival]) -> list[Rival]:
    """The allowed rivals, each policy once. Any other that is allowed is a mixture of these."""
    return list({tuple(x.policy.chance): x for x in rivals if x.is_allowed}.values())


def joint_limit(caps: Sequence[Cap]) -> float | None:
    """The limit, if the only budget is one on all arms but the first."""
    is_joint = len(caps) == 1 and caps[0].arms[1:].all()
    return caps[0].limit if is_joint else None


def _corners(caps: Sequence[Cap], count: int) -> Array:
    """The extreme allocations within `caps`. Each fills the arms to their limits in some order."""
    growing, corners = {(0.0,) * count}, set[tuple[float, ...]]()
    while growing:
        grown = set()
        for shares, arm in product(map(np.array, growing), range(count)):
            room = [cap.limit - shares[cap.arms].sum() for cap in caps if cap.arms[arm]]
            share = round(min([1 - shares.sum(), *room]), _PLACES)
            if share > 0 and shares[arm] == 0:
                grown.add((*shares[:arm], share, *shares[arm + 1 :]))
        growing = {shares for shares in grown if round(sum(shares), _PLACES - 1) < 1}
        corners |= grown - growing
    return np.array(sorted(corners, reverse=True))


def _hardest(held: HeldOut, mixtures: Array) -> Array:
    """Those against which the rule's gain has the lowest lower limit, roughly."""
    if len(mixtures) <= _MOST_MIXTURES:
        return mixtures
    gains, shares = held.rule.value(held.scored)[:, None] - held.scored, held.sampling.shares
    covariance = np.cov(gains, rowvar=False, aweights=shares) * (shares @ shares)
    errors = np.sqrt(((mixtures @ covariance) * mixtures).sum(axis=1).clip(0))
    lows = mixtures @ (shares @ gains) - held.sampling.critical * errors
    return mixtures[np.sort(np.argsort(lows)[:_MOST_MIXTURES])]
