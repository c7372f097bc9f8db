"""The outcome of `fit`, `export` and `evaluate`: a number, an event, or a time with its status."""

from typing import TYPE_CHECKING

from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from dritr_models.data.missing_codes import MissingCodes


def coded(column: "pd.Series", event: object, codes: "MissingCodes") -> "pd.Series":
    """The column without its missing codes and, given the label of an `event`, as 1 and 0."""
    from dritr_models.data.missing_codes import codes_of, empty_codes
    from dritr_models.data.outcomes import as_event

    return as_event(empty_codes(column, codes_of(codes, column.name)), event)


def check_status_name(name: object) -> None:
    """For a status whose event has no label, and so is 1."""
    if str(name).strip().upper() == "CNSR":
        raise InputError(
            f"In CDISC data, {name} is 0 for an event and 1 for a censored time: the reverse of a "
            "status. Say which value is the event, with --event 0 or --event 1."
        )
