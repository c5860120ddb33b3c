"""Fingerprints and atomic writes."""

import dataclasses
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Content = bytes | Iterable[bytes]
PathLike = str | os.PathLike  # Where there is a call for each photo, making a `Path` takes longer than the call.

# The last release that changed any result. Every key holds it, so raising it has all stored work redone.
REVISION = "0.1.0"


def fingerprint(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: PathLike) -> str | None:
    """`None` if the file cannot be read."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            return None
        with open(path, "rb", buffering=0) as stream:
            is_small = status.st_size < 1 << 20
            return (hashlib.sha256(stream.readall()) if is_small else hashlib.file_digest(stream, "sha256")).hexdigest()
    except OSError:
        return None


@dataclasses.dataclass(frozen=True)
class Temporary:
    """A hidden file that is ready to be renamed."""

    path: str
    digest: str


def write_temporary(content: Content, folder: PathLike, durable: bool = False) -> Temporary:
    path, digest = os.path.join(folder, f".{os.urandom(16).hex()}.tmp"), hashlib.sha256()
    try:
        with open(path, "wb") as stream:
            for chunk in [content] if isinstance(content, bytes) else content:
                stream.write(chunk)
                digest.update(chunk)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
    except BaseException:
        Path(path).unlink(missing_ok=True)
        raise
    return Temporary(path, digest.hexdigest())


def write_atomically(path: Path, content: Content, scratch: Path | None = None, durable: bool = False) -> None:
    """A reader sees the old file or the new one, never a part. A `durable` file also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = Path(write_temporary(content, scratch or path.parent, durable).path)
    try:
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def json_lines(rows: Iterable[Any]) -> Iterator[bytes]:
    return (json.dumps(row).encode() + b"\n" for row in rows)
