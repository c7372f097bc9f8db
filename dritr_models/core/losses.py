"""One family of convex losses, and the smoothed ramp that two of them make."""

import math
from dataclasses import dataclass

import numpy as np

from dritr_models.core.arrays import Array, Mask


@dataclass(frozen=True)
class Loss:
    """``max over lower <= a <= upper of a * r - softness * a**2 / 2``.

    The residual r is first moved by `shift`, and then toward zero by `dead_zone`. A soft loss has
    no dead zone or shift, unless it stands in for a sharp one during a warm start.
    """

    lower: float
    upper: float
    softness: float
    dead_zone: float = 0.0
    shift: float = 0.0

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

    def smoothed(self, softness: float) -> "Loss":
        """This sharp loss with each kink rounded over a stretch centred on it."""
        if self.dead_zone:
            return Loss(self.lower, self.upper, softness, max(self.dead_zone - softness / 2, 0.0))
        middle = (self.lower + self.upper) / 2
        return Loss(self.lower, self.upper, softness, shift=softness * middle)

    def value_and_slope(self, residual: Array) -> tuple[Array, Array]:
        """The loss of each residual, and its derivative (a subgradient at a kink)."""
        excess = self._excess(residual)
        if self.is_sharp:
            slope = np.where(excess > 0, self.upper, self.lower * (excess < 0))
            return slope * excess, slope
        slope = excess / self.softness
        slope.clip(self.lower, self.upper, out=slope)
        value = slope * (-self.softness / 2)
        value += excess
        value *= slope
        return value, slope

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

    def _excess(self, residual: Array) -> Array:
        if self.dead_zone:
            return residual - residual.clip(-self.dead_zone, self.dead_zone)
        return residual + self.shift if self.shift else residual


HALF_RAMP = Loss(0.0, 2.0, 0.5)
"""h, with ``ramp(u) = h(1 - u) - h(-u)``."""


def ramp(margin: Array) -> Array:
    """The smoothed ramp ψ: 2 below -1, 0 above 1, and two parabolas that meet at ψ(0) = 1."""
    u = margin.clip(-1.0, 1.0)
    return 1.0 - u * (2.0 - np.abs(u))
