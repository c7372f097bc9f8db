"""Every error and warning that the package raises on purpose."""


class DritrError(Exception):
    """The base of every error raised on purpose."""


class InputError(DritrError, ValueError):
    """Data, a file or a parameter cannot be used as given."""


class OverlapError(InputError):
    """Some patients had next to no chance of one arm, so the arms cannot be compared for them."""


class EditError(InputError):
    """An edit is malformed, or leaves a model that no solver can be trusted with."""


class SolverError(DritrError):
    """A solver is missing, unsuited to the model, or gave no answer that passed the checks."""


class InfeasibleError(SolverError):
    """No rule satisfies every edit. `conflict` states the constraints that clash."""

    def __init__(self, message: str, conflict: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.conflict = conflict


class UnboundedError(SolverError):
    """The objective falls without limit."""


class TimeLimitError(SolverError):
    """The time limit passed before any rule was found."""


class LicenceError(SolverError):
    """A commercial solver's licence is missing, or too small for the model."""


class DritrWarning(UserWarning):
    """Something about the data or the fit that the analyst should know."""
