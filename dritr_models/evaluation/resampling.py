"""The bootstrap's draw of patients, or of whole clusters."""

from collections.abc import Sequence

import numpy as np

from dritr_models.core.arrays import Index


def resample_rows(units: Index, strata: Sequence[Index], rng: np.random.Generator) -> Index:
    """Redraw each stratum's units with replacement, and list their rows as often as drawn."""
    drawn = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
    repeats = np.bincount(drawn, minlength=units.max() + 1)[units]
    return np.arange(len(units)).repeat(repeats)
