"""Both papers' analyses of the ACTG 175 trial (Hammer et al. 1996), on the user's copy of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.dr_itr import DRITR
from dritr_models.estimators.q_learning import PenalizedQLearner
from dritr_models.estimators.residual_weighted import ResidualWeightedITR
from dritr_models.files.documents import FilePath
from dritr_models.files.reading import read_table
from dritr_models.studies.methods import coefficients, paper_calibration, quantile_or_loss
from dritr_models.studies.plots import draw_dots
from dritr_models.studies.study import Job, Row, Study, grid

COVARIATES = [
    *("age", "wtkg", "karnof", "cd40", "cd80", "hemo"),
    *("homo", "drugs", "race", "gender", "str2", "symptom"),
]
_CONTRAST = ["age", "homo", "race"]
_LOSSES = ("squared", "pinball-0.5", "pinball-0.25", "huber")
_CALIBRATING_WOMEN = 50
_PATIENTS = 2139


def read_actg175(path: FilePath) -> pd.DataFrame:
    """The columns that the analyses use, as numbers."""
    table, needed = read_table(path), [*COVARIATES, "cd420", "arms"]
    advice = "Use the ACTG175 table of the R package speff2trial, unchanged."
    if missing := [name for name in needed if name not in table]:
        raise InputError(f"{path} has no column {listing(missing)}. {advice}")
    numbers = table[needed].apply(pd.to_numeric, errors="coerce").astype(float)
    if damaged := [name for name in needed if not np.isfinite(numbers[name]).all()]:
        raise InputError(f"{path} has cells that are not numbers in {listing(damaged)}. {advice}")
    if len(numbers) != _PATIENTS:
        raise InputError(f"{path} has {len(numbers):,} patients, not {_PATIENTS:,}. {advice}")
    return numbers.reset_index(drop=True)


def _two_arms(job: Job, control: int, treated: int) -> pd.DataFrame:
    assert job.data is not None
    rows = job.data[job.data["arms"].isin([control, treated])]
    return rows.assign(treated=(rows["arms"] == treated).astype(int))


def _fit(learner: RuleEstimator, rows: pd.DataFrame, **more: Any) -> Any:
    return learner.fit(
        rows[COVARIATES], rows["y"], treatment=rows["treated"], propensity=0.5, **more
    )


def _held_out(learners: dict[str, RuleEstimator], test: pd.DataFrame) -> Iterator[Row]:
    """The mean outcome of the test patients who happened to get what each rule recommends."""
    decisions = {name: learner.predict(test) for name, learner in learners.items()}
    decisions |= {"treat all": np.ones(len(test)), "treat none": np.zeros(len(test))}
    for method, decision in decisions.items():
        outcome = test["y"][test["treated"] == decision].mean()
        yield {"method": method, "outcome": float(outcome), "treated": float(decision.mean())}


def _replicate_a_learning(job: Job) -> Iterator[Row]:
    rows = _two_arms(job, control=2, treated=1).assign(y=lambda rows: rows["cd420"])
    part = job.cell["part"]
    if part == "bootstrap":
        sample = rows.sample(frac=1, replace=True, random_state=job.rng(part), ignore_index=True)
    else:
        sample = rows.sample(frac=0.8, random_state=job.rng(part)) if part == "split" else rows
    learners = {
        name: _fit(quantile_or_loss(name).set_params(contrast=_CONTRAST), sample)
        for name in _LOSSES
    }
    if part == "split":
        yield from _held_out(learners, rows.drop(sample.index))
        return
    for name, learner in learners.items():
        names = ["intercept", *learner.coef_.index]
        yield {"method": name, **dict(zip(names, coefficients(learner).tolist(), strict=True))}


def _replicate_dr(job: Job) -> Iterator[Row]:
    rows = _two_arms(job, control=3, treated=2).assign(y=lambda rows: rows["cd420"] - rows["cd40"])
    rng = job.rng("split")
    training = rows.groupby("gender").sample(frac=0.6, random_state=rng)
    women = rows.drop(training.index).query("gender == 0")
    target = women.sample(_CALIBRATING_WOMEN, random_state=rng)
    by_covariates = _fit(paper_calibration(), training, target=target)
    path = by_covariates.path_
    learners = {
        "l1-PLS": _fit(PenalizedQLearner(), training),
        "RWL": _fit(ResidualWeightedITR(), training),
        "Standard": DRITR(c=1.0).fit(training[COVARIATES], effect=path.effects.held_out),
        "RCT-ITR": _fit(ResidualWeightedITR(), target),
        "RCT-DR-ITR": paper_calibration().calibrate(
            path, target, target_y="y", target_treatment="treated", target_propensity=0.5
        ),
        "CTE-DR-ITR": by_covariates,
    }
    yield from _held_out(learners, women.drop(target.index))


def _draw_a_learning(summary: pd.DataFrame) -> dict[str, Figure]:
    parts = dict(iter(summary.groupby("part")))
    if "fit" in parts and "bootstrap" in parts:
        spread = parts.pop("bootstrap")[["method", "metric", "sd"]]
        parts["fit"] = parts["fit"].drop(columns="sd").merge(spread)
    return {
        name: draw_dots(table, "se" if name == "split" else "sd") for name, table in parts.items()
    }


STUDIES = (
    Study(
        name="actg175-a-learning",
        title="Xiao, Zhang and Lu (2019) on ACTG 175: CD4 at week 20, arm 1 (treated) against 2",
        cells=grid(part=("fit", "bootstrap", "split")),
        replicate=_replicate_a_learning,
        labels=("part", "method"),
        draw=_draw_a_learning,
        replications=1000,
        quick_replications=300,
        once=lambda cell: cell["part"] == "fit",
        read_data=read_actg175,
    ),
    Study(
        name="actg175-dr",
        title="Mo, Qi and Liu (2021) on ACTG 175: women's rise in CD4, arm 2 (treated) against 3",
        cells=[{}],
        replicate=_replicate_dr,
        labels=("method",),
        draw=lambda summary: {"test-women": draw_dots(summary)},
        replications=500,
        quick_replications=40,
        read_data=read_actg175,
    ),
)
