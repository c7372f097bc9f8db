"""Which covariates had missing cells among the fitting rows, so that a rule can speak of them."""

import re

from dritr_models.data.trial import Trial


def filled_cells(trial: Trial, name: str) -> int:
    """How many were filled. The trial keeps this only in the note that `note_filled` wrote."""
    notes = "\n".join((trial.whole or trial).notes)
    found = re.search(rf"were filled with .*[:,] ([\d,]+) in {re.escape(repr(name))}[,.]", notes)
    return int(found[1].replace(",", "")) if found else 0
