"""Fingerprints and atomic writes."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Content = bytes | Iterable[bytes]

# The last release that changed any result. Every key holds it, so raising it has all stored work redone.
REVISION = "0.1.0"


def fingerprint(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str | None:
    """`None` if the file cannot be read."""
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            return None
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return None


def write_temporary(content: Content, folder: Path, durable: bool = False) -> tuple[Path, str]:
    """Writes a hidden file in `folder`, ready to be renamed, and returns it with its digest."""
    temporary, digest = folder / f".{uuid.uuid4().hex}.tmp", hashlib.sha256()
    try:
        with temporary.open("wb") as stream:
            for chunk in [content] if isinstance(content, bytes) else content:
                stream.write(chunk)
                digest.update(chunk)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    return temporary, digest.hexdigest()


def write_atomically(path: Path, content: Content, scratch: Path | None = None, durable: bool = False) -> None:
    """A reader sees the old file or the new one, never a part. A `durable` file also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, _ = write_temporary(content, scratch or path.parent, durable)
    try:
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def json_lines(rows: Iterable[Any]) -> Iterator[bytes]:
    return (json.dumps(row).encode() + b"\n" for row in rows)
