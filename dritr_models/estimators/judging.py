"""Choosing a rule for the target, and the account of that choice."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.core.progress import progress
from dritr_models.estimators.candidates import Candidate, Field, TargetModel, target_propensity
from dritr_models.estimators.rule_path import RulePath
from dritr_models.estimators.shift import Shift
from dritr_models.nuisance.correction import Correction

_CLEAR = 2.0
"""A lead of this many standard errors is more than chance."""
_MEANINGS = {
    "standard": "the standard ITR of the trial",
    "robust": "the DR-ITR that suits the target best",
    "reweighted": "fitted to both samples, reweighted to the target",
    "smoothed": "fitted to a smoothed copy of the target",
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """Which candidate won, and why."""

    winner: str
    reason: str
    table: pd.DataFrame
    """One row per candidate. `gain` is over the standard ITR, per patient of the target."""
    shift: Shift
    effect_change: float | None = None
    """The correction to the target's mean effect; positive favours the second arm."""
    change_chance: float | None = None
    """The posterior probability that the target's outcomes call for a correction."""

    def __str__(self) -> str:
        lines = [f"Winner: {self.winner}. {self.reason}", str(self.shift)]
        if self.effect_change is not None:
            lines.append(
                f"The target's outcomes put the chance that the effect itself changed at "
                f"{self.change_chance:.0%}, and correct the second arm's mean benefit by "
                f"{self.effect_change:+.3g}."
            )
        return "\n".join([*lines, *self.shift.notes])


def judge_as_paper(
    model: TargetModel, path: RulePath, shift: Shift
) -> tuple[Candidate, Calibration]:
    """CTE-DR-ITR for covariates only, and RCT-DR-ITR for a trial: the best rule on the sample."""
    target = model.comparison.target
    treats, shares = target.features @ path.thetas.T > 0, target.weights / target.weights.sum()
    if model.has_outcomes:
        chance = target_propensity(target)
        followed = treats == target.treated[:, None]
        weights = followed * (shares / np.where(target.treated == 1, chance, 1 - chance))[:, None]
        total = weights.sum(axis=0)
        weights /= np.where(total > 0, total, 1.0)
        benefit = target.benefit - path.grid.cost * target.treated
        # A rule that no patient followed has no estimate, and ranks last.
        values = np.where(total > 0, benefit @ weights, benefit.min())
        influence = weights * (benefit[:, None] - values)
        measure = "inverse-probability-weighted outcome (RCT-DR-ITR)"
    else:
        effect = model.effects.predict(target.plain_features) - path.grid.cost
        values = (shares * effect) @ treats
        influence = shares[:, None] * (effect[:, None] * treats - values)
        measure = "mean predicted benefit (CTE-DR-ITR)"
    # Rules that decide alike on the sample tie; the smallest c then wins.
    gains = values - values[path.standard]
    best = int(np.lexsort((path.c, -(gains / (np.abs(gains).max() or 1.0)).round(9)))[0])
    table = pd.DataFrame(
        {
            "c": path.c,
            "alpha": path.alpha,
            "treated": shares @ treats,
            "gain": gains,
            "se": np.linalg.norm(influence - influence[:, [path.standard]], axis=0),
        },
        pd.Index(
            [
                f"c = {c:.4g}, alpha = {alpha:g}"
                for c, alpha in zip(path.c, path.alpha, strict=True)
            ],
            name="candidate",
        ),
    )
    reason = f"Of {len(path)} DR-ITRs, it has the best {measure} on the target's rows."
    return Candidate.on(path, best), Calibration(table.index[best], reason, table, shift)


def judge_held_out(field: Field, shift: Shift) -> tuple[Candidate, Calibration]:
    """Refit every candidate without each fold, and score its decisions on that fold."""
    model, correction = field.model, field.model.correction(None)
    candidates, rows = field.fit(None), model.pooled.corrected(correction)
    treats, seen = _held_out_decisions(field, list(candidates))
    strata = model.comparison.ratio.pool.in_target[seen]
    scores = (rows.effect - field.cost)[seen, None] * treats[seen]

    def lead(over: str) -> tuple[pd.Series, pd.Series]:
        paired = scores - scores[:, [list(candidates).index(over)]]
        mean, se = _mean_and_error(paired, rows.weights[seen], strata)
        return pd.Series(mean, list(candidates)), pd.Series(se, list(candidates))

    winner, reason = _choose(list(candidates), lead, shift, correction)
    target = model.comparison.target
    table = pd.DataFrame(
        [
            (x.c, x.alpha, np.average(target.features @ x.theta > 0, weights=target.weights))
            for x in candidates.values()
        ],
        pd.Index(candidates, name="candidate"),
        ["c", "alpha", "treated"],
    )
    table["gain"], table["se"] = lead("standard")
    change = chance = None
    if correction is not None:
        change = float(rows.weights @ (rows.effect - model.pooled.effect))
        chance = correction.chance
    account = Calibration(winner, reason, table, shift, change, chance)
    return candidates[winner], account


def _held_out_decisions(field: Field, names: list[str]) -> tuple[Array, Array]:
    pool, features = field.model.comparison.ratio.pool, field.model.pooled.features
    treats, seen = np.zeros((len(features), len(names))), np.zeros(len(features), dtype=bool)
    for fold in progress(np.unique(pool.folds).tolist(), "Judging candidates"):
        held, fitted = pool.folds == fold, field.fit(fold)
        treats[held] = features[held] @ np.array([fitted[name].theta for name in names]).T > 0
        seen |= held
        if field.search.engine.clock.has_used(0.8):
            break
    return treats, seen


def _mean_and_error(scores: Array, weights: Array, strata: Array) -> tuple[Array, Array]:
    shares = weights / weights.sum()
    mean = shares @ scores
    return mean, np.linalg.norm(shares[:, None] * (scores - mean), axis=0)


def _choose(names, lead, shift, correction):
    favourite = names[-1]
    gain, se = lead(favourite)
    margin = gain - _CLEAR * se
    if margin.max() > 0:
        return margin.idxmax(), "It clearly did best on held-out rows."
    return favourite, "No other candidate did clearly better on held-out rows."
