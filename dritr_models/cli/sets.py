"""The options that declare an ambiguity set, for `fit`, `export` and `evaluate`."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import click

from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from dritr_models.core.sets import SetRecord

SET_FLAGS = ("groups", "mean", "kl")


def or_auto(kind: click.ParamType) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """The callback of an option that takes a number, or the word auto."""

    def read(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        return "auto" if text.strip().lower() == "auto" else kind.convert(text, option, context)

    return read


def set_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --c and --k, and the options that `read_set` understands."""
    options = [
        click.option("--c", callback=or_auto(click.FLOAT), metavar="FLOAT|auto|inf",
                     help="The size of population shift; inf leaves only the set below.  [auto]"),
        click.option("--k", type=float, help="The norm that measures the shift, or inf.  [2]"),
        click.option("--groups", multiple=True, metavar="COLUMN",
                     help="The population is any mixture of these groups, such as sites."),
        click.option("--mean", multiple=True, type=(str, float, float), metavar="NAME LOW HIGH",
                     help="The population's mean of NAME; -inf or inf leaves a side open."),
        click.option("--kl", type=float, metavar="RADIUS",
                     help="The population's largest KL divergence from the trial's."),
    ]  # fmt: skip
    for option in reversed(options):
        command = option(command)
    return command


def read_set(
    options: dict[str, Any], table: "pd.DataFrame", covariates: Collection[str]
) -> "list[SetRecord]":
    """Take the set out of `options`. A rule is blind to groups that are not among `covariates`."""
    from dritr_models.core.sets import KL, Groups, Means
    from dritr_models.data.tables import get_column

    groups, means, radius = (options.pop(flag) for flag in SET_FLAGS)
    columns = [str(get_column(table, name, "The --groups column").name) for name in groups]
    parts: list[SetRecord] = [Groups(name, blind=name not in covariates) for name in columns]
    if means:
        limits = {name: (low, high) for name, low, high in means}
        if len(limits) < len(means):
            raise InputError("--mean names one covariate twice. Give both limits in one --mean.")
        parts.append(Means(limits))
    if radius is not None:
        parts.append(KL(radius))
    return parts
