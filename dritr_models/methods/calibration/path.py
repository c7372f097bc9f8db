"""All that calibration needs from the source trial: its effects, and rules over c and alpha."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from joblib import wrap_non_picklable_objects

from dritr_models.algorithms.bsum import Stopping
from dritr_models.algorithms.engine import Engine
from dritr_models.algorithms.robust import ROUGH, Search
from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.errors import InputError
from dritr_models.core.problems import RobustProblem
from dritr_models.core.progress import progress
from dritr_models.core.risk import decision_risk
from dritr_models.core.space import RuleSpace
from dritr_models.data.by_arm import read_costs
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.tables import as_frame
from dritr_models.data.trial import Trial
from dritr_models.nuisance.learners import CrossFit, DefaultLearner
from dritr_models.nuisance.rewards import Rewards, rewards_to_follow

PATH_ROWS = 20_000
"""The path is traced on at most this many rows. The winner is then fitted to all."""
_TIME_SHARE = 0.5


@dataclass(frozen=True)
class Grid:
    """The parameters that shape a path."""

    radii: tuple[float, ...]
    alphas: tuple[float, ...]
    k: float
    cost: float | str | Mapping[Any, float | str]
    context: dict[str, str] = field(default_factory=dict)
    """The estimator's other parameters that the rules depend on, as text."""
    prices: tuple[float, ...] = ()
    """What a budget adds to each arm's cost."""

    def net(self, gains: Array, costs: Array) -> Array:
        """Each arm's gain over the first, once both are paid for."""
        return _over_first(gains - costs - (self.prices or 0.0))

    def differences(self, other: "Grid") -> list[str]:
        ours, theirs = ({**vars(grid), "context": None, **grid.context} for grid in (self, other))
        return [name for name, value in ours.items() if value != theirs.get(name)]


@dataclass(frozen=True, eq=False)
class SourceEffects:
    """The source trial's effects on its `benefit`."""

    trial: Trial
    rewards: Rewards
    folds: Index
    seed: int
    predict: Callable[[Array], Array]
    """`gains` for new covariates, in the source's neutral coordinates."""

    @classmethod
    def fit(cls, trial: Trial, seed: int, effect_model: Any) -> "SourceEffects":
        rewards = rewards_to_follow(trial, seed, effect_model)
        model = rewards.outcome_model
        folds = assign_folds(trial, FOLDS, seed) if model is None else model.folds
        predict = wrap_non_picklable_objects(_predictor(trial, rewards, folds, seed))
        return cls(trial, replace(rewards, outcome_model=None), folds, seed, predict)

    @cached_property
    def gains(self) -> Array:
        """What each arm gives each row over the first arm, before any cost."""
        return _over_first(self.rewards.means + self.trial.costs)

    @property
    def held_out(self) -> Array:
        """Each row's effect, before any cost; from three arms, its `gains`."""
        return self.gains[:, 1] if len(self.trial.arms) == 2 else self.gains

    def problem(self, grid: Grid, most_rows: int) -> RobustProblem:
        trial, rows = self.trial, sample_rows(len(self.trial), most_rows)
        rewards = grid.net(self.gains[rows], trial.costs[rows])
        problem = RobustProblem.from_rewards(
            self.space, trial.features[rows], rewards, trial.weights[rows], trial.rows[rows]
        )
        return replace(problem, ambiguity=Ambiguity(k=grid.k))

    @property
    def space(self) -> RuleSpace:
        return self.trial.ridge_space

    @cached_property
    def midpoint(self) -> CrossFit | None:
        """The mean of the arms' benefits, or None if the source has only ready effects."""
        trial = self.trial
        level = trial.benefit - trial.own(about_mean(self.gains))
        if np.isnan(level).any():
            return None
        learner = DefaultLearner(trial.neutral_features, self.folds, self.seed)
        model = learner.cross_fit(level, trial.weights)
        return CrossFit(model.name, model.held_out, wrap_non_picklable_objects(model.predict))


