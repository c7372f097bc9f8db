"""A study's folder remembers its settings and every finished replication."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import pydantic

from dritr_models.core.errors import InputError
from dritr_models.files.documents import FilePath, read_document, write_text
from dritr_models.studies.study import Row


class Settings(pydantic.BaseModel, extra="forbid", frozen=True):
    """All that the result of one replication of one cell depends on."""

    format: Literal["dritr-study"] = "dritr-study"
    version: int = 1
    study: str
    seed: int
    release: str
    data: str | None
    """A digest of the rows that were read."""


@dataclass(frozen=True)
class Journal:
    """One line of JSON for each finished replication, appended as it arrives."""

    path: Path

    @classmethod
    def open(cls, folder: FilePath, settings: Settings) -> Self:
        """Claim an empty folder, or check that this one holds results for the same settings."""
        folder = Path(folder)
        header = folder / "study.json"
        if header.exists():
            found = read_document(header, "study", Settings, [], max_megabytes=1)
            _check_same(folder, found, settings)
        else:
            with _explained(folder):
                folder.mkdir(parents=True, exist_ok=True)
                if any(not path.name.startswith(".") for path in folder.iterdir()):
                    raise InputError(
                        f"{folder} holds other files, which the study could replace. "
                        "Choose a new or empty folder."
                    )
            write_text(header, settings.model_dump_json(indent=1) + "\n")
        return cls(folder / "journal.jsonl")

    def read(self) -> dict[str, list[Row]]:
        """The rows of each finished job, by its key."""
        finished = {}
        with _explained(self.path), suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # a line cut short; its job runs again
                    key, rows = json.loads(line)
                    finished[key] = rows
        return finished

    def record(self, key: str, rows: list[Row]) -> None:
        # The line break comes first, so that it also ends a line which a crash left unfinished.
        with _explained(self.path), self.path.open("ab") as file:
            file.write(b"\n" + json.dumps([key, rows], separators=(",", ":")).encode())


def _check_same(folder: Path, found: Settings, wanted: Settings) -> None:
    differences = [
        f"{name} {value} (now {getattr(wanted, name)})"
        for name, value in found
        if value != getattr(wanted, name)
    ]
    if differences:
        raise InputError(
            f"{folder} holds results for {' and '.join(differences)}, which must not be mixed "
            "with these. Use the same settings, or another folder."
        )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}. Choose another folder.") from error
