"""A folder of photos to one image for each, resumably: the plumbing of `cbnc edges` and `cbnc lost`."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from cbnc_jax import __version__
from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection, output_stems
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.batch.results import RESULTS, SUMMARIES, Row, report_failures, tally_rows
from cbnc_jax.batch.resuming import identify_photo, remove_orphans, require_same_photos
from cbnc_jax.errors import ImageError
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.images import Photo, read_photo
from cbnc_jax.io.pixels import encode
from cbnc_jax.store.files import fingerprint, json_lines
from cbnc_jax.store.folder import ForeignFileError, OutputFolder

log = logging.getLogger(__name__)


class Worker(Protocol):
    batch_size: int

    def __call__(self, photos: Sequence[np.ndarray], /) -> list[np.ndarray]: ...


@dataclasses.dataclass(frozen=True)
class Mirror:
    """What is made of each photo.

    Attributes:
        kind: The folder's kind.
        subfolder: Where the images go.
        field: Their name in results.jsonl.
        method: All that every image depends on, but its photo.
        start: Builds the worker, if there is work to do.
        finish: From a photo's path, the photo and the worker's output, to the image and the status.
        most_pixels: Photos are read no larger.
        depends_on: What else one photo's image depends on.
        sources: The file to read for each photo, if not the photo itself.
        suffix: Of the images.
    """

    kind: str
    subfolder: str
    field: str
    method: Any
    start: Callable[[], Worker]
    finish: Callable[[str, Photo, np.ndarray], tuple[np.ndarray, str]]
    most_pixels: int
    depends_on: Callable[[str], Any] = lambda path: None
    sources: Mapping[str, Path] | None = None
    suffix: str = ".png"


class _Task(NamedTuple):
    path: str
    stem: str
    stat: list[int] | None
    digest: str | None
    key: str | None


def mirror_folder(photos: Collection, out: Path, mirror: Mirror, cluster: Cluster) -> list[Row]:
    """Brings `out` up to date, and returns a row for each photo: `path`, the image, `status` and `key`."""
    folder, stems, origin = OutputFolder(out, mirror.kind), output_stems(photos), str(photos.root.resolve())
    sources = {path: photos.root / path for path in stems} if mirror.sources is None else mirror.sources
    with folder.locked() if cluster.leads else contextlib.nullcontext():
        if cluster.leads:
            require_same_photos(folder, photos, origin)
        mine = photos.paths[cluster.process :: cluster.processes]
        todo = [task for path in mine if (task := _plan(folder, mirror, path, stems[path], sources.get(path)))]
        worker = mirror.start() if todo else None  # Before anything is removed, since its weights may be refused.
        if cluster.leads:
            folder.remove(SUMMARIES)
            folder.require_free(RESULTS)
            folder.write_manifest({"images": origin, "method": mirror.method})
            remove_orphans(folder, stems)
        cluster.wait_for_all(f"{out.name} planned")
        if len(todo) < len(mine):
            log.info("Up to date already: the %s of %d of %d photos.", mirror.kind, len(mine) - len(todo), len(mine))
        if worker:
            work = functools.partial(_write, folder, mirror, sources, worker)
            with progress_bar(f"Making {mirror.kind}", len(todo)) as advance:
                for done in parallel_map(work, chunked(todo, worker.batch_size), usable_cores()):
                    advance(done)
        cluster.wait_for_all(f"{out.name} written")
        rows = [record.facts["row"] | {"key": record.facts["key"]} for record in map(folder.read, stems) if record]
        if cluster.leads:
            folder.write(SUMMARIES, {}, {RESULTS: json_lines(rows)})
            report_failures(tally_rows(rows).errors, out / RESULTS)
    return rows


def conclude(rows: Sequence[Row], out: Path) -> int:
    """Says how it went, and returns the exit status."""
    tally = tally_rows(rows)
    log.info("%s. See %s", tally, out)
    return int(bool(tally.errors))


def _plan(folder: OutputFolder, mirror: Mirror, path: str, stem: str, source: Path | None) -> _Task | None:
    record = folder.read(path)
    stat, digest = identify_photo(source, record) if source else (None, None)
    key = digest and fingerprint([__version__, mirror.method, digest, mirror.depends_on(path)])
    if key and record and (record.facts["key"], record.facts["stem"]) == (key, stem) and folder.is_whole(record):
        return None
    return _Task(path, stem, stat, digest, key)


def _write(
    folder: OutputFolder, mirror: Mirror, sources: Mapping[str, Path], worker: Worker, tasks: list[_Task]
) -> int:
    def fail(task: _Task, error: Exception) -> None:
        row = {"path": task.path, mirror.field: None, "status": "failed", "error": str(error)}
        folder.write(task.path, task._asdict() | {"key": None, "row": row}, {})

    photos: list[tuple[_Task, Photo]] = []
    for task in tasks:
        try:
            if task.path not in sources:
                raise ImageError(f"has no ready-made {mirror.kind}")
            photos.append((task, read_photo(sources[task.path], mirror.most_pixels)))
        except ImageError as error:
            fail(task, error)
    for (task, photo), output in zip(photos, worker([photo.pixels for _, photo in photos]), strict=True):
        try:
            image, status = mirror.finish(task.path, photo, output)
            file = f"{mirror.subfolder}/{task.stem}{mirror.suffix}"
            row = {"path": task.path, mirror.field: file, "status": status}
            folder.write(task.path, task._asdict() | {"row": row}, {file: encode(image, mirror.suffix)})
        except (ImageError, ForeignFileError) as error:
            fail(task, error)
    return len(tasks)
