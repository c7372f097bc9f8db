"""The simulation studies of Mo, Qi and Liu (2021): train in one population, treat another."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import pandas as pd
from matplotlib.figure import Figure

from dritr_models.core.arrays import Array
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.dr_itr import DRITR
from dritr_models.estimators.q_learning import PenalizedQLearner
from dritr_models.estimators.residual_weighted import ResidualWeightedITR
from dritr_models.methods.calibration.path import RulePath
from dritr_models.studies import designs
from dritr_models.studies.designs import SimulatedTrial
from dritr_models.studies.methods import (
    FOREST,
    coefficients,
    cte_rules,
    paper_calibration,
    rct_rule,
)
from dritr_models.studies.plots import draw_curves, draw_heat_maps
from dritr_models.studies.study import Job, Row, Study, grid, label
from dritr_models.studies.truth import TargetLaw

TRAINING_SIZE = 1000
CALIBRATION_SIZES = (50, 100)
_MAP_MEANS = (-2.448, -1.958, -1.469, -0.979, -0.49, 0.0, 0.49, 0.979, 1.469, 1.958, 2.448)
_TABLE_MEANS = (0.0, 0.734, 1.469, 1.958)
_MAP_RADII = (2.71, 6.51, 10.31, 20.0)
_OTHER_POWERS = (1.25, 1.5, 3.0, math.inf)


@dataclass(frozen=True, eq=False)
class Target:
    """A population to be treated."""

    labels: Row
    draw: Callable[..., SimulatedTrial]
    make_law: Callable[[], TargetLaw]

    @cached_property
    def law(self) -> TargetLaw:
        return self.make_law()

    @cached_property
    def best(self) -> dict[str, float]:
        """How the LB-ITR fares here."""
        return self.law.assess(self.law.best_rule)

    def sample(self, job: Job, size: int) -> SimulatedTrial:
        """The calibration trial, which every method and every k shares."""
        return self.draw(size, seed=job.rng("target", *self.labels.values(), size))

    def assess(self, rule: Array, standard: Row | None = None) -> Row:
        """A rule's figures here, and its improvement on those of the `standard` rule."""
        row = self.labels | self.law.assess(rule)
        row["relative_regret"] = 1 - row["value"] / self.best["value"]
        if standard is not None:
            row["value_improvement"] = standard["relative_regret"] - row["relative_regret"]
            wrong = "misclassification"
            row[f"{wrong}_improvement"] = standard[wrong] - row[wrong]
        return row


@dataclass(frozen=True, eq=False)
class Shifts:
    """A training law, the targets of the paper's tables, and those of its heat maps."""

    train: Callable[..., SimulatedTrial]
    tabled: Sequence[Target]
    mapped: Sequence[Target] = ()


def _replicate(design: str, job: Job) -> Iterator[Row]:
    shifts = _DESIGNS[design]
    training = shifts.train(TRAINING_SIZE, seed=job.rng("training"))
    return _PARTS[job.cell["part"]](shifts, training, job)


def _calibrated(shifts: Shifts, training: SimulatedTrial, job: Job) -> Iterator[Row]:
    path = _trace(training, k=2.0)
    standard = _robust_rule(training, path.effects.held_out, c=1.0)
    for target in dict.fromkeys([*shifts.tabled, *shifts.mapped]):
        reference = target.assess(standard)
        yield {"method": "LB-ITR", **target.labels, **target.best}
        yield {"method": "Standard", **reference}
        for size in CALIBRATION_SIZES:
            rule = rct_rule(path, *_arguments(target.sample(job, size)))
            yield {
                "method": "RCT-DR-ITR",
                "n_calib": size,
                "k": 2,
                **target.assess(rule, reference),
            }
    for size in CALIBRATION_SIZES:
        samples = [target.sample(job, size).X for target in shifts.tabled]
        for target, rule in zip(shifts.tabled, cte_rules(path, samples), strict=True):
            yield {"method": "CTE-DR-ITR", "n_calib": size, "k": 2, **target.assess(rule)}


def _powers(shifts: Shifts, training: SimulatedTrial, job: Job) -> Iterator[Row]:
    size, effect = CALIBRATION_SIZES[0], None
    samples = [_arguments(target.sample(job, size)) for target in shifts.tabled]
    for k in _OTHER_POWERS:
        path = _trace(training, k, effect)
        effect = path.effects.held_out
        for target, sample in zip(shifts.tabled, samples, strict=True):
            row = target.assess(rct_rule(path, *sample))
            yield {"method": "RCT-DR-ITR", "n_calib": size, "k": label(k), **row}


def _radii(shifts: Shifts, training: SimulatedTrial, job: Job) -> Iterator[Row]:
    standard = _fit(DRITR(c=1.0, effect_model=FOREST), training)
    rules = {c: _robust_rule(training, standard.effect_, c) for c in _MAP_RADII}
    for target in shifts.mapped:
        reference = target.assess(coefficients(standard))
        for c, rule in rules.items():
            yield {"method": "DR-ITR", "c": c, "k": 2, **target.assess(rule, reference)}


def _comparators(shifts: Shifts, training: SimulatedTrial, job: Job) -> Iterator[Row]:
    for method, learner in (("l1-PLS", PenalizedQLearner()), ("RWL", ResidualWeightedITR())):
        rule = coefficients(_fit(learner, training))
        yield from ({"method": method, **target.assess(rule)} for target in shifts.tabled)


