"""MarginalQuantileITR against SciPy's differential evolution, on the same estimated quantile.

python benchmarks/marginal_quantile.py [--replications 20]
"""

import time
from functools import cache
from itertools import product

import click
import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution

from dritr_models import MarginalQuantileITR
from dritr_models.core.arrays import Array
from dritr_models.core.progress import progress
from dritr_models.studies.designs import SimulatedTrial, study_one, study_two

DESIGNS = {"I": (study_one, ()), "II": (study_two, ("x1*x1", "x2*x2", "x1*x2"))}


def features(trial: SimulatedTrial, terms: tuple[str, ...]) -> Array:
    return np.column_stack([np.ones(len(trial.y)), trial.X, *map(trial.X.eval, terms)])


def estimated_quantile(trial: SimulatedTrial, treats: Array, tau: float) -> float:
    """Both arms have chance ½, so the rows that followed the rule weigh the same."""
    followed = trial.y[treats == trial.treatment]
    return np.quantile(followed, tau, method="inverted_cdf") if len(followed) else -np.inf


@cache
def population(design: str) -> tuple[SimulatedTrial, Array]:
    draw, terms = DESIGNS[design]
    patients = draw(50_000, seed=2**31)
    return patients, features(patients, terms)


def compare(design: str, n: int, tau: float, seed: int) -> dict[str, float]:
    draw, terms = DESIGNS[design]
    trial, (patients, everyone) = draw(n, seed=seed), population(design)
    rows = features(trial, terms)
    began = time.process_time()
    ours = MarginalQuantileITR(tau, terms=terms)
    ours.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)
    between = time.process_time()
    theirs = differential_evolution(
        lambda beta: -estimated_quantile(trial, rows @ beta > 0, tau),
        [(-1, 1)] * rows.shape[1],
        seed=seed,
    )
    ended = time.process_time()

    def true_quantile(treats: Array) -> float:
        return np.quantile(np.where(treats, *patients.outcomes.T[::-1]), tau)

    return {
        "lead": estimated_quantile(trial, ours.predict(trial.X), tau) + theirs.fun,
        "true_lead": true_quantile(ours.predict(patients.X))
        - true_quantile(everyone @ theirs.x > 0),
        "seconds": between - began,
        "scipy_seconds": ended - between,
    }


@click.command(help=__doc__)
@click.option("--replications", default=20, show_default=True)
def main(replications: int) -> None:
    cases = list(product(DESIGNS, (100, 200, 400, 800), (0.5, 0.25), range(replications)))
    results = pd.DataFrame(
        [compare(*case) for case in progress(cases, "Comparing")],
        pd.MultiIndex.from_tuples(cases, names=["study", "n", "tau", "seed"]),
    )
    table = results.groupby(["study", "n"]).mean()
    table.insert(1, "se", results["lead"].groupby(["study", "n"]).sem())
    click.echo(table.round(3).to_string())
    for name, kind in (("lead", "estimated"), ("true_lead", "true")):
        lead = results[name].groupby("seed").mean()  # cases with one seed share their draws
        click.echo(f"Lead in the {kind} quantile: {lead.mean():+.4f} (SE {lead.sem():.4f})")


if __name__ == "__main__":
    main()
