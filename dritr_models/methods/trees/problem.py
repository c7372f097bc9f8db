"""From a trial's rewards to a tree's problem, and from its answer back to the user's units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, permutations

import numpy as np
import pandas as pd

from dritr_models.backends.tolerances import ROUNDING
from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.core.trees import SHARE_ROUNDING, Axis, Branch, Limit, Node, TreeProblem
from dritr_models.data.by_arm import Cap
from dritr_models.data.features import Covariate
from dritr_models.data.trial import Trial
from dritr_models.formulations.capacity import RateGap
from dritr_models.formulations.tree_edits import ReadAxis
from dritr_models.rules.tree import LAST_DIGITS, Leaf, Split, Tree, decode, is_fill

_MOST_SHARES = 50_000_000
"""Limits, times rows, times arms: 400 MB, of which the search holds a few copies."""


def tree_problem(
    trial: Trial, rewards: Array, caps: Sequence[Cap] = (), gaps: Sequence[RateGap] = ()
) -> TreeProblem:
    """The limits hold on the usable rows, and also on the user's whole table."""
    features, weights = trial.features, trial.weights / trial.weights.sum()
    populations = [("", trial.weights, trial.groups)]
    if (table := trial.table) is not None and (caps or gaps):
        features = np.vstack([features, table.features(trial.encoding)])
        populations.append((" in the whole table", table.weights, table.groups))
    extra, limits, start = len(features) - len(trial), [], 0
    for where, sizes, groups in populations:
        for limit in _limits(trial, caps, gaps, sizes, groups):
            shares = np.pad(limit.shares, (start, len(features) - start - len(sizes)))
            limits.append(Limit(limit.name + where, shares, limit.arms, limit.most))
            if len(limits) * len(features) * len(trial.arms) > _MOST_SHARES:
                raise InputError(
                    f"Over {len(limits):,} limits on {len(features):,} rows are too many for a "
                    "tree. Merge the groups of a rate gap, name its arm, or use fewer rows."
                )
        start += len(sizes)
    return TreeProblem(
        axes=tuple(_axis(c, trial, features) for c in trial.encoding.covariates),
        arms=trial.arms,
        rewards=np.pad(rewards, ((0, extra), (0, 0))),
        weights=np.pad(weights, (0, extra)),
        rows=trial.rows,
        limits=tuple(limits),
    )


def _limits(
    trial: Trial,
    caps: Sequence[Cap],
    gaps: Sequence[RateGap],
    weights: Array,
    groups: dict[str, Index],
) -> Iterator[Limit]:
    for cap in caps:
        most = cap.limit
        if np.ptp(weights) == 0:  # patients come whole, and a limit that can be met bounds better
            most = math.floor((most + SHARE_ROUNDING) * len(weights)) / len(weights)
        yield Limit(str(cap), weights / weights.sum(), cap.arms, most)
    for gap in dict.fromkeys(gaps):
        codes = groups[gap.column]
        inside = {code: weights * (codes == code) for code in np.unique(codes[codes >= 0])}
        for arm in gap.compared(trial.arms):
            for (g, one), (h, other) in permutations(inside.items(), 2):
                name = f"{gap}: {trial.arms[arm.argmax()]} in group {g + 1} over group {h + 1}"
                yield Limit(name, one / one.sum() - other / other.sum(), arm, gap.limit)


def _axis(covariate: Covariate, trial: Trial, features: Array) -> Axis:
    encoding, missing = trial.encoding, trial.encoding.filled[covariate.name]
    values, center = decode(covariate, encoding, features)
    codes, distinct = pd.factorize(values)  # for few values, far quicker than sorting the rows
    order = np.argsort(distinct)
    distinct, codes = distinct[order], np.argsort(order)[codes]
    if covariate.kind != "category":
        # A threshold between two values must stay clear of both, despite rounding.
        is_new = np.append(
            True, np.diff(distinct) > 8 * LAST_DIGITS * (abs(distinct[1:]) + abs(center))
        )
        if not is_new.all():
            distinct, codes = distinct[is_new], (is_new.cumsum() - 1)[codes]
        axis = ReadAxis(covariate.name, codes, distinct, is_date=covariate.kind == "date")
        if not missing or not (at_fill := is_fill(distinct, covariate)).any():
            return axis
        fitting = decode(covariate, encoding, (trial.whole or trial).features)[0]
        is_only_filled = bool(is_fill(fitting, covariate).sum() <= missing)
        return replace(axis, filled=int(at_fill.argmax()), is_only_filled=is_only_filled)
    factors = [feature.factors[0] for feature in encoding.features]
    own = {factor.level for factor in factors if factor.covariate == covariate.name}
    shared = tuple(level for level in covariate.levels if level not in own)
    levels = tuple((covariate.levels[code],) if code else shared for code in distinct)
    filled = next((j for j, x in enumerate(levels) if missing and covariate.fill in x), None)
    places = np.arange(len(distinct), dtype=float)
    return ReadAxis(covariate.name, codes, places, levels, filled=filled)


