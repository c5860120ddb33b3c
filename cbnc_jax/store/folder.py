"""An output folder that knows which files it wrote, and from what.

Each unit of work has one small record, which lists its files with their digests. The record is written before the
files, and deleted after them. So wherever a run stops, every file of ours is listed, and a file that is not listed,
or that differs from its digest, is the user's and is left alone.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.store.files import Content, file_digest, fingerprint, write_atomically, write_draft

FORMAT_VERSION = 1
MANIFEST, PRIVATE = "manifest.json", ".cbnc"


class ForeignFileError(CbncError):
    """A file of the user's stands where an output belongs."""


class Record(NamedTuple):
    name: str
    facts: dict[str, Any]
    files: dict[str, str]


def is_output_folder(folder: Path) -> bool:
    return (folder / PRIVATE).is_dir()


class OutputFolder:
    """Threads and processes may use it at once, each on records of its own."""

    def __init__(self, root: Path, kind: str) -> None:
        self.root, self.kind = root, kind
        self._private = root / PRIVATE
        self._drafts = self._private / "drafts"

    @contextlib.contextmanager
    def locked(self, process: int = 0) -> Iterator[None]:
        """Process 0 enters first, once no process of an earlier run is left; the others follow it."""
        self.read_manifest()  # A folder that is refused is left untouched.
        try:
            self._drafts.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{self.root}: cannot be written ({error.strerror}); choose another folder") from error
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self._private / f"lock-{process}", timeout=0))
                if process == 0:
                    for other in self._private.glob("lock-[1-9]*"):
                        with filelock.FileLock(other, timeout=0):
                            pass
                    for draft in self._drafts.iterdir():
                        draft.unlink()
            except filelock.Timeout as error:
                raise CbncError(f"{self.root}: another run is writing here; wait, or choose another folder") from error
            yield

    def read_manifest(self) -> dict[str, Any]:
        """Empty for a new folder."""
        path = self.root / MANIFEST
        if not path.exists():
            return {}
        try:
            manifest = json.loads(path.read_bytes())
            kind, version = manifest["kind"], manifest["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path}: was not written by cbnc; move it, or choose another folder") from error
        if kind != self.kind:
            raise UsageError(f"{self.root}: holds {kind}, not {self.kind}; choose another folder")
        if version != FORMAT_VERSION:
            raise UsageError(f"{path}: has format version {version}, not {FORMAT_VERSION}; upgrade cbnc-jax")
        return manifest

    def write_manifest(self, facts: Mapping[str, Any]) -> None:
        text = json.dumps({"kind": self.kind, "format_version": FORMAT_VERSION, **facts}, indent=2) + "\n"
        draft, _ = write_draft(text.encode(), self._drafts)
        # Other files are checked and redone after a power cut; this one must reach the disk.
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
        draft.replace(self.root / MANIFEST)

    def read(self, name: str) -> Record | None:
        return _read_record(self._record_path(name))

    def records(self) -> Iterator[Record]:
        return filter(None, map(_read_record, self._private.glob("records/*/*.json")))

    def is_whole(self, record: Record) -> bool:
        return all(file_digest(self.root / file) == digest for file, digest in record.files.items())

    def write(self, name: str, facts: Mapping[str, Any], files: Mapping[str, Content]) -> None:
        """Replaces all that `name` stood for."""
        drafts: dict[str, tuple[Path, str]] = {}
        try:
            for file, content in files.items():
                drafts[file] = write_draft(content, self._drafts)
            self.remove(name)
            for file, (_, digest) in drafts.items():
                self.require_free(file, digest)
            record = Record(name, dict(facts), {file: digest for file, (_, digest) in drafts.items()})
            write_atomically(self._record_path(name), json.dumps(record._asdict()).encode(), self._drafts)
            for file in files:
                (self.root / file).parent.mkdir(parents=True, exist_ok=True)
                drafts[file][0].replace(self.root / file)
                del drafts[file]
        finally:
            for draft, _ in drafts.values():
                draft.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        """Deletes a record, and those of its files that are still as they were written."""
        if record := self.read(name):
            for file, digest in record.files.items():
                if file_digest(self.root / file) == digest:
                    (self.root / file).unlink()
            self._record_path(name).unlink()

    def require_free(self, file: str, digest: str | None = None) -> None:
        """Nothing is lost in replacing the same bytes, or the empty file that a power cut can leave."""
        path = self.root / file
        if os.path.lexists(path) and not (path.is_file() and (not path.stat().st_size or file_digest(path) == digest)):
            raise ForeignFileError(f"{path}: was not written by cbnc, or has been changed since; move or delete it")

    def _record_path(self, name: str) -> Path:
        key = fingerprint(name)
        return self._private / f"records/{key[:2]}/{key[2:32]}.json"


def _read_record(path: Path) -> Record | None:
    try:
        record = Record(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # Never written, or cut short by a power cut: the work is redone.
        return None
    # A folder from someone else must not be able to name files outside itself for deletion.
    return None if any(Path(file).is_absolute() or ".." in Path(file).parts for file in record.files) else record
