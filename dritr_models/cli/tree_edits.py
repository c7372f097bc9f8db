"""From the options that edit a tree to its edit records."""

import math
import re
from collections.abc import Collection
from typing import Any

from dritr_models.cli.by_arm import split_names
from dritr_models.core.errors import InputError

TREE_EDITS = ("forbid_split", "require_split", "max_leaves", "fix_arm")
_CONDITION = re.compile(r"\s*(`[^`]+`|[^<>=`]+?)\s*(<=|>=|==?)\s*(\S.*?)\s*")
_AND = re.compile(r"\s+and\s+(?=(?:`[^`]+`|(?:(?!\sand\s)[^<>=`])+)\s*[<>=])")
"""An "and" that another condition follows. Any other is part of a level."""


def read_tree_edits(options: dict[str, Any], categories: Collection[str]) -> list[Any]:
    """Take the edits out of `options`. `categories` are the covariates that have no order."""
    from dritr_models.formulations.tree_edits import FixArm, ForbidSplit, MaxLeaves, RequireSplit

    forbidden, required, leaves, fixed = (options.pop(key) for key in TREE_EDITS)
    edits: list[Any] = [ForbidSplit(name) for name in forbidden]
    edits += [RequireSplit(*_read_question(text, categories)) for text in required]
    if leaves is not None:
        edits.append(MaxLeaves(leaves))
    return edits + [FixArm(arm, _read_group(text, categories)) for arm, text in fixed]


def _read_question(text: str, categories: Collection[str]) -> tuple[str, Any, int]:
    node = 1
    if placed := re.fullmatch(r"(.+?)\s*@(\d+)", text):
        text, node = placed[1], int(placed[2])
    if re.fullmatch(r"`[^`]+`|[^<>=]+", text):
        return text.strip("`"), None, node
    name, sign, value = _read_condition(text, categories)
    if sign == ">=":
        raise InputError(f"A tree asks whether a number is at most a value. Write {name}<=VALUE.")
    return name, value, node


def _read_group(text: str, categories: Collection[str]) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for name, sign, value in (_read_condition(x, categories) for x in _AND.split(text)):
        ends = where.get(name, (None, None))
        if sign == "=" and name not in where:
            where[name] = value
        elif sign == ">=" and isinstance(ends, tuple) and ends[0] is None:
            where[name] = value, ends[1]
        elif sign == "<=" and isinstance(ends, tuple) and ends[1] is None:
            where[name] = ends[0], value
        else:
            raise InputError(f"{text!r} limits {name!r} twice. Keep one of the two conditions.")
    return where


def _read_condition(text: str, categories: Collection[str]) -> tuple[str, str, Any]:
    """The name, the sign, and a number or a list of levels."""
    if match := _CONDITION.fullmatch(text):
        name, sign = match[1].strip("`"), match[2].replace("==", "=")
        try:
            number = float(match[3])
        except ValueError:
            number = math.nan
        if math.isfinite(number) and name.casefold() not in map(str.casefold, categories):
            return name, sign, number
        if sign == "=":
            return name, sign, split_names(match[3])
    raise InputError(
        f"Cannot read the condition {text!r}. For a number, write it like 'age<=65' or 'age>=80', "
        "and for a category like 'site=north,south'. Put a name with <, > or = in `backticks`."
    )
