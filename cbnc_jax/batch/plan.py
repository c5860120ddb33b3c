"""Decides which photos of a co-segmentation are done already, and which must be read to redo the rest."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.resuming import identify_photo
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.executor import Entry, Group
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.folders import sample_first
from cbnc_jax.store.files import fingerprint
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


def _model_digest(model: ClassModel) -> str:
    return fingerprint([array.tolist() for array in (model.mean, model.direction, model.prototype, model.agreement)])
