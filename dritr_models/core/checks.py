"""Range checks on parameters, with messages that name the remedy."""

import math
from collections.abc import Collection, Iterable
from numbers import Real

from dritr_models.core.errors import InputError


def check_number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
    allow_infinity: bool = False,
) -> float:
    """Return `value` as a float, or raise if it is not a number in the range."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if allow_infinity and number == math.inf:
            return number
        if above < number < below and at_least <= number <= at_most:
            return number
    limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    wanted = " and ".join(f"{word} {x:g}" for word, x in limits.items() if math.isfinite(x))
    kind = "number" if allow_infinity else "finite number"
    raise InputError(f"{name} must be a {kind}{', ' if wanted else ''}{wanted}; got {value!r}.")


def check_count(name: str, value: object, *, at_least: int = 1) -> int:
    """Return `value` as an int, or raise if it is not a whole number of at least `at_least`."""
    number = check_number(name, value, at_least=at_least)
    if not number.is_integer():
        raise InputError(f"{name} must be a whole number; got {value!r}.")
    return int(number)


def seed_from(random_state: int | None) -> int:
    """The seed for a `random_state` parameter: a new one for None."""
    import numpy as np  # `dritr --help` imports this module, and must start without NumPy

    if random_state is not None:
        random_state = check_count("random_state", random_state, at_least=0)
    return int(np.random.default_rng(random_state).integers(2**31))


def check_flag(name: str, value: object) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, or raise if it is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices)}; got {value!r}.")
    return value


def listing(values: Iterable[object], limit: int = 12) -> str:
    """The first `limit` values, for a message."""
    shown = [repr(str(value)) if isinstance(value, str) else str(value) for value in values]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
