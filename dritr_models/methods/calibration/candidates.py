"""The rules that compete for a target, and how they are judged."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from dritr_models.algorithms.robust import Search
from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.core.checks import listing
from dritr_models.core.problems import RobustProblem
from dritr_models.core.space import RuleSpace, even_contrasts
from dritr_models.data.overlap import check_arms_mix
from dritr_models.data.trial import Trial
from dritr_models.formulations.editing import Scope
from dritr_models.methods.calibration.path import Grid, RulePath, SourceEffects, about_mean, decide
from dritr_models.nuisance.correction import Correction, Evidence, Prior, find_wild, fit_correction
from dritr_models.nuisance.density_ratio import sparse_log_odds
from dritr_models.nuisance.shift import Comparison
from dritr_models.nuisance.smoothing import draw_smoothed, with_terms

_DRAWS = 2_000
_FOLD_DRAWS = 1_000
_ROWS_PER_FEATURE = 20
_MOST_PATIENTS_TO_COPY = 20_000
_SMALLEST_ALPHA = 0.003
_ALPHA_PER_FEATURE = 0.5
_LEAST_CHANCE = 0.1
"""An estimated propensity stays above this share of an even one."""


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """Weighted rows that stand for the target, with each arm's gain over the first, and cost."""

    source: Trial
    features: Array
    gains: Array
    costs: Array
    weights: Array

    @property
    def covariates(self) -> Array:
        return self.source.neutral(self.features)

    def corrected(self, correction: Correction | None) -> "WeightedSample":
        if correction is None:
            return self
        effect = correction.apply(self.covariates, _even_effect(self.gains))
        return replace(self, gains=effect @ even_contrasts(len(self.source.arms)).T)

    def decide(self, thetas: Array) -> Index:
        return decide(self.source.ridge_space, self.features, thetas)

    def worth(self, decisions: Index, grid: Grid) -> Array:
        """What each of a row's `decisions` gives it over the first arm, net of the cost."""
        return np.take_along_axis(grid.net(self.gains, self.costs), decisions, axis=1)

    def values(self, thetas: Array, grid: Grid) -> Array:
        """The mean benefit of each rule over giving everyone the first arm."""
        return np.average(self.worth(self.decide(thetas), grid), axis=0, weights=self.weights)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A rule near its optimum. `problem` is None for a rule of the path."""

    theta: Array
    c: float
    alpha: float
    problem: RobustProblem | None = None

    @classmethod
    def on(cls, path: RulePath, place: int) -> "Candidate":
        return cls(path.thetas[place], float(path.c[place]), float(path.alpha[place]))


@dataclass(frozen=True, eq=False)
class TargetModel:
    """What both samples say of the target: who is in it, and what treatment does for them."""

    effects: SourceEffects
    comparison: Comparison

    @property
    def has_outcomes(self) -> bool:
        return self.comparison.target.rewards is None

    @cached_property
    def pooled(self) -> WeightedSample:
        """The source's rows and the target's, weighted to the target by the held-out ratio."""
        both, ratio = self.comparison, self.comparison.ratio
        ours, predicted = both.source_rows, self.effects.predict(self._covariates)
        return WeightedSample(
            both.source,
            np.vstack([both.source.features[ours], both.tamed]),
            np.vstack([self.effects.gains[ours], predicted]),
            np.vstack([both.source.costs[ours], both.target.costs[both.target_rows]]),
            self._toward_target(ratio.pool.weights, expit(ratio.held_out)),
        )

    def reweighted(self, fold: int | None) -> WeightedSample:
        """The pooled rows but those of `fold`, weighted by a ratio that did not see them."""
        pool = self.comparison.ratio.pool
        chance = self.comparison.chance_of_target(fold)
        weights = self._toward_target(pool.weights * (pool.folds != fold), chance)
        return replace(self.pooled, weights=weights)

    def smoothed(
        self, rows: WeightedSample, count: int, rng: np.random.Generator
    ) -> WeightedSample:
        source = self.comparison.source
        drawn, parents = draw_smoothed(rows.covariates, rows.weights, count, rng)
        plain = drawn @ np.linalg.inv(source.to_neutral)
        features = with_terms(source.encoding, plain, rows.features[parents])
        costs = rows.costs[parents]
        if np.ptp(rows.costs, axis=0).any():  # a patient's cost is a covariate, and moves with it
            slopes = np.linalg.lstsq(rows.features, rows.costs)[0]
            costs = costs + (features - rows.features[parents]) @ slopes
        return WeightedSample(source, features, self.effects.predict(drawn), costs, np.ones(count))

    def correction(self, fold: int | None) -> Correction | None:
        """The change in effect that the target's outcomes show, without those of `fold`."""
        if not self.has_outcomes:
            return None
        pool, (evidence, prior) = self.comparison.ratio.pool, self.evidence
        return fit_correction(
            evidence, prior, (pool.weights * (pool.folds != fold))[pool.in_target]
        )

    @cached_property
    def evidence(self) -> tuple[Evidence, Prior]:
        source, target = self.comparison.source, self.comparison.target
        rows, midpoint = self.comparison.target_rows, self.effects.midpoint
        covariates, arms = self._covariates, target.arm[rows]
        gains = self.pooled.gains[self.comparison.ratio.pool.in_target]
        surprise = target.benefit[rows] - about_mean(gains)[np.arange(len(rows)), arms]
        residual = None
        if midpoint is not None:
            surprise -= midpoint.predict(covariates)
            fitted = midpoint.held_out + source.own(about_mean(self.effects.gains))
            residual = source.benefit - fitted
        wild = find_wild(
            surprise, np.ptp(gains, axis=1), np.zeros(1) if residual is None else residual
        )
        surprise = surprise.clip(surprise[~wild].min(), surprise[~wild].max())
        surprise -= np.average(surprise, weights=target.weights[rows])
        noise = np.average(surprise**2, weights=target.weights[rows])
        if residual is not None:
            noise = np.average(residual**2, weights=source.weights)
        contrast = (target.received - target_propensity(target))[rows] @ even_contrasts(
            len(source.arms)
        )
        prior = Prior.from_source(
            source.neutral_features, self.effects.gains, source.weights, noise
        )
        effect = _even_effect(gains)
        return Evidence(covariates, effect, contrast, surprise, np.flatnonzero(wild)), prior

    @property
    def wild_notes(self) -> tuple[str, ...]:
        if not self.has_outcomes or not len(wild := self.evidence[0].wild):
            return ()
        places = self.comparison.target.rows[self.comparison.target_rows][wild]
        return (
            f"In the target, the outcome at position {listing(places)} (counting from 0) lies far "
            "beyond all others, and was capped. Check it for a recording error.",
        )

    @property
    def _covariates(self) -> Array:
        return self.comparison.source.neutral(self.comparison.tamed)

    def _toward_target(self, weights: Array, chance: Array) -> Array:
        """A blend of all rows, reweighted, and of the target's own, which need no model.

        The target's share grows with its size, so a wrong ratio does no lasting harm.
        """
        pool = self.comparison.ratio.pool
        own, pooled = weights * pool.in_target, weights * chance
        trust = own.sum() / (own.sum() + _ROWS_PER_FEATURE * (pool.features.shape[1] + 1))
        return trust * own / own.sum() + (1 - trust) * pooled / pooled.sum()


