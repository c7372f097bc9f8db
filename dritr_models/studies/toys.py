"""The two examples in which the best marginal median is not best for each patient.

From section E of the supplement to Xiao, Zhang and Lu (2019).
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from dritr_models.estimators.marginal_quantile import MarginalQuantileITR
from dritr_models.studies.designs import TOYS
from dritr_models.studies.methods import quantile_or_loss
from dritr_models.studies.plots import draw_dots
from dritr_models.studies.study import Job, Row, Study, grid


def _replicate(job: Job) -> Iterator[Row]:
    toy = TOYS[job.cell["example"]]
    trial = toy.trial()
    learners = {name: quantile_or_loss(name) for name in ("pinball-0.5", "marginal-0.5")}
    learners["marginal-0.5-exact"] = MarginalQuantileITR(0.5, algorithm="exact")
    for method, learner in learners.items():
        learner.fit(trial[["x"]], trial["y"], treatment=trial["treatment"], propensity=0.5)
        arms = learner.predict(pd.DataFrame({"x": [0, 1]})).tolist()
        yield {
            "method": method,
            "arm_if_0": arms[0],
            "arm_if_1": arms[1],
            "median": toy.median(arms),
        }


def _draw(summary: pd.DataFrame) -> dict[str, Figure]:
    return {f"example-{name}": draw_dots(table) for name, table in summary.groupby("example")}


STUDIES = (
    Study(
        name="toys",
        title="Xiao, Zhang and Lu (2019), section E: two toy examples",
        cells=grid(example=list(TOYS)),
        replicate=_replicate,
        labels=("example", "method"),
        draw=_draw,
        replications=1,
        quick_replications=1,
        once=lambda cell: True,
    ),
)
