"""The regret of calibrated rules, on the designs of Mo, Qi and Liu (2021) and on two others.

python benchmarks/calibration.py [--replications 100] [--jobs 1] [--design NAME]... [--time]
"""

import time
import warnings
from functools import partial

import click
import numpy as np
import pandas as pd
from calibration_designs import load

from dritr_models import DRITR, CalibratedDRITR, DritrWarning
from dritr_models.core.progress import parallel_map
from dritr_models.studies.designs import mean_shift

DESIGNS = ("mixture", "spread", "clinic", "mean-shift")
SOURCE_ROWS, TARGET_ROWS = 1000, 50


def as_trial(target):
    return {
        "target_y": target.y,
        "target_treatment": target.treatment,
        "target_propensity": target.propensity,
    }


def replicate(name, seed):
    """One source trial, and each method's regret in each of the design's cells."""
    warnings.simplefilter("ignore", DritrWarning)
    design, rng = load(name), np.random.default_rng([2021, seed])
    source = design.draw(SOURCE_ROWS, seed=rng)
    path = CalibratedDRITR().fit_path(
        source.X, source.y, treatment=source.treatment, propensity=source.propensity
    )
    standard = DRITR(c=1).fit(source.X, effect=path.effects.held_out)
    rows = []
    for cell in design.cells:
        target, fits = cell.draw(TARGET_ROWS, seed=rng), {"standard": standard}
        # In the shifted cells of its own mean-shift design, the paper's tables stand for it.
        methods = ["adapted"] + ["paper"] * (name != "mean-shift" or not cell.is_shifted)
        for method in methods:
            for kind, outcomes in (("covariates", {}), ("trial", as_trial(target))):
                fit = CalibratedDRITR(method).calibrate(path, target.X, **outcomes)
                fits[f"{method}, {kind}"] = fit
        regrets = {k: cell.best - cell.value(fit.intercept_, fit.coef_) for k, fit in fits.items()}
        rows.append({"cell": cell.name, "seed": seed, **regrets})
    return rows


def summarise(rows):
    """Mean regret by cell and over all cells, with standard errors over the replications."""
    table = pd.DataFrame(rows)
    overall = table.drop(columns="cell").groupby("seed").mean().dropna(axis=1)
    everywhere = table.columns[table.notna().all()].intersection(overall.columns)
    table = pd.concat([table.drop(columns="seed"), overall[everywhere].assign(cell="all")])
    cells = table.groupby("cell", sort=False)
    means, errors = cells.mean(), cells.sem()
    shown = means.map("{:.4f}".format) + errors.map(" ({:.4f})".format)
    return shown.where(means.notna(), "")


def time_fits(repeats=20):
    """The median CPU seconds of each kind of fit, at n = 1,000 and p = 10."""
    warnings.simplefilter("ignore", DritrWarning)
    seconds = []
    for seed in range(repeats):
        source, target = mean_shift(SOURCE_ROWS, seed=seed), mean_shift(TARGET_ROWS, (1.5, 0.7), 99)
        fits = {"DRITR": (DRITR(), {})}
        for method in ("adapted", "paper"):
            for kind, outcomes in (("covariates", {}), ("trial", as_trial(target))):
                fits[f"{method}, {kind}"] = (
                    CalibratedDRITR(method),
                    {"target": target.X, **outcomes},
                )
        seconds.append({})
        for label, (estimator, more) in fits.items():
            began = time.process_time()
            estimator.fit(source.X, source.y, treatment=source.treatment, propensity=0.5, **more)
            seconds[-1][label] = time.process_time() - began
    median = pd.DataFrame(seconds).median()
    return pd.DataFrame({"seconds": median, "times DRITR": median / median["DRITR"]}).round(3)


@click.command()
@click.option("--replications", default=100)
@click.option("--jobs", default=1)
@click.option("--design", "designs", type=click.Choice(DESIGNS), multiple=True, default=DESIGNS)
@click.option("--time", "timing", is_flag=True, help="Time the fits instead.")
def main(replications, jobs, designs, timing):
    if timing:
        click.echo(time_fits().to_string())
        return
    for name in designs:
        results = parallel_map(partial(replicate, name), range(replications), name, jobs)
        table = summarise([row for rows in results for row in rows])
        click.echo(f"{name}: mean regret (standard error)\n{table.to_string()}\n")


if __name__ == "__main__":
    main()