def target_propensity(target: Trial) -> Array:
    """Known, or from a sparse regression: on a small trial, a full one gives wild weights."""
    if target.propensity is not None:
        return target.propensity
    check_arms_mix(target)
    features, least = target.neutral_features, _LEAST_CHANCE / len(target.arms)
    odds = [sparse_log_odds(features, 1.0 * got, target.weights) for got in target.received.T]
    chances = expit(odds).T.clip(least, 1 - least)
    return chances / chances.sum(axis=1, keepdims=True)


def _even_effect(gains: Array) -> Array:
    """Gains over the first arm, in coordinates that favour no arm."""
    return np.linalg.solve(even_contrasts(gains.shape[1])[1:], gains[:, 1:].T).T.astype(float)


@dataclass(frozen=True, eq=False)
class CandidateFitter:
    """Fits every candidate for one target."""

    model: TargetModel
    path: RulePath
    search: Search

    def fit(self, fold: int | None) -> dict[str, Candidate]:
        """The candidates, from all rows or from those outside `fold`. The most adapted is last."""
        populations, path = self._populations(fold), self.path
        closest = list(populations.values())[-1]
        robust = Candidate.on(path, int(closest.values(path.thetas, path.grid).argmax()))
        found = {"standard": Candidate.on(path, path.standard), "robust": robust}
        # With edits every step goes through a model, so only the final leader gets every start.
        is_cheap, is_final = not self.search.engine.edits, fold is None
        leader = self._adapt(closest, [robust.theta], afresh=is_cheap or is_final)
        for name, rows in populations.items():
            starts = [leader.theta, robust.theta] if is_final else [leader.theta]
            afresh = is_cheap and is_final
            found[name] = leader if rows is closest else self._adapt(rows, starts, afresh)
        return found

    @property
    def adds_rows(self) -> bool:
        """An edit that names patients knows only the source's, so then no others are used."""
        return self.search.engine.scope is Scope.RULE

    def _populations(self, fold: int | None) -> dict[str, WeightedSample]:
        model, correction = self.model, self.model.correction(fold)
        found = {"reweighted": (rows := model.reweighted(fold))}
        if self.adds_rows:
            count = max(_DRAWS if fold is None else _FOLD_DRAWS, len(model.comparison.target_rows))
            found["smoothed"] = model.smoothed(rows, count, self.search.rng)
        if correction is None:
            return found
        corrected = {f"{name}, corrected": x.corrected(correction) for name, x in found.items()}
        # One uncorrected rule stays, to show what the correction is worth.
        return dict([found.popitem()]) | corrected

    def _adapt(self, rows: WeightedSample, starts: list[Array], afresh: bool) -> Candidate:
        """The standard ITR of `rows`, from `starts` and, if `afresh`, from the usual ones."""
        problem = self._problem(rows)
        runs = [self.search.run(problem, start) for start in starts]
        runs += [self.search.standard(problem)] if afresh else []
        theta = min(runs, key=lambda run: round(run.objective, 7)).point.theta
        return Candidate(theta, 1.0, problem.alpha, problem)

    def _problem(self, rows: WeightedSample) -> RobustProblem:
        both, space = self.model.comparison, self.path.space
        if self.adds_rows:
            # Every candidate would hold a copy of a large source, which only an edit could need.
            keep = len(space.patients) <= _MOST_PATIENTS_TO_COPY or self.search.engine.edits
            space = _with_patients(space, rows.features, slice(None if keep else 0))
            names = space.patients[-len(rows.gains) :]
        else:
            names = both.source.rows[both.source_rows]
        kept = np.flatnonzero(rows.weights[: len(names)] > 1e-9 * rows.weights.max())
        crowding = space.size / effective_size(rows.weights[kept])
        rewards = self.path.grid.net(rows.gains[kept], rows.costs[kept])
        problem = RobustProblem.from_rewards(
            space, rows.features[kept], rewards, rows.weights[kept], names[kept]
        )
        alpha = float(f"{max(_ALPHA_PER_FEATURE * crowding, _SMALLEST_ALPHA):.2g}")
        return replace(problem, ambiguity=self.path.problem.ambiguity).tuned(alpha=alpha)


def _with_patients(space: RuleSpace, features: Array, kept: slice) -> RuleSpace:
    """The space with its `kept` patients and further ones, numbered on from the source's last."""
    names = space.patients.max() + 1 + np.arange(len(features))
    return replace(
        space,
        features=np.vstack([space.features[kept], space.mix(features)]),
        patients=np.append(space.patients[kept], names),
    )