@dataclass(frozen=True, eq=False, repr=False)
class RulePath:
    """The DR-ITRs of one trial over a grid of c and alpha. One path serves any number of targets.

    Rules are in order of alpha, then c. A radius too large to guide a rule ends its penalty's part.
    """

    effects: SourceEffects
    problem: RobustProblem
    c: Array
    alpha: Array
    thetas: Array
    """One row of standardised coefficients per rule."""
    grid: Grid
    is_complete: bool = True
    """False if the time limit ended it early."""

    def __len__(self) -> int:
        return len(self.c)

    def __repr__(self) -> str:
        return f"RulePath({len(self)} rules, c up to {self.c.max():.3g}, k = {self.grid.k:g})"

    @property
    def space(self) -> RuleSpace:
        return self.problem.space

    @property
    def index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.alpha, self.c], names=["alpha", "c"])

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each rule's intercept and coefficients, in original units; from three arms, by arm."""
        space, names = self.space, pd.Index(["intercept", *self.space.names])
        if len(space.arms) > 2:
            names = pd.MultiIndex.from_product([space.arms[1:], names], names=["arm", "name"])
        return pd.DataFrame(
            [space.to_original(x)[1:].ravel() for x in self.thetas], self.index, names
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """On the source: each rule's share treated, and its mean and worst case of effect × ±1."""
        problem, trial, rows = self.problem, self.effects.trial, []
        places = trial.rows.searchsorted(problem.rows)
        net = self.grid.net(self.effects.gains[places], trial.costs[places])
        second, best = np.sort(net, axis=1)[:, -2:].T
        scale = problem.weights @ (best - second) or problem.weights @ np.ptp(net, axis=1)
        for theta, c in zip(self.thetas, self.c, strict=True):
            arms = problem.decide(theta)
            risks = [decision_risk(problem.tuned(c=radius), arms) for radius in (1.0, c)]
            rows.append([problem.weights @ (arms > 0), *(-scale * risk for risk in risks)])
        return pd.DataFrame(rows, self.index, ["treated", "value", "worst_case"])

    @cached_property
    def standard(self) -> int:
        """The place of the standard ITR: the rule at c = 1 that does best on the source."""
        places, problem = np.flatnonzero(self.c == 1), self.problem
        risks = [decision_risk(problem, problem.decide(self.thetas[j])) for j in places]
        return int(places[np.argmin(risks)])

    def decision_function(self, X: Any) -> pd.DataFrame:
        """Every rule's score for each patient: a column per rule, or per rule and arm."""
        encoding = self.effects.trial.encoding
        frame = as_frame(X, encoding.columns)
        features = self.space.mix(encoding.transform(frame)[0])
        if len(arms := self.space.arms) == 2:
            return pd.DataFrame(features @ self.thetas.T, frame.index, self.index)
        names = [(alpha, c, arm) for alpha, c in self.index for arm in arms]
        scores = np.hstack([self.space.scores(features, theta) for theta in self.thetas])
        return pd.DataFrame(
            scores, frame.index, pd.MultiIndex.from_tuples(names, names=["alpha", "c", "arm"])
        )

    def predicted(self, target: Trial) -> Array:
        """What each arm is predicted to give a target's rows over the first, net of its cost."""
        gains = self.effects.predict(self.effects.trial.neutral(target.features))
        return self.grid.net(gains, target.costs)


def decide(space: RuleSpace, features: Array, thetas: Array) -> Index:
    """The arm of each row of standardised `features`, with a column for each rule."""
    mixed = space.mix(features)
    return np.array([space.decide(mixed, theta) for theta in thetas]).T


def about_mean(gains: Array) -> Array:
    return gains - gains.mean(axis=1, keepdims=True)


def with_costs(target: Trial, table: Any, cost: Any) -> Trial:
    """The target with its own patients' costs, from the `table` that it was read from."""
    try:
        frame = as_frame(table, target.encoding.columns).iloc[target.rows]
        return replace(target, costs=read_costs(cost, target.arms, frame))
    except InputError as error:
        raise InputError(f"In the target: {error}") from error


def rough_search(engine: Engine, seed: int) -> Search:
    """A search that is just good enough to compare rules. Edits make each of its steps a model."""
    stopping = Stopping(tolerance=2e-2, iterations=5) if engine.edits else ROUGH
    return Search(engine, np.random.default_rng(seed), stopping)


def trace_path(effects: SourceEffects, grid: Grid, engine: Engine) -> RulePath:
    """For each penalty, raise c step by step, starting each rule from the one before."""
    problem, search = effects.problem(grid, PATH_ROWS), rough_search(engine, effects.seed)
    found, clock = list[tuple[float, float, Array]](), search.engine.clock
    for alpha in progress(grid.alphas, "Tracing the path"):
        if not (found and clock.has_used(_TIME_SHARE)):
            found += _raise_radius(problem.tuned(alpha=alpha), grid.radii, search)
    c, alphas, thetas = map(np.array, zip(*found, strict=True))
    return RulePath(effects, problem, c, alphas, thetas, grid, not clock.has_used(_TIME_SHARE))


def _raise_radius(
    problem: RobustProblem, radii: Sequence[float], search: Search
) -> list[tuple[float, float, Array]]:
    run = search.standard(problem)
    found = [(1.0, problem.alpha, run.point.theta)]
    for c in radii:
        if search.engine.clock.has_used(_TIME_SHARE):
            break
        run = search.continue_to(c, run)
        if (reached := run.c) > found[-1][0]:
            found.append((reached, problem.alpha, run.point.theta))
        if reached < c:
            break
    return found


def _over_first(table: Array) -> Array:
    return table - table[:, :1]


def _predictor(trial: Trial, rewards: Rewards, folds: Index, seed: int) -> Callable[[Array], Array]:
    """Each arm's gain over the first at new covariates, as a weighted sum of some models."""
    gains, model = _over_first(rewards.means + trial.costs), rewards.outcome_model
    if rewards.is_constant:
        return lambda rows: np.tile(gains[0], (len(rows), 1))
    is_pair = len(trial.arms) == 2
    parts = _over_first(np.eye(len(trial.arms)))[1 if is_pair else 0 :]
    if model is not None and is_pair:
        fits = model.effects[1:]
    elif model is not None and not np.ptp(model.propensity, axis=0).any():
        fits, parts = model.effects, (1 - model.propensity[0, :, None]) * parts
    else:
        # Ready rewards say nothing of new rows, nor do leads that need each row's propensity.
        learner = DefaultLearner(trial.neutral_features, folds, seed)
        columns = gains[:, 1:] if is_pair else about_mean(gains)
        fits = [learner.cross_fit(column, trial.weights) for column in columns.T]
    models = [fit.predict for fit in fits]
    return lambda rows: np.column_stack([predict(rows) for predict in models]) @ parts
