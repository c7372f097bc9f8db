"""The parts of an account, which the terminal and the HTML report each lay out in their own way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dritr_models.evaluation.verdict import decimals


@dataclass(frozen=True)
class Aside:
    """A paragraph that explains how to read a result."""

    text: str


@dataclass(frozen=True)
class Headline:
    """A verdict in one sentence."""

    text: str
    is_positive: bool


@dataclass(frozen=True)
class Formula:
    """A rule's working, such as a sum with one term on each line."""

    text: str
    is_sum: bool


@dataclass(frozen=True, eq=False)
class Table:
    """Cells that are already text. The index names the rows."""

    cells: pd.DataFrame


@dataclass(frozen=True)
class Plot:
    """A function of `plots`, `path_plot` or `tree_plot`, by name. The terminal omits it."""

    name: str
    arguments: tuple[Any, ...]
    caption: str
    options: dict[str, Any] | None = None
    height: float = 3.0
    width: float = 4.3


Block = str | Aside | Headline | Formula | Table | Plot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: tuple[Block, ...]


def section(title: str) -> Callable[[Callable[..., Iterable[Block]]], Callable[..., Section]]:
    """Turn a generator of blocks into a function that returns their section."""
    return lambda blocks: lambda *arguments: Section(title, tuple(blocks(*arguments)))


def facts_table(facts: dict[str, str]) -> Table:
    return Table(pd.DataFrame({"": facts}))


def number(value: Any) -> str:
    """Four digits, or the whole part of a large number. A value by arm goes in brackets."""
    if isinstance(value, dict):
        return f"({', '.join(f'{arm}: {number(part)}' for arm, part in value.items())})"
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def by_row(frame: pd.DataFrame) -> pd.DataFrame:
    """Each row to one number of places, which shows its largest value to about three digits."""
    sizes = frame.abs().max(axis=1)
    places = [2 if 0.05 <= size < 1 else decimals(size / 10) for size in sizes]
    rows = [[f"{x:z,.{p}f}" for x in row] for p, row in zip(places, frame.to_numpy(), strict=True)]
    return pd.DataFrame(rows, frame.index, frame.columns)


def intervals(table: pd.DataFrame, level: float, heading: str) -> pd.DataFrame:
    """Estimates and their intervals, to the precision that the standard errors support."""
    errors = table["se"][table["se"] > 0]
    places = decimals(errors.median() if len(errors) else table["estimate"].abs().max() / 10)
    shown = table[["estimate", "low", "high"]].map(lambda value: f"{value:z,.{places}f}")
    limits = (shown["low"] + " to " + shown["high"]).mask(table["low"].isna(), "-")
    return pd.DataFrame({heading: shown["estimate"], f"{100 * level:g}% interval": limits})
