"""One family of convex losses, and the smoothed ramp that two of them make."""

import math
from dataclasses import dataclass

import numpy as np

from dritr_models.core.arrays import Array, Mask


@dataclass(frozen=True)
class Loss:
    """``max over lower <= a <= upper of a * r - softness * a**2 / 2``.

    The residual r is first moved toward zero by `dead_zone`, which only a sharp loss may have.
    """

    lower: float
    upper: float
    softness: float
    dead_zone: float = 0.0

    @classmethod
    def squared(cls) -> "Loss":
        return cls(-math.inf, math.inf, 1.0)

    @classmethod
    def pinball(cls, tau: float) -> "Loss":
        return cls(tau - 1.0, tau, 0.0)

    @classmethod
    def huber(cls, delta: float) -> "Loss":
        return cls(-delta, delta, 1.0)

    @classmethod
    def epsilon_insensitive(cls, epsilon: float) -> "Loss":
        return cls(-1.0, 1.0, 0.0, epsilon)

    @property
    def is_sharp(self) -> bool:
        """Whether the loss is piecewise linear."""
        return self.softness == 0

    @property
    def is_quadratic(self) -> bool:
        return math.isinf(self.upper)

    def value_and_slope(self, residual: Array) -> tuple[Array, Array]:
        """The loss of each residual, and its derivative (a subgradient at a kink)."""
        if not self.is_sharp:
            return _soft_value_and_slope(residual, self.lower, self.upper, self.softness)
        excess = _beyond(residual, self.dead_zone) if self.dead_zone else residual
        slope = (excess > 0) * self.upper + (excess < 0) * self.lower
        return slope * excess, slope

    def rounded(self, residual: Array, softness: Array) -> tuple[Array, Array]:
        """As `value_and_slope`, with each sharp kink rounded over a stretch centred on it."""
        if self.dead_zone:
            residual = _beyond(residual, np.maximum(self.dead_zone - softness / 2, 0.0))
        elif middle := (self.lower + self.upper) / 2:
            residual = residual + middle * softness
        return _soft_value_and_slope(residual, self.lower, self.upper, softness)

    def value(self, residual: Array) -> Array:
        return self.value_and_slope(residual)[0]

    def is_curved(self, slope: Array) -> Mask:
        """Which rows lie on a quadratic piece, where the curvature is ``1 / softness``."""
        inside = (slope > self.lower) & (slope < self.upper)
        return inside & (slope != 0) if self.dead_zone else inside

    def distance_to_kink(self, residual: Array) -> Array:
        """How far each residual can move and stay on its piece."""
        if self.is_sharp:
            distance = np.abs(residual)
            return np.abs(distance - self.dead_zone) if self.dead_zone else distance
        return np.minimum(
            np.abs(residual - self.lower * self.softness),
            np.abs(residual - self.upper * self.softness),
        )


def _beyond(residual: Array, dead_zone: Array | float) -> Array:
    return residual - residual.clip(-dead_zone, dead_zone)


def _soft_value_and_slope(
    residual: Array, lower: float, upper: float, softness: Array | float
) -> tuple[Array, Array]:
    slope = residual / softness
    slope.clip(lower, upper, out=slope)
    value = slope * softness
    value *= -0.5
    value += residual
    value *= slope
    return value, slope


HALF_RAMP = Loss(0.0, 2.0, 0.5)
"""h, with ``ramp(u) = h(1 - u) - h(-u)``."""


def ramp(margin: Array) -> Array:
    """The smoothed ramp ψ: 2 below -1, 0 above 1, and two parabolas that meet at ψ(0) = 1."""
    u = margin.clip(-1.0, 1.0)
    return 1.0 - u * (2.0 - np.abs(u))
