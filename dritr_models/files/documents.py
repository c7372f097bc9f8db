"""Reading versioned JSON documents, and writing any file whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from dritr_models.core.errors import InputError

FilePath = str | os.PathLike[str]
Document = TypeVar("Document", bound=pydantic.BaseModel)


class _Header(pydantic.BaseModel):
    format: Any = None
    version: Any = None


def read_document(
    path: FilePath,
    kind: str,
    schema: type[Document],
    earlier: Sequence[type[pydantic.BaseModel]],
    max_megabytes: int,
) -> Document:
    """Read a ``dritr-<kind>`` file of any version. Each schema can `upgrade` the one before it.

    The parser refuses nesting past 200.
    """
    schemas: list[Any] = [*earlier, schema]
    version = len(schemas)
    try:
        with open(path, "rb") as file:
            content = file.read(max_megabytes * 2**20 + 1)
        if len(content) > max_megabytes * 2**20:
            raise InputError(f"{path} is over {max_megabytes} MB, the limit for {kind} files.")
        text = content.decode("utf-8-sig")
        header = _Header.model_validate_json(text)
        if header.format != f"dritr-{kind}":
            raise InputError(f'{path} is no {kind} file: it lacks "format": "dritr-{kind}".')
        if isinstance(header.version, int) and header.version > version:
            raise InputError(
                f"{path} has format version {header.version}, but this release reads up to "
                f"version {version}. Upgrade dritr-models."
            )
        written = header.version if header.version in range(1, version) else version
        document = schemas[int(written) - 1].model_validate_json(text)
        for later in schemas[int(written) :]:
            document = later.upgrade(document)
        return document
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (pydantic.ValidationError, UnicodeDecodeError) as error:
        reason = explain_invalid(error) if isinstance(error, pydantic.ValidationError) else error
        raise damaged(path, kind, reason) from error


def damaged(path: FilePath, kind: str, reason: object) -> InputError:
    return InputError(
        f"{path} is damaged, or is no {kind} file ({reason}). Restore it or write it again."
    )


def explain_invalid(error: pydantic.ValidationError) -> str:
    """The first few faults, each with its place."""
    faults = error.errors(include_url=False, include_input=False)[:3]
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in faults
    )


def check_writable(path: FilePath) -> None:
    """Refuse a read-only file, which a rename would replace, as would an administrator's write."""
    if os.path.isfile(path) and not (
        os.access(path, os.W_OK) and os.stat(path).st_mode & stat.S_IWUSR
    ):
        raise InputError(
            f"Cannot write {path}: it is read-only. Choose another name, or make it writable."
        )


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A scratch path, with the same suffix, that becomes `path` only if the block succeeds."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{secrets.token_hex(4)}{target.suffix}")
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():
            yield Path(path)
            return
        yield scratch
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot write {path}: {reason}. Choose another path.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")  # Windows would double a \r\n
