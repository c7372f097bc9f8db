"""Every patient in the user's table, those whom the fit had to leave out included."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.data.cells import label_key, read_labels
from dritr_models.data.encoding import Encoding
from dritr_models.data.tables import get_column


@dataclass(frozen=True, eq=False)
class WholeTable:
    """A budget must hold on these rows too, and dropout is modelled on them."""

    covariates: pd.DataFrame
    arm: Index
    """-1 for a patient in none of the arms."""
    lost: Mask
    """Whether the patient is in one of the arms, but has no outcome."""
    weights: Array
    groups: dict[str, Index]

    def features(self, encoding: Encoding) -> Array:
        """The standardised features. A category that no usable row has counts as missing."""
        columns = {c.name: get_column(self.covariates, c.name) for c in encoding.covariates}
        for covariate in encoding.covariates:
            if covariate.kind == "category":
                column, known = columns[covariate.name], set(map(label_key, covariate.levels))
                labels = read_labels(column, known)
                seen = np.array([key in known for key in labels.keys] + [False])
                columns[covariate.name] = column.astype(object).where(seen[labels.codes])
        return encoding.transform(pd.DataFrame(columns, copy=False))[0]
