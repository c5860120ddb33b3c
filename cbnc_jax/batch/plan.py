"""Decides which photos of a run are done already, and clears away what is no longer true."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cbnc_jax.batch.collection import Collection
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.executor import Entry, Group, sample_first
from cbnc_jax.errors import UsageError
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.images import lacks_decoder
from cbnc_jax.store.files import file_digest, fingerprint
from cbnc_jax.store.folder import OutputFolder, Record


class Task(NamedTuple):
    """One photo, and what its outputs depend on. The fields are stored in its record."""

    path: str
    group: str
    stem: str
    stat: list[int] | None
    digest: str | None
    key: str | None


@dataclasses.dataclass(frozen=True)
class Planner:
    """`method` identifies everything but the photos that a mask depends on."""

    folder: OutputFolder
    collection: Collection
    stems: Mapping[str, str]
    method: Any
    sample: int
    models: Mapping[str, ClassModel]

    def group(self, name: str, paths: list[str], exports: frozenset[str]) -> Group:
        """What the executor needs in order to bring `paths`, of one group, up to date."""
        members, model = self.collection.groups[name], self.models.get(name)
        sample = [] if model else [members[i] for i in sample_first(members, self.sample)[: self.sample]]
        needed = list(dict.fromkeys(sample + paths))
        sources = dict(zip(needed, self._identify(needed), strict=True))
        basis = [sources[path][1] for path in sample] if model is None else _model_digest(model)
        group_key = fingerprint([self.method, name, basis])

        todo = {}
        for path in paths:
            stat, digest = sources[path]
            task = Task(path, name, self.stems[path], stat, digest, digest and fingerprint([group_key, digest]))
            if not self._is_current(self.folder.read(path), task, exports):
                self.folder.remove(path)
                todo[path] = task
        order = dict.fromkeys([*sample, *todo]) if todo else {}
        root = str(self.collection.root)
        return Group([Entry(f"{root}/{path}", todo.get(path), path in todo) for path in order], model, len(sample))

    def _is_current(self, record: Record | None, task: Task, exports: frozenset[str]) -> bool:
        if record is None or task.key is None or record.facts["key"] != task.key:
            return False
        return exports <= set(record.facts["exports"]) and self.folder.is_whole(record)

    def _identify(self, paths: list[str]) -> Iterator[tuple[list[int] | None, str | None]]:
        def identify(chunk: list[str]) -> list[tuple[list[int] | None, str | None]]:
            return [identify_photo(self.collection.root / path, self.folder.read(path)) for path in chunk]

        for chunk in parallel_map(identify, chunked(paths, 32), usable_cores()):
            yield from chunk


def remove_orphans(folder: OutputFolder, stems: Mapping[str, str]) -> None:
    """The outputs of photos that are gone, or whose outputs now take another name."""
    for record in folder.records():
        if "stem" in record.facts and stems.get(record.name) != record.facts["stem"]:
            folder.remove(record.name)


def require_same_photos(folder: OutputFolder, collection: Collection, source: str) -> None:
    """A run removes the outputs of photos that are gone, so other photos must not reach a finished folder."""
    earlier = folder.read_manifest().get("images")
    if earlier in (None, source):
        return
    paths = set(collection.paths)
    recorded = {record.name: record.facts["digest"] for record in folder.records() if "digest" in record.facts}
    kept = paths & recorded.keys()
    moved = 2 * len(kept) > len(recorded) and any(
        recorded[path] == file_digest(collection.root / path) for path in kept
    )
    if recorded and not moved:
        raise UsageError(f"{folder.root}: holds the {folder.kind} of other photos, {earlier}; choose another --out")


def identify_photo(photo: Path, record: Record | None) -> tuple[list[int] | None, str | None]:
    """A photo is its content. That is read again only if the file's size or times have changed."""
    try:
        status = photo.stat()
    except OSError:
        return None, None
    if lacks_decoder(photo) or not photo.is_file():
        return None, None
    stat = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if record and record.facts["stat"] == stat and record.facts["digest"]:
        return stat, record.facts["digest"]
    return stat, file_digest(photo)


def _model_digest(model: ClassModel) -> str:
    return fingerprint([array.tolist() for array in (model.mean, model.direction, model.prototype, model.agreement)])
