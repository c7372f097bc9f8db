"""Matching names as a reader would."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError

_INVISIBLE = re.compile("[\0\u200b\ufeff]|^'(?=[-+=@])")


def loosely(text: object) -> str:
    """`text` without what a reader would not notice, or a spreadsheet's guarding apostrophe."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", str(text))).split())


def find_name(name: str, names: Sequence[str], role: str = "Column") -> str:
    """The one of `names` that is `name`, ignoring letter case and stray spaces if need be."""
    matches = [other for other in names if other == name]
    matches = matches or [other for other in names if _loosely(other) == _loosely(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{role} {name!r} appears {len(matches)} times. Rename or remove one.")
    close = get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise InputError(f"{role} {name!r} was not found. {hint}The columns are {listing(names, 40)}.")


def check_unique_names(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{listing(repeated)} appears more than once. Rename or remove one.")


def _loosely(name: str) -> str:
    return loosely(name).casefold()
