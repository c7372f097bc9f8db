"""Weighting the patients who have an outcome, so that they stand for those who do not."""

from dataclasses import replace

import numpy as np

from dritr_models.core.errors import InputError
from dritr_models.data.trial import Trial
from dritr_models.nuisance.propensity import fit_logistic

LOWEST_CHANCE = 0.05


def weight_for_dropout(trial: Trial) -> Trial:
    """Divide each weight by the row's chance of an outcome, given its covariates and its arm.

    This is right if, among patients alike in those, dropping out says nothing of the outcome.
    """
    table = trial.table
    if table is None or not table.lost.any():
        return trial
    covariates = trial.neutral(table.features(trial.encoding))
    chance = np.ones(len(covariates))
    for arm in range(len(trial.arms)):
        rows = table.arm == arm
        if table.lost[rows].any():
            observed = 1.0 - table.lost[rows]
            chance[rows] = fit_logistic(
                covariates[rows], observed, table.weights[rows], None
            ).values
    in_trial = table.arm >= 0
    hidden = np.average(chance[in_trial] < LOWEST_CHANCE, weights=table.weights[in_trial])
    if hidden > 0.1:
        raise InputError(
            f"{hidden:.0%} of patients had under a {LOWEST_CHANCE:.0%} chance of a recorded "
            "outcome, so no weighting can stand in for them. Leave that group out."
        )
    factors = 1 / chance[in_trial & ~table.lost].clip(min=LOWEST_CHANCE)
    weights = trial.weights * factors
    note = (
        "The rows with an outcome were weighted to stand for those without, by factors from "
        f"{factors.min():.2f} to {factors.max():.2f}."
    )
    return replace(trial, weights=weights / weights.mean(), notes=(*trial.notes, note))
