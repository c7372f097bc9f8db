"""A drawing of a tree: its questions from left to right, and a card for each leaf."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dritr_models.evaluation.verdict import arm_names
from dritr_models.report.plots import axes_or_new
from dritr_models.report.wording import tree_size
from dritr_models.rules.rule import Rule
from dritr_models.rules.tree import Leaf, Split

_LINE = "#6b7785"
_CARDS = "#e6e9ed", "#fbe3cb", "#d2efe4", "#ecdcf0", "#f6edc2", "#f7d9de", "#d9eefb"
_CARD_SHARE, _LETTERS = 0.45, 92
"""The part of the width that the cards take, and the letters that fit across all of it."""


def plot_tree(rule: Rule, effects: pd.DataFrame | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the tree, with each leaf's share and any `effects` from ``leaf_effects``."""
    if ax is None:
        ax = axes_or_new(None)
        ax.figure.set_size_inches(tree_size(rule))  # type: ignore[union-attr]
    depth = max(len(path) for _, path in rule.tree.nodes())
    step, places = (1 - _CARD_SHARE) / max(depth, 1), iter(range(len(rule.tree.leaves)))
    style: dict[str, Any] = {"fontsize": 8.5, "parse_math": False}

    def draw(node: Split | Leaf, level: int) -> float:
        """Draw a subtree, and return the height at which a line meets it."""
        if isinstance(node, Leaf):
            place = next(places)
            card = {"boxstyle": "round,pad=0.45", "fc": _CARDS[node.arm % len(_CARDS)], "lw": 0}
            text = _card(rule, node, None if effects is None else effects.loc[place])
            ax.text(depth * step, place, text, va="center", bbox=card, **style)
            return place
        heights = []
        for side, answer in ((node.yes, True), (node.no, False)):
            heights.append(height := draw(side, level + 1))
            end = depth if isinstance(side, Leaf) else level + 1
            ax.plot([level * step, end * step], [height, height], color=_LINE, lw=1)
            words = fill(node.condition(answer), int((end - level) * step * _LETTERS) or 1)
            ax.annotate(words, (level * step, height), (4, 3), textcoords="offset points", **style)
        ax.plot([level * step] * 2, heights, color=_LINE, lw=1)
        return sum(heights) / 2

    draw(rule.tree.root, 0)
    ax.set(xlim=(-0.02, 1), ylim=(len(rule.tree.leaves) - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _card(rule: Rule, leaf: Leaf, effects: pd.DataFrame | None) -> str:
    names = arm_names(rule.arms)
    lines = [f"Give {names[leaf.arm]}: {leaf.share:.0%} of patients"]
    if effects is not None and effects["estimate"].isna().all():
        lines.append("Too few held-out patients for an effect")
    elif effects is not None:
        lines.append(f"Gain over {names[0]}, in {effects['n'].iloc[0]:,} held-out patients")
        for arm, (_, x) in zip(names[1:], effects.iterrows(), strict=True):
            gain = x.get("text", f"{x['estimate']:+.3g} ({x['low']:.3g} to {x['high']:.3g})")
            lines.append(f"{arm}: {'unknown' if np.isnan(x['estimate']) else gain}")
    return "\n".join(lines)
