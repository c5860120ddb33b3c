"""An output folder, which keeps four rules for every command.

1. A finished result is replaced only once its successor is in place, and deleted only when the user asks.
2. A file that the user wrote or edited is never replaced.
3. A run that is refused changes nothing: opening a folder only reads it, and `writing` comes after every check.
4. A folder remembers its settings.

A file's digest enters the journal before the file takes its place. So wherever a run stops, each file of ours has a
digest that the journal lists, and any other file is the user's.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import filelock

from cbnc_jax.errors import CbncError, UsageError, log, some_of
from cbnc_jax.store import migration
from cbnc_jax.store.files import Content, Temporary, file_digest, write_atomically, write_temporary
from cbnc_jax.store.journal import Journal, Record
from cbnc_jax.store.manifest import FORMAT_VERSION, MANIFEST, PRIVATE, Kind, read_manifest

Files = Mapping[str, Content | Temporary | None]  # By path from the folder. `None` keeps a file as it is.


class Draft(NamedTuple):
    """A result that is on disk, and not yet in its place: its record, and the temporary file of each new file."""

    record: Record
    temporaries: dict[str, str]


def remembered_settings(root: Path, kind: Kind) -> dict[str, Any]:
    """Those of the last run, with its options beside them."""
    manifest = read_manifest(root, kind)
    if manifest.get("format_version") == 1:
        return migration.old_settings(manifest)
    return manifest | manifest.get("settings", {})


class OutputFolder:
    """Threads and processes may write at once, each its own results. `beside` is `../NAME`, a file of ours."""

    def __init__(self, root: Path, kind: Kind, process: int = 0, beside: str | None = None) -> None:
        self.root, self.kind, self._process, self._beside = root, kind, process, beside
        self._private, self.scratch = root / PRIVATE, root / PRIVATE / "drafts"
        self._spared: list[str] = []
        self._prefix = os.path.join(root, "")
        if process == 0:
            self._require_idle()
        self.manifest = read_manifest(root, kind)
        self.journal = Journal(self._private, process, migration.old_records(root, kind))
        self._as_read = self._state()

    @contextlib.contextmanager
    def writing(self, manifest: Mapping[str, Any]) -> Iterator[None]:
        """Takes the lock. Process 0 enters first and leaves last, and alone writes the manifest."""
        try:
            self.scratch.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{self.root}: cannot be written ({error.strerror}); choose another folder") from error
        with self._lock(f"lock-{self._process}"):
            if self._process == 0:
                if self._state() != self._as_read:
                    raise CbncError(f"{self.root}: another run has just written here; run the same command again")
                self._clear_scratch()
                self._save({**manifest, "complete": False})
            try:
                yield
            except BaseException:
                if self._process == 0 and len(self.journal.files()) == 1:
                    self._clear_scratch()  # The disk may be full.
                raise
            if self._process == 0:
                self._save({**manifest, "complete": True})
        if self._spared:
            log.info("Kept as you left them, in %s: %s", self.root, some_of(sorted(self._spared)))

    def has(self, name: str, facts: Mapping[str, Any]) -> bool:
        """Whether a finished result with these facts is there. A file that the user has edited counts as there."""
        record = self.journal[name]
        agrees = bool(record.files) and all(record.facts.get(fact) == value for fact, value in facts.items())
        return agrees and not record.pending and not any(map(self.is_vacant, record.files))

    def is_vacant(self, file: str) -> bool:
        """A power cut can leave an empty file, which holds nothing to lose."""
        try:
            return not os.lstat(self._path(file)).st_size
        except OSError:
            return True

    def edit(self, name: str, file: str) -> str | None:
        """The file's digest, if the user wrote or edited it."""
        if self.is_vacant(file):
            return None
        record, digest = self.journal[name], file_digest(self._path(file)) or "unreadable"
        return None if record.files.get(file) == digest or [file, digest] in record.pending else digest

    def require_replaceable(self, name: str, *files: str) -> None:
        """For the files without which a run would be in vain."""
        for file in files:
            if self.edit(name, file):
                raise UsageError(f"{self._path(file)}: was edited, or not written by cbnc; move it, or change --out")

    def write(self, name: str, facts: Mapping[str, Any], files: Files) -> None:
        """Replaces all that `name` stood for. With no facts and no files, that deletes it."""
        self.commit(self.draft(name, facts, files))

    def note(self, name: str, **facts: Any) -> None:
        """Changes some facts, and no file."""
        record = self.journal[name]
        changed = {fact: value for fact, value in (record.facts | facts).items() if value is not None}
        if changed != record.facts:
            self.journal.append(record._replace(facts=changed))

    def draft(self, name: str, facts: Mapping[str, Any], files: Files) -> Draft:
        """Does all of a write that can fail for want of space, and changes no result."""
        earlier = self.journal[name].files
        digests, temporaries = {file: earlier.get(file, "") for file in files}, {}  # Empty for a file of the user's.
        for file, content in files.items():
            if not (_is_inside(file) or file == self._beside):
                raise UsageError(f"{self.root}: its journal names {file}, which lies outside it")
            if content is not None:
                if not os.path.isdir(parent := os.path.dirname(self._path(file)) or "."):
                    os.makedirs(parent, exist_ok=True)
                written = content if isinstance(content, Temporary) else write_temporary(content, self.scratch)
                temporaries[file], digests[file] = written.path, written.digest
        return Draft(Record(name, dict(facts), digests), temporaries)

    def commit(self, *drafts: Draft) -> None:
        for record, temporaries in drafts:
            before = self.journal[record.name]
            coming = [[file, record.files[file]] for file in temporaries]
            self.journal.append(before._replace(pending=[*before.pending, *coming]))
            for file, temporary in temporaries.items():
                if self.edit(record.name, file):
                    self._spared.append(file)
                else:
                    os.replace(temporary, self._path(file))
            for file in {*before.files, *(file for file, _ in before.pending)} - record.files.keys():
                # A folder from someone else must not be able to name files outside itself for deletion.
                if _is_inside(file) and not self.is_vacant(file) and not self.edit(record.name, file):
                    (self.root / file).unlink()
            self.journal.append(record)

    def _path(self, file: str) -> str:
        """The file beside the folder may be there before the folder is."""
        return str(self.root.parent / PurePath(file).name) if file == self._beside else self._prefix + file

    def _save(self, manifest: Mapping[str, Any]) -> None:
        text = json.dumps({"kind": self.kind, **manifest, "format_version": FORMAT_VERSION}, indent=2) + "\n"
        for folder in (self.root, self._private):  # The copy is read if the user deletes the first.
            write_atomically(folder / MANIFEST, text.encode(), self.scratch, durable=True)
        self.journal.merge(self.scratch)
        if (self.root / migration.RECORDS).exists():  # Moved first, so that it never stands half deleted.
            (self.root / migration.RECORDS).replace(self.scratch / "records")
        self._clear_scratch()

    def _clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)

    def _state(self) -> list[Any]:
        return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in self.journal.files()]

    def _require_idle(self) -> None:
        for lock in self._private.glob("lock-*"):
            with self._lock(lock.name):
                pass

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        try:
            held = filelock.FileLock(self._private / name).acquire(timeout=0)
        except filelock.Timeout as error:
            raise CbncError(f"{self.root}: another run is writing here; wait, or choose another folder") from error
        with held:
            yield


def _is_inside(file: str) -> bool:
    is_plain = not (file.startswith("/") or ".." in file or "\\" in file or ":" in file)
    return is_plain or not (PurePath(file).anchor or ".." in PurePath(file).parts)
