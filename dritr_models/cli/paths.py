"""The commands' file arguments, and the guard that keeps outputs off inputs."""

import os
from pathlib import Path

import click

from dritr_models.core.errors import InputError

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


def check_outputs(
    outputs: list[Path | None], inputs: list[Path | None], solver: str | None = None
) -> None:
    """Refuse, before any work, a path that is an input, is given twice or cannot be written.

    A `solver` that names a profile is an input too.
    """
    taken = [path for path in inputs if path]
    if solver and os.path.isfile(solver):
        taken.append(Path(solver))
    for path in filter(None, outputs):
        try:
            _check_output(path, taken)
        except OSError as error:
            reason = error.strerror
            raise InputError(f"Cannot write {path}: {reason}. Choose another path.") from error
        taken.append(path)


def _check_output(path: Path, taken: list[Path]) -> None:
    from dritr_models.files.documents import check_writable

    exists = path.exists()
    for other in taken:
        if path.resolve() == other.resolve() or (
            exists and other.exists() and path.samefile(other)
        ):
            raise InputError(f"Writing {path} would replace {other}. Choose another name.")
    if not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    check_writable(path)
    if not (exists or os.access(path.resolve().parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
