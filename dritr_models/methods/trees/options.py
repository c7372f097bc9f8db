"""What is asked of a tree, and what a fit reports besides it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dritr_models.algorithms.declared import Declared
from dritr_models.core.arrays import Array
from dritr_models.core.checks import check_count, seed_from
from dritr_models.core.errors import EditError, InputError
from dritr_models.formulations.capacity import RateGap
from dritr_models.formulations.editing import Edit, as_edits
from dritr_models.formulations.edits import ArmRecord, EditRecord
from dritr_models.rules.rule import Setting

MAX_DEPTH = 8


@dataclass(frozen=True, eq=False)
class TreeOptions:
    """A depth or a leaf size of None is to be chosen on held-out rows."""

    depth: int | None
    min_leaf: int | None
    declared: Declared
    effect_model: Any
    budget: Any
    edits: tuple[Edit, ...]
    seed: int

    @classmethod
    def of(cls, estimator: Any) -> "TreeOptions":
        """The checked parameters of a PolicyTree."""
        depth = _read_size("depth", estimator.depth, at_least=0)
        if (depth or 0) > MAX_DEPTH:
            raise InputError(f"depth can be at most {MAX_DEPTH}; got {depth}.")
        if estimator.terms:
            raise InputError(
                "A tree finds its own steps and interactions, so it takes no terms. To ask about a "
                "derived quantity, add it to the table as a column."
            )
        edits = as_edits(estimator.edits)
        for edit in edits:
            if isinstance(edit, EditRecord | ArmRecord) and not isinstance(edit, RateGap):
                raise EditError(
                    f"{edit} edits a linear rule's coefficients, and a tree has none. A tree takes "
                    "ForbidSplit, RequireSplit, MaxLeaves, FixArm, RateGap, or a function."
                )
        return cls(
            depth=depth,
            min_leaf=_read_size("min_leaf", estimator.min_leaf, at_least=1),
            declared=Declared.checked(
                estimator.c, estimator.k, estimator.ambiguity, estimator.risk, alone=1.0
            ),
            effect_model=estimator.effect_model,
            budget=estimator.budget,
            edits=edits,
            seed=seed_from(estimator.random_state),
        )

    def with_groups(self, columns: dict[str, bool]) -> dict[str, bool]:
        """These group columns and the declared set's, each with whether the tree may use it."""
        declared = self.declared.group_columns.items()
        return columns | {name: is_seen and columns.get(name, True) for name, is_seen in declared}


@dataclass(frozen=True, eq=False)
class TreeResult:
    """The size and the set as they were used, and the rewards that the tree was fitted to."""

    declared: Declared
    depth: int
    min_leaf: int
    effect_model: str
    rewards: Array
    held_out: pd.Series | None
    """The mean held-out reward of each depth and leaf size that was tried."""

    @property
    def aim(self) -> str:
        return self.declared.aim

    @property
    def settings(self) -> dict[str, Setting]:
        size: dict[str, Setting] = {"depth": self.depth, "min_leaf": self.min_leaf}
        return size | self.declared.settings | {"effect_model": self.effect_model}

    def keep_in(self, estimator: Any) -> None:
        """Set a PolicyTree's fitted attributes."""
        estimator.depth_, estimator.min_leaf_ = self.depth, self.min_leaf
        estimator.c_, estimator.k_ = self.declared.c, self.declared.k
        estimator.effect_model_, estimator.held_out_ = self.effect_model, self.held_out
        estimator.rewards_ = pd.DataFrame(
            self.rewards, columns=list(estimator.trial_.arms), copy=False
        )


def _read_size(name: str, value: object, at_least: int) -> int | None:
    if not isinstance(value, str):
        return check_count(name, value, at_least=at_least)
    if value != "auto":
        raise InputError(f"{name} must be a whole number or 'auto'; got {value!r}.")
    return None
