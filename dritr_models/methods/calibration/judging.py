"""Choosing a rule for the target, and the account of that choice."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index
from dritr_models.core.progress import progress
from dritr_models.core.space import Label
from dritr_models.data.trial import Trial
from dritr_models.methods.calibration.candidates import (
    Candidate,
    CandidateFitter,
    TargetModel,
    WeightedSample,
    target_propensity,
)
from dritr_models.methods.calibration.paper import Standings
from dritr_models.methods.calibration.path import RulePath, decide
from dritr_models.nuisance.shift import Shift

JUDGING_SHARE = 0.8
"""Once this share of the time limit is used, the remaining folds are left out."""
_LIKELY = 0.8
_CLEAR, _BEYOND_DOUBT = 2.0, 3.0
"""The lead, in standard errors, that unseats an adapted favourite, and the source's own rule."""
_MEANINGS = {
    "standard": "the standard ITR of the trial",
    "robust": "the DR-ITR that suits the target best",
    "reweighted": "the rule fitted to both samples, reweighted to the target",
    "smoothed": "the rule fitted to a smoothed copy of the target",
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """Which candidate won, and why."""

    winner: str
    reason: str
    table: pd.DataFrame
    """One row per candidate. `gain` is over the standard ITR, per patient of the target."""
    shift: Shift
    effect_change: float | dict[Label, float] | None = None
    """The correction to the second arm's mean gain over the first; from three arms, by arm."""
    change_chance: float | None = None
    """The posterior probability that the target's outcomes call for a correction."""

    def __str__(self) -> str:
        lines = [f"Winner: {self.winner}. {self.reason}", str(self.shift)]
        if (change := self.effect_change) is not None:
            by_arm = change if isinstance(change, dict) else {"the second arm": change}
            moves = ", ".join(f"{arm}'s mean benefit by {x:+.3g}" for arm, x in by_arm.items())
            lines.append(
                f"The target's outcomes put the chance that the effect itself changed at "
                f"{self.change_chance:.0%}, and correct {moves}."
            )
        return "\n".join([*lines, *self.shift.notes])


def judge_as_paper(
    model: TargetModel, path: RulePath, shift: Shift
) -> tuple[Candidate, Calibration]:
    """CTE-DR-ITR for covariates only, and RCT-DR-ITR for a trial: the best rule on the sample."""
    target = model.comparison.target
    decisions = decide(path.space, target.features, path.thetas)
    if model.has_outcomes:
        benefit = target.benefit - target.own(target.costs + (path.grid.prices or 0.0))
        weights = target.weights / target.own(target_propensity(target))
        standings = Standings.by_outcomes(path, decisions == target.arm[:, None], benefit, weights)
        measure = "inverse-probability-weighted outcome (RCT-DR-ITR)"
    else:
        standings = Standings.by_effects(path, decisions, path.predicted(target), target.weights)
        measure = "mean predicted benefit (CTE-DR-ITR)"
    names = [f"c = {c:.4g}, alpha = {alpha:g}" for alpha, c in path.index]
    table = _table(names, path.c, path.alpha, decisions, target)
    table["gain"], table["se"], best = standings.gains, standings.se, standings.best
    reason = f"Of {len(path)} DR-ITRs, it has the best {measure} on the target's rows."
    return Candidate.on(path, best), Calibration(table.index[best], reason, table, shift)


def judge_held_out(fitter: CandidateFitter, shift: Shift) -> tuple[Candidate, Calibration]:
    """Refit every candidate without each fold, and score its decisions on that fold.

    The score is the estimated effect, which varies far less than an outcome would. Even so, the
    best of several noisy scores is often not the best rule. So the evidence names a favourite, and
    only a clear lead unseats it.
    """
    model, correction = fitter.model, fitter.model.correction(None)
    candidates, corrected = fitter.fit(None), model.pooled.corrected(correction)
    findings = ["The covariates have shifted"] if shift.radius > 1 else []
    if correction is not None and correction.chance >= _LIKELY:
        findings.append("The target's outcomes show a changed effect")
    scores = _HeldOut.of(fitter, list(candidates), corrected if findings else model.pooled)
    winner, reason = _choose(scores, findings)
    target = model.comparison.target
    thetas, c, alpha = zip(*((x.theta, x.c, x.alpha) for x in candidates.values()), strict=True)
    decisions = decide(fitter.path.space, target.features, np.array(thetas))
    table = _table(list(candidates), np.array(c), np.array(alpha), decisions, target)
    table["gain"], table["se"] = scores.lead_over("standard")
    account = Calibration(winner, reason, table, shift)
    if correction is not None:
        moves = (corrected.weights @ (corrected.gains - model.pooled.gains))[1:].tolist()
        change = moves[0] if len(moves) == 1 else dict(zip(target.arms[1:], moves, strict=True))
        account = replace(account, effect_change=change, change_chance=correction.chance)
    return candidates[winner], account


def _table(names: list[str], c: Array, alpha: Array, arms: Index, target: Trial) -> pd.DataFrame:
    treated = np.average(arms > 0, axis=0, weights=target.weights)
    columns = {"c": c, "alpha": alpha, "treated": treated}
    return pd.DataFrame(columns, pd.Index(names, name="candidate"))


@dataclass(frozen=True, eq=False)
class _HeldOut:
    """What each candidate's held-out decision is worth, for rows that stand for the target."""

    scores: pd.DataFrame
    shares: Array

    @classmethod
    def of(cls, fitter: CandidateFitter, names: list[str], rows: WeightedSample) -> "_HeldOut":
        folds = fitter.model.comparison.ratio.pool.folds
        arms, seen = np.zeros((len(folds), len(names)), np.intp), np.zeros(len(folds), dtype=bool)
        for fold in progress(np.unique(folds).tolist(), "Judging candidates"):
            held, fitted = folds == fold, fitter.fit(fold)
            arms[held] = rows.decide(np.array([fitted[x].theta for x in names]))[held]
            seen |= held
            if fitter.search.engine.clock.has_used(JUDGING_SHARE):
                break
        scores = rows.worth(arms, fitter.path.grid)[seen]
        return cls(
            pd.DataFrame(scores, columns=names), rows.weights[seen] / rows.weights[seen].sum()
        )

    def lead_over(self, name: str) -> tuple[pd.Series, pd.Series]:
        """Each candidate's mean lead over the one named, and its standard error."""
        paired = self.scores.sub(self.scores[name], axis=0)
        mean = self.shares @ paired
        return mean, (self.shares**2 @ (paired - mean) ** 2) ** 0.5


def _choose(scores: _HeldOut, findings: list[str]) -> tuple[str, str]:
    """The winner, and the reason in words."""
    favourite = scores.scores.columns[-1] if findings else "standard"
    evidence = ". ".join(findings or ["The evidence of a shift is weak"])
    lead, se = scores.lead_over(favourite)
    excess = lead - (_CLEAR if findings else _BEYOND_DOUBT) * se
    if excess.max() > 0:
        winner = excess.idxmax()
        verdict = (
            f"On held-out rows it clearly beat the favourite, {favourite!r}, by "
            f"{lead[winner]:.2g} (SE {se[winner]:.2g})."
        )
    else:
        winner, verdict = favourite, "No other candidate did clearly better on held-out rows."
    name, _, corrected = winner.partition(", ")
    meaning = _MEANINGS[name]
    if corrected:
        meaning += ", with effects corrected by the target's outcomes"
    return winner, f"This is {meaning}. {evidence}. {verdict}"
