"""The simulation studies of Xiao, Zhang and Lu (2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dritr_models.nuisance.propensity import find_propensity
from dritr_models.studies import designs
from dritr_models.studies.methods import coefficients, quantile_or_loss
from dritr_models.studies.plots import draw_curves
from dritr_models.studies.study import Cell, Job, Row, Study, grid
from dritr_models.studies.truth import StudyTwoLaw, assess_study_one

SIZES = (100, 200, 400, 800)
_ERRORS = ("normal", "lognormal", "cauchy")
_SCALES = ("homogeneous", "heterogeneous")
_PROPENSITIES = ("constant", "logistic")
_LOSSES = ("squared", "pinball-0.5", "pinball-0.25", "huber")
_EXTREMES = ("pinball-0.1", "pinball-0.9")
_MARGINAL = ("marginal-0.5", "marginal-0.25")
_QUADRATIC = ("x1*x1", "x2*x2", "x1*x2")


def _replicate_one(job: Job) -> Iterator[Row]:
    flexible = job.cell["baseline"] == "flexible"
    return _study_one(job, ("huber", "auto") if flexible else (*_LOSSES, *_EXTREMES))


def _replicate_two(job: Job) -> Iterator[Row]:
    return _study_two(job, _LOSSES, quantiles=())


def _replicate_marginal(job: Job) -> Iterator[Row]:
    if job.cell["design"] == "study-1":
        return _study_one(job, (*_LOSSES, *_MARGINAL))
    return _study_two(job, (*_LOSSES[:3], *_MARGINAL), quantiles=(0.5, 0.25))


def _study_one(job: Job, methods: Sequence[str]) -> Iterator[Row]:
    cell = job.cell
    data = designs.study_one(
        cell["n"],
        cell["error"],
        heterogeneous=cell["scale"] == "heterogeneous",
        linear_baseline=cell.get("model") == "II",
        confounded=cell.get("propensity") == "logistic",
        seed=_stream(job),
    )
    for method, rule in _fit(methods, data, cell):
        row = {"method": method, **assess_study_one(rule)}
        if method not in _MARGINAL:  # whose coefficients have no scale
            row["mse"] = float(np.sum((rule - designs.STUDY_ONE_CONTRAST) ** 2))
        yield row


def _study_two(job: Job, methods: Sequence[str], quantiles: Sequence[float]) -> Iterator[Row]:
    cell, confounded = job.cell, job.cell.get("propensity") == "logistic"
    data = designs.study_two(
        cell["n"], cell["error"], d0=cell["d0"], confounded=confounded, seed=_stream(job)
    )
    law = StudyTwoLaw(cell["error"], cell["d0"])
    for method, rule in _fit(methods, data, cell, _QUADRATIC):
        marginal = {f"marginal_quantile_{t}": law.marginal_quantile(rule, t) for t in quantiles}
        yield {"method": method, **law.regrets(rule), **marginal}


def _stream(job: Job) -> np.random.Generator:
    """Each cell has its own trials, except that both baselines are fitted to the same ones."""
    return job.rng(*(level for name, level in job.cell.items() if name != "baseline"))


def _fit(
    methods: Sequence[str], data: designs.SimulatedTrial, cell: Cell, terms: Sequence[str] = ()
) -> Iterator[tuple[str, np.ndarray]]:
    """Each method's coefficients. As in the paper, a propensity that varies is estimated."""
    learners = [quantile_or_loss(name, cell.get("baseline", "linear")) for name in methods]
    known = None if cell.get("propensity") == "logistic" else 0.5
    reader = learners[0].set_params(terms=terms)
    trial = reader.read(data.X, data.y, treatment=data.treatment, propensity=known)
    trial = replace(trial, propensity=find_propensity(trial).values)
    for name, learner in zip(methods, learners, strict=True):
        yield name, coefficients(learner.fit_trial(trial))


def _draw_one(summary: pd.DataFrame) -> dict[str, Figure]:
    method = summary["method"].where(
        summary["baseline"] == "linear", "flexible " + summary["method"]
    )
    return {
        f"model-{model}-{propensity}-{metric}": draw_curves(
            table, metric, "n", ["scale", "error"], log=metric == "mse"
        )
        for (model, propensity), table in summary.assign(method=method).groupby(
            ["model", "propensity"]
        )
        for metric in ("mse", "pcd")
    }


def _draw_two(summary: pd.DataFrame) -> dict[str, Figure]:
    return {
        f"{propensity}-{metric}": draw_curves(table, metric, "n", ["error", "d0"], log=True)
        for (propensity, metric), table in summary.groupby(["propensity", "metric"])
    }


def _draw_marginal(summary: pd.DataFrame) -> dict[str, Figure]:
    return {
        metric: draw_curves(summary, metric, "n", ["scale", "error", "d0"])
        for metric in ("pcd", "marginal_quantile_0.5", "marginal_quantile_0.25")
        if summary["metric"].eq(metric).any()
    }


STUDIES = (
    Study(
        name="study-1",
        title="Xiao, Zhang and Lu (2019), Study I: errors independent of treatment",
        cells=grid(
            model=("I", "II"),
            propensity=_PROPENSITIES,
            baseline=("linear", "flexible"),
            scale=_SCALES,
            error=_ERRORS,
            n=SIZES,
        ),
        replicate=_replicate_one,
        labels=("model", "propensity", "baseline", "scale", "error", "n", "method"),
        draw=_draw_one,
        replications=1000,
        quick_replications=20,
        quick_where={"propensity": "constant", "baseline": "linear"},
    ),
    Study(
        name="study-2",
        title="Xiao, Zhang and Lu (2019), Study II: errors that depend on treatment",
        cells=grid(propensity=_PROPENSITIES, error=("normal", "gamma"), d0=(5, 10, 15), n=SIZES),
        replicate=_replicate_two,
        labels=("propensity", "error", "d0", "n", "method"),
        draw=_draw_two,
        replications=1000,
        quick_replications=20,
    ),
    Study(
        name="marginal-quantile",
        title="Xiao, Zhang and Lu (2019), section D: conditional against marginal quantiles",
        cells=grid(design=["study-1"], scale=_SCALES, error=_ERRORS, n=SIZES)
        + grid(design=["study-2"], error=("normal", "gamma"), d0=(5, 10), n=SIZES),
        replicate=_replicate_marginal,
        labels=("design", "scale", "error", "d0", "n", "method"),
        draw=_draw_marginal,
        replications=50,
        quick_replications=8,
        quick_where={"scale": "homogeneous", "d0": 5},
    ),
)
