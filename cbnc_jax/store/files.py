"""Fingerprints and atomic writes."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Content = bytes | Iterable[bytes]


def fingerprint(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str | None:
    """`None` if the file cannot be read."""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return None


def write_draft(content: Content, folder: Path) -> tuple[Path, str]:
    """Writes a hidden file in `folder`, ready to be renamed, and returns it with its digest."""
    draft, digest = folder / f".{uuid.uuid4().hex}.tmp", hashlib.sha256()
    try:
        with draft.open("wb") as stream:
            for chunk in [content] if isinstance(content, bytes) else content:
                stream.write(chunk)
                digest.update(chunk)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return draft, digest.hexdigest()


def write_atomically(path: Path, content: Content, drafts: Path | None = None) -> None:
    """A reader sees the old file or the new one, never a part. `drafts` must be on the same file system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_draft(content, drafts or path.parent)[0].replace(path)


def json_lines(rows: Iterable[Any]) -> Iterator[bytes]:
    return (json.dumps(row).encode() + b"\n" for row in rows)
