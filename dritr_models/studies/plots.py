"""Plots of a study's summary. Bars reach two Monte Carlo errors each way."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def draw_agreement(comparison: pd.DataFrame) -> Figure:
    """Our figures against the printed ones, a panel for each table and metric."""
    figure = Figure(layout="constrained")
    for axes, cells in _panels(figure, comparison, ["table", "metric"]):
        for agrees, colour, words in ((True, "C0", "agrees"), (False, "C3", "differs")):
            part = cells[cells["agrees"] == agrees]
            axes.errorbar(
                *(part["printed"].to_numpy(), part["mean"].to_numpy()),
                yerr=2 * part["difference_se"].fillna(0).to_numpy(),
                fmt="o",
                ms=3,
                lw=0.6,
                color=colour,
                label=words,
            )
        corner = float(cells["printed"].mean())
        axes.axline((corner, corner), slope=1, color="0.6", lw=0.8)
    _finish(figure, "printed", "measured")
    return figure


def draw_curves(
    summary: pd.DataFrame, metric: str, x: str, panels: Sequence[str], *, log: bool = False
) -> Figure:
    """A line for each method along the numeric label `x`."""
    figure = Figure(layout="constrained")
    table = summary[summary["metric"] == metric]
    colours = {method: f"C{i}" for i, method in enumerate(table["method"].unique())}
    for axes, cells in _panels(figure, table, panels):
        for method, line in cells.astype({x: float}).sort_values(x).groupby("method", sort=False):
            axes.errorbar(
                *(line[x].to_numpy(), line["mean"].to_numpy()),
                yerr=2 * line["se"].fillna(0).to_numpy(),
                marker="o",
                ms=3,
                lw=1,
                color=colours[method],
                label=method,
            )
        if log:
            axes.loglog()
            axes.set_xticks([], minor=True)
        levels = cells[x].unique()
        axes.set_xticks(levels.astype(float), levels)
    _finish(figure, x, metric)
    return figure


def draw_dots(summary: pd.DataFrame, spread: str = "se") -> Figure:
    """A panel for each metric, with a dot for each method and bars of twice `spread`."""
    figure = Figure(layout="constrained")
    for axes, cells in _panels(figure, summary, ["metric"]):
        bars = 2 * cells[spread].fillna(0).to_numpy()
        axes.errorbar(cells["mean"].to_numpy(), list(cells["method"]), xerr=bars, fmt="o")
        axes.invert_yaxis()
        axes.margins(0.15)
    return figure


def draw_heat_maps(summary: pd.DataFrame, title: str, panels: Sequence[str]) -> Figure:
    """One metric over the grid of target means, on a colour scale that all panels share."""
    figure = Figure(layout="constrained")
    limit = summary["mean"].abs().max() or 1.0
    for axes, cells in _panels(figure, summary, panels, size=(4.6, 4.2)):
        means = cells.astype({"mu1": float, "mu2": float}).pivot(
            index="mu2", columns="mu1", values="mean"
        )
        mesh = axes.pcolormesh(
            means.columns, means.index, means, cmap="RdBu", vmin=-limit, vmax=limit
        )
        for (mu2, mu1), value in means.stack().items():
            colour = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(mu1, mu2, str(round(value)), ha="center", va="center", size=7, color=colour)
    figure.colorbar(mesh, ax=figure.axes, shrink=0.7)
    figure.suptitle(title)
    _finish(figure, "μ₁", "μ₂")
    return figure


def _panels(
    figure: Figure,
    table: pd.DataFrame,
    by: Sequence[str],
    size: tuple[float, float] = (3.4, 2.8),
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    groups = list(table.groupby(list(by), sort=False))
    across = 2 if len(groups) == 4 else min(3, len(groups))
    down = math.ceil(len(groups) / across)
    figure.set_size_inches(size[0] * across + 0.8, size[1] * down + 0.8)
    for place, (levels, cells) in enumerate(groups, 1):
        axes = figure.add_subplot(down, across, place)
        words = [
            f"{name} = {level}" if level.lstrip("-")[0].isdigit() else level
            for name, level in zip(by, levels, strict=True)
            if level
        ]
        axes.set_title(", ".join(words), size=9)
        yield axes, cells


def _finish(figure: Figure, x: str, y: str) -> None:
    figure.supxlabel(x)
    figure.supylabel(y)
    entries = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=4, frameon=False)
