"""From the options that edit a model to edit records."""

import re
from collections.abc import Sequence
from typing import Any

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError


def read_edits(options: dict[str, Any], arms: Sequence[Any]) -> list[Any]:
    """Take the edits out of `options`. The first value of each may end in @ARM."""
    from dritr_models.formulations import edits

    records = {"bounds": edits.Bounds, "sign": edits.Sign, "fix": edits.Fix, "shrink": edits.Shrink}
    chosen: list[Any] = []
    for key, record in records.items():
        for first, *values in options.pop(key):
            name, arm = split_arm(first, arms)
            chosen.append(record(name, *values, arm=arm))
    for text, arm in (split_arm(x, arms) for x in options.pop("constraint")):
        chosen.append(edits.LinearConstraint(*_parse_constraint(text), arm=arm))
    counts, cards = (_counts(key, options.pop(key), arms) for key in ("at_most", "points"))
    steps = dict(options.pop("step"))
    if steps and not cards:
        raise InputError("--step sets the scale of a scorecard, so it needs --points.")
    scale: dict[str, Any] = {"step": steps} if steps else {}
    chosen += [edits.AtMost(count, arm=arm) for arm, count in counts.items()]
    return chosen + [edits.IntegerPoints(limit, **scale, arm=arm) for arm, limit in cards.items()]


def split_arm(text: str, arms: Sequence[Any]) -> tuple[str, str | None]:
    """`text` without a final @ARM, and that arm. An @ that no arm follows is part of a name."""
    from dritr_models.data.cells import label_key

    known = set(map(label_key, arms))
    for at in re.finditer("@", text):
        if label_key(arm := text[at.end() :]) in known:
            return text[: at.start()].rstrip(), arm.strip()
    return text, None


def _counts(key: str, texts: Sequence[str], arms: Sequence[Any]) -> dict[str | None, int]:
    try:
        return {arm: int(count) for count, arm in (split_arm(text, arms) for text in texts)}
    except ValueError:
        raise InputError(
            f"--{key.replace('_', '-')} takes a whole number, alone or as 3@ARM; got "
            f"{listing(texts)}. The arms are {listing(arms)}."
        ) from None


_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TERM = re.compile(rf"\s*([-+]?)\s*(?:({_NUMBER})\s*\*\s*)?(?:`([^`]+)`|([^-+`]*[^-+`\s]))\s*")


def _parse_constraint(text: str) -> tuple[dict[str, float], float | None, float | None]:
    match = re.fullmatch(rf"(.+?)(<=|>=|==?)\s*([-+]?{_NUMBER})\s*", text)
    terms = list(_TERM.finditer(match[1])) if match else []
    if not match or "".join(term[0] for term in terms) != match[1]:
        raise InputError(
            f"Cannot read the constraint {text!r}. Write it like 'age - 2 * weight <= 0.1', with a "
            "number on the right. Put a name that holds + or - in `backticks`."
        )
    weights: dict[str, float] = {}
    for sign, factor, quoted, plain in (term.groups() for term in terms):
        name = quoted or plain
        weights[name] = weights.get(name, 0.0) + float(sign + (factor or "1"))
    limit = float(match[3])
    return weights, None if match[2] == "<=" else limit, None if match[2] == ">=" else limit
