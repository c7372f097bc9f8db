"""The small synthetic instances in instances/: ``python -m dritr_models.exchange.examples DIR``."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import pyomo.environ as pyo

from dritr_models.core.errors import DritrWarning
from dritr_models.estimators.a_learning import RobustALearner
from dritr_models.estimators.dr_itr import DRITR
from dritr_models.estimators.q_learning import PenalizedQLearner
from dritr_models.exchange.instances import Instance
from dritr_models.formulations.editing import Edit
from dritr_models.formulations.edits import AtMost, IntegerPoints, LinearConstraint, Shrink, Sign

_ROWS = 40
"""Few enough for the free editions of the commercial solvers."""


def within_ball(model: pyo.ConcreteModel) -> None:
    model.side_constraints.add(sum(model.coef[name] ** 2 for name in model.features) <= 0.5)


def exponential_penalty(model: pyo.ConcreteModel) -> None:
    model.penalty.expr += 0.2 * pyo.exp(model.coef["x1"])


def examples() -> Iterator[tuple[str, Instance]]:
    """Each instance by name, with its reference. Together they cover every class of model."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(_ROWS, 3)).round(2), columns=["x1", "x2", "x3"])
    effect = 0.3 + X @ [1.5, -1.0, 0.3] - 0.5 * X["x1"] ** 3 + rng.normal(size=_ROWS)
    treatment = rng.permutation(_ROWS) % 2
    y = X["x1"] + (treatment - 0.5) * (X @ [1.5, -1.0, 0.3]) + rng.standard_t(3, _ROWS) / 2
    trial, effects = {"y": y, "treatment": treatment, "propensity": 0.5}, {"effect": effect}
    sign = Sign("x2", "+")
    limits: list[Edit] = [sign, LinearConstraint({"x1": 1, "x3": 2}, upper=1), Shrink("x1", 0.05)]
    regressions = {
        "lp-median": RobustALearner("pinball"),
        "lp-epsilon-sign": RobustALearner("epsilon", edits=[sign]),
        "qp-huber-limits": RobustALearner("huber", edits=limits),
        "qp-lasso": PenalizedQLearner(alpha=0.05),
        "milp-quartile-two-covariates": RobustALearner("pinball", tau=0.25, edits=[AtMost(2)]),
        "miqp-huber-scorecard": RobustALearner("huber", edits=[IntegerPoints(3, 0.5)]),
        "qcqp-median-ball": RobustALearner("pinball", edits=[within_ball]),
        "miqcqp-median-ball": RobustALearner("pinball", edits=[AtMost(1), within_ball]),
        "minlp-median-exponential": RobustALearner(
            "pinball", edits=[AtMost(2), exponential_penalty]
        ),
    }
    rules = {
        "qp-dr-majorant": DRITR(c=1.2, alpha=0.1),
        "nlp-dr-joint": DRITR(c=1.2, alpha=0.1, algorithm="joint"),
        "milp-standard-exact": DRITR(c=1, alpha=0.1, algorithm="exact"),
        "milp-dr-exact": DRITR(c=1.5, k=math.inf, alpha=0.1, algorithm="exact"),
    }
    for name, estimator in (regressions | rules).items():
        arguments: dict[str, Any] = effects if name in rules else trial
        instance = Instance.from_estimator(estimator, X, **arguments)
        yield name, replace(instance, description="Simulated rows; no real patients.")


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    """Write the example instances into FOLDER."""
    warnings.simplefilter("ignore", DritrWarning)  # the rows are simulated
    for name, instance in examples():
        instance.save(folder / f"{name}.json")
        click.echo(folder / f"{name}.json")


if __name__ == "__main__":
    main()
