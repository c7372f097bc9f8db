"""The components that the builders declare, by name, and the part that each one plays."""

from enum import Flag, auto


class Role(Flag):
    ROWS = auto()
    """Only a model with all of its rows has it."""
    FORM = auto()
    """Only the joint or the exact model has it."""
    LOSS = auto()
    """An edit that touches it changes what a rule's loss is."""
    DEFINITION = auto()
    """Its constraints or bounds merely define the model, so no conflict is blamed on them."""


_ROLES = {
    "tie": Role.DEFINITION,
    "magnitude": Role.DEFINITION,
    "covers": Role.DEFINITION,
    "objective": Role.ROWS,
    "loss": Role.ROWS | Role.LOSS,
    "residual": Role.ROWS,
    "core": Role.ROWS | Role.LOSS,
    "above": Role.ROWS | Role.LOSS | Role.DEFINITION,
    "below": Role.ROWS | Role.LOSS | Role.DEFINITION,
    "inside": Role.ROWS | Role.LOSS | Role.DEFINITION,
    "split": Role.ROWS | Role.DEFINITION,
    "eta": Role.FORM | Role.LOSS,
    "lam": Role.FORM | Role.LOSS,
    "margin": Role.FORM | Role.LOSS,
    "wrong": Role.FORM,
    "excess": Role.FORM | Role.LOSS | Role.DEFINITION,
    "shortfall": Role.FORM | Role.LOSS | Role.DEFINITION,
    "treat": Role.FORM | Role.DEFINITION,
    "signs": Role.FORM | Role.DEFINITION,
    "exceeds": Role.FORM | Role.DEFINITION,
    "decides": Role.FORM | Role.DEFINITION,
    "tail": Role.FORM | Role.DEFINITION,
}


def role_of(name: str) -> Role:
    """The role of a model's component; empty for any name of the user's."""
    return _ROLES.get(name, Role(0))
