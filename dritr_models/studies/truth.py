"""How good a rule truly is under each design, by formula or quadrature instead of a test sample.

A rule is given by its coefficients in original units, with the intercept first.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import optimize, special

from dritr_models.core.arrays import Array
from dritr_models.studies import designs

_STEP = 0.08
_AXIS = np.arange(-5.6, 5.6, _STEP) + _STEP / 2
_OFFSETS = np.stack(np.meshgrid(_AXIS, _AXIS), axis=-1).reshape(-1, 2)
_OFFSETS = _OFFSETS[np.hypot(*_OFFSETS.T) < 5.6]
_MASS = special.softmax(-(_OFFSETS**2).sum(axis=1) / 2)


@dataclass(frozen=True, eq=False)
class TargetLaw:
    """A test law of Mo, Qi and Liu, as a weighted grid over x1 and x2.

    The other covariates are standard normal noise, which is integrated out in closed form.
    """

    points: Array
    mass: Array
    effect: Array

    @classmethod
    def mean_shift(cls, mu: tuple[float, float]) -> Self:
        points = _OFFSETS + mu
        return cls(points, _MASS, designs.mean_shift_effect(points))

    @classmethod
    def mixture(cls, p_mix: float) -> Self:
        group = np.repeat([1.0, -1.0], len(_MASS))
        points = np.tile(_OFFSETS, (2, 1)) + np.outer(group, designs.SUBGROUP_MEAN)
        mass = np.kron([p_mix, 1 - p_mix], _MASS)
        return cls(points, mass, designs.mixture_effect(points, group))

    def assess(self, rule: Array) -> dict[str, float]:
        """The paper's value, E[C·d] with d = ±1, and the chance that d is not the sign of C."""
        # Spreading each point over its square of the grid makes the value smooth in the rule.
        blur = math.sqrt(rule[3:] @ rule[3:] + rule[1:3] @ rule[1:3] * _STEP**2 / 12)
        score = rule[0] + self.points @ rule[1:3]
        treated = special.ndtr(score / blur) if blur else score > 0
        decision = self.mass * (2 * treated - 1)
        return {
            "value": float(decision @ self.effect),
            "misclassification": float(1 - decision @ np.sign(self.effect)) / 2,
        }

    @cached_property
    def best_rule(self) -> Array:
        """The LB-ITR: the linear rule with the largest value. It uses x1 and x2 alone."""
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        _, *start = max(self._best_cut(angle) for angle in angles)
        found = optimize.minimize(
            lambda line: -self.assess(_line(*line))["value"],
            start,
            method="Nelder-Mead",
            options={
                "initial_simplex": start + 0.1 * np.eye(3, 2),
                "xatol": 5e-3,
                "fatol": 1e-5,
                "maxfev": 150,
            },
        )
        return _line(*found.x)

    def _best_cut(self, angle: float) -> tuple[float, float, float]:
        """The gain, angle and intercept of the best rule along one direction."""
        score = self.points @ _line(angle, 0.0)[1:]
        slices = ((score.max() - score) / _STEP).astype(int)
        gains = np.bincount(slices, self.mass * self.effect).cumsum()
        return gains.max(), angle, (gains.argmax() + 1) * _STEP - score.max()


def _line(angle: float, intercept: float) -> Array:
    return np.array([intercept, math.cos(angle), math.sin(angle)])


def assess_study_one(rule: Array) -> dict[str, float]:
    """The percentage of correct decisions, and the value lost by the others.

    The score and the true contrast are jointly normal, and the contrast has mean 0.
    """
    best, covariance = designs.STUDY_ONE_CONTRAST[1:], designs.STUDY_ONE_COVARIANCE
    spread = math.sqrt(best @ covariance @ best)
    score_spread = math.sqrt(rule[1:] @ covariance @ rule[1:]) or 1e-100
    correlation = np.clip(rule[1:] @ covariance @ best / (spread * score_spread), -1, 1)
    z = rule[0] / score_spread
    return {
        "pcd": 50 + 200 * float(special.owens_t(z, math.tan(math.asin(correlation)))),
        "delta_0.5": spread * (1 - correlation * math.exp(-z * z / 2)) / math.sqrt(2 * math.pi),
    }


@dataclass(frozen=True, eq=False)
class StudyTwoLaw:
    """Study II on a grid over the square. Rules use 1, x1, x2, x1², x2² and x1·x2."""

    error: str
    d0: float

    def regrets(self, rule: Array) -> dict[str, float]:
        """The mean of |contrast| over wrong decisions, for the mean and two quantiles."""
        features, _, effect = _square()
        treated, widening = features @ rule > 0, self.d0 * features[:, 3]
        shifts = {"mean": 0.0, "0.5": self._error_quantile(0.5), "0.25": self._error_quantile(0.25)}
        contrasts = {name: effect + shift * widening for name, shift in shifts.items()}
        return {
            f"delta_{name}": float(np.mean(contrast * ((contrast > 0) * 1.0 - treated)))
            for name, contrast in contrasts.items()
        }

    def marginal_quantile(self, rule: Array, tau: float) -> float:
        """The τ-quantile of the outcome if everyone follows the rule, when π is ½."""
        features, baseline, effect = _square()
        treated = features @ rule > 0
        center, scale = baseline + (treated - 0.5) * effect, 1 + treated * self.d0 * features[:, 3]
        return optimize.brentq(
            lambda q: self._error_cdf((q - center) / scale).mean() - tau, -50, 50, xtol=1e-5
        )

    def _error_quantile(self, tau: float) -> float:
        return special.ndtri(tau) if self.error == "normal" else -math.log(1 - tau) - 1

    def _error_cdf(self, error: Array) -> Array:
        return special.ndtr(error) if self.error == "normal" else -np.expm1(-(error + 1).clip(0))


@cache
def _square() -> tuple[Array, Array, Array]:
    """The rules' features, the baseline and the effect, at the midpoints of 100 × 100 squares."""
    axis = np.linspace(-0.99, 0.99, 100)
    x1, x2 = (part.ravel() for part in np.meshgrid(axis, axis))
    features = np.array([np.ones_like(x1), x1, x2, x1 * x1, x2 * x2, x1 * x2]).T
    return features, *designs.study_two_means(features[:, 1:3])
