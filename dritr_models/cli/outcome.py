"""The outcome of `fit`, `export` and `evaluate`: a number, an event, or a time with its status."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from dritr_models.data.missing_codes import MissingCodes


def coded(column: "pd.Series", event: object, codes: "MissingCodes") -> "pd.Series":
    """The column without its missing codes and, given the label of an `event`, as 1 and 0."""
    from dritr_models.data.missing_codes import codes_of, empty_codes
    from dritr_models.data.outcomes import as_event

    column = as_event(empty_codes(column, codes_of(codes, column.name)), event)
    column.attrs["is_named"] = True  # so that the rule can find it again in another file
    return column