def _target_trial(shifts: Shifts, training: SimulatedTrial, job: Job) -> Iterator[Row]:
    for target in shifts.tabled:
        for size in CALIBRATION_SIZES:
            rule = coefficients(_fit(ResidualWeightedITR(), target.sample(job, size)))
            yield {"method": "RCT-ITR", "n_calib": size, **target.assess(rule)}


def _arguments(trial: SimulatedTrial) -> tuple[pd.DataFrame, Array, Array]:
    return trial.X, trial.y, trial.treatment


def _fit(learner: RuleEstimator, trial: SimulatedTrial) -> RuleEstimator:
    return learner.fit(trial.X, trial.y, treatment=trial.treatment, propensity=0.5)


def _trace(trial: SimulatedTrial, k: float, effect: Array | None = None) -> RulePath:
    """The DR-ITRs over c and alpha, for the forest's effects; `effect` if they are at hand."""
    learner = paper_calibration(k, FOREST if effect is None else None)
    return learner.fit_path(
        trial.X, trial.y, treatment=trial.treatment, propensity=0.5, effect=effect
    )


def _robust_rule(trial: SimulatedTrial, effect: Array, c: float) -> Array:
    return coefficients(DRITR(c=c).fit(trial.X, effect=effect))


def _mean_shifts() -> Shifts:
    def target(mu1: float, mu2: float) -> Target:
        draw = partial(designs.mean_shift, mu=(mu1, mu2))
        return Target({"mu1": mu1, "mu2": mu2}, draw, partial(TargetLaw.mean_shift, (mu1, mu2)))

    def square(means: Sequence[float]) -> list[Target]:
        return [shared(mu1, mu2) for mu2 in reversed(means) for mu1 in means]

    shared = cache(target)  # a mean that is in both grids is one target
    return Shifts(designs.mean_shift, square(_TABLE_MEANS), square(_MAP_MEANS))


def _mixtures() -> Shifts:
    targets = [
        Target({"p_mix": p}, partial(designs.mixture, p_mix=p), partial(TargetLaw.mixture, p))
        for p in (0.1, 0.25, 0.5, 0.75, 0.9)
    ]
    return Shifts(designs.mixture, targets)


_DESIGNS = {"mean-shift": _mean_shifts(), "mixture": _mixtures()}
_PARTS = {
    "calibrated": _calibrated,
    "comparators": _comparators,
    "target-trial": _target_trial,
    "powers": _powers,
    "radii": _radii,
}
_HEAT_MAPS = {
    "figure-S1": ("DR-ITR", "value_improvement"),
    "table-S1": ("Standard", "relative_regret"),
    "table-S2": ("Standard", "misclassification"),
    "tables-S3-S4": ("RCT-DR-ITR", "relative_regret"),
    "table-S5": ("RCT-DR-ITR", "value_improvement"),
    "tables-S6-S7": ("RCT-DR-ITR", "misclassification"),
    "table-S8": ("RCT-DR-ITR", "misclassification_improvement"),
}


def _draw_mean_shift(summary: pd.DataFrame) -> dict[str, Figure]:
    def on(means: Sequence[float]) -> pd.DataFrame:
        return summary[summary[["mu1", "mu2"]].isin(list(map(label, means))).all(axis=1)]

    figures, mapped = {}, on(_MAP_MEANS).query("k in ('', '2')")
    for name, (method, metric) in _HEAT_MAPS.items():
        table = mapped[(mapped["method"] == method) & (mapped["metric"] == metric)]
        if len(table):
            title = f"{method}: {metric.replace('_', ' ')} (%)"
            percent = table.assign(mean=100 * table["mean"])
            figures[name] = draw_heat_maps(percent, title, ["c", "n_calib"])
    if len(tabled := _with_50_patients(on(_TABLE_MEANS))):
        figures["table-S9"] = draw_curves(tabled, "value", "mu1", ["mu2"])
    return figures


def _draw_mixture(summary: pd.DataFrame) -> dict[str, Figure]:
    table = _with_50_patients(summary)
    return {
        "table-S13": draw_curves(table, "value", "p_mix", ["metric"]),
        "table-S15": draw_curves(table, "misclassification", "p_mix", ["metric"]),
    }


def _with_50_patients(summary: pd.DataFrame) -> pd.DataFrame:
    return summary.query("n_calib in ('', '50') and k in ('', '2') and method != 'DR-ITR'")


STUDIES = (
    Study(
        name="mean-shift",
        title="Mo, Qi and Liu (2021): the target's covariates have another mean",
        cells=grid(part=list(_PARTS)),
        replicate=partial(_replicate, "mean-shift"),
        labels=("mu2", "mu1", "n_calib", "k", "c", "method"),
        draw=_draw_mean_shift,
        replications=500,
        quick_replications=8,
    ),
    Study(
        name="mixture",
        title="Mo, Qi and Liu (2021): the target has another share of a hidden subgroup",
        cells=grid(part=("calibrated", "comparators", "target-trial")),
        replicate=partial(_replicate, "mixture"),
        labels=("p_mix", "n_calib", "k", "method"),
        draw=_draw_mixture,
        replications=500,
        quick_replications=30,
    ),
)