def as_policy(
    problem: TreeProblem, tree: Node, covariates: Sequence[Covariate], *, as_asked: bool = False
) -> Tree:
    """The tree in the user's units and labels, with round thresholds that move no patient.

    With `as_asked`, each question also keeps its answer for the patients who never reach it, since
    an edit may rest on that.
    """
    named = {covariate.name: covariate for covariate in covariates}

    def convert(node: Node, rows: Index, possible: dict[str, tuple[str, ...]]) -> Split | Leaf:
        if not isinstance(node, Branch):
            return Leaf(node, min(round(float(problem.weights[rows].sum()), 12), 1.0))
        question, axis = node.question, problem.axes[node.question.axis]
        name, answers = axis.name, problem.answers(question, rows)
        seen = np.arange(len(axis.values)) if as_asked else axis.codes[rows]
        said, missing = question.holds(seen), None
        if isinstance(axis, ReadAxis) and (is_filled := seen == axis.filled).any():
            missing, known = bool(said[is_filled][0]), said[~is_filled]
            # No new patient's own value will be a fill of many digits, so it can be set aside.
            is_apart = axis.is_only_filled and not _is_short(float(named[name].fill))
            if is_apart and known.any() and not known.all():
                seen, said = seen[~is_filled], known
        if not axis.levels:
            threshold = question.threshold
            if threshold is None:
                low, high = axis.values[[seen[said].max(), seen[~said].min()]]
                threshold = round_between(float(low), float(high), abs(float(named[name].fill)))
            yes, no = (
                convert(node.yes, rows[answers], possible),
                convert(node.no, rows[~answers], possible),
            )
            return Split(name, yes, no, threshold, named[name].kind == "date", missing=missing)
        ayes, noes = (
            {x for code in np.unique(seen[side]) for x in axis.levels[code]}
            for side in (said, ~said)
        )
        # A level that no patient here has goes with the larger side.
        is_larger = problem.weights[rows] @ answers > problem.weights[rows] @ ~answers
        here = possible.get(name, named[name].levels)
        levels = tuple(x for x in here if x in ayes or (is_larger and x not in noes))
        others = tuple(x for x in here if x not in levels)
        missing = missing if named[name].fill in here else None
        yes = convert(node.yes, rows[answers], possible | {name: levels})
        no = convert(node.no, rows[~answers], possible | {name: others})
        return Split(name, yes, no, levels=levels, other_levels=others, missing=missing)

    return Tree(convert(tree, np.arange(len(problem.weights)), {}), len(problem.arms))


def _is_short(number: float) -> bool:
    return math.isclose(number, float(f"{number:.7g}"), rel_tol=ROUNDING)


def round_between(low: float, high: float, center: float = 0.0) -> float:
    """The roundest number that `low` is at most and `high` is above, nearest their midpoint.

    It is `low` itself only if that is a whole number, so no exact measurement is given away.
    """
    slack = LAST_DIGITS * (max(abs(low), abs(high)) + center)
    for power in count(math.ceil(math.log10(high - low)) + 1, -1):
        for step in (10.0**power, 10.0**power / 2):
            middle = round((low + high) / 2 / step)
            for multiple in (middle, middle - 1):
                number = round(multiple * step, 1 - power) + 0.0
                least = low - slack / 4 if step >= 1 and high - low <= 1 + slack else low + slack
                if least <= number < high - 2 * slack:
                    return number
        if 10.0**power < slack:
            break
    return (low + high) / 2
