"""A folder of photos to a folder of edge maps, resumably."""

import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cbnc_jax import __version__
from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection, output_stems
from cbnc_jax.batch.plan import identify_photo, remove_orphans, require_same_photos
from cbnc_jax.batch.progress import progress_bar, report_failures
from cbnc_jax.batch.summaries import RECORD, RESULTS, Row
from cbnc_jax.errors import ImageError
from cbnc_jax.features.devices import keep_compilations_on_disk, local_devices
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.images import Photo, at_most, encode, read_photo, resize
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.sketch.detectors import EdgeDetector, Edges, mask_edges, weight_files
from cbnc_jax.sketch.settings import EdgeConfig
from cbnc_jax.store.files import file_digest, fingerprint
from cbnc_jax.store.folder import ForeignFileError, OutputFolder

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class EdgeJob:
    """`masks` and `ready_made` give a file for each photo. Without `longest_side`, a map has its photo's size."""

    photos: Collection
    out: Path
    masks: Mapping[str, Path] | None = None
    ready_made: Mapping[str, Path] | None = None
    longest_side: int | None = None
    cluster: Cluster = dataclasses.field(default_factory=Cluster)

    def source(self, path: str) -> Path | None:
        return self.photos.root / path if self.ready_made is None else self.ready_made.get(path)


class _Task(NamedTuple):
    path: str
    stem: str
    stat: list[int] | None
    digest: str | None
    key: str | None


def edges_folder(job: EdgeJob, config: EdgeConfig, device: str | None = None) -> list[Row]:
    """Brings `job.out` up to date, and returns a row for each photo: `path`, `edges`, `status` and `key`."""
    folder, stems, cluster = OutputFolder(job.out, "edges"), output_stems(job.photos), job.cluster
    settings = {name: value for name, value in dataclasses.asdict(config).items() if not isinstance(value, str)}
    weights = {name: file_digest(file) for name, file in weight_files(config).items()}
    method = [__version__, job.longest_side, job.ready_made is None and [settings, config.precision, weights]]
    with folder.locked() if cluster.leads else contextlib.nullcontext():
        if cluster.leads:
            require_same_photos(folder, job.photos, source := str(job.photos.root.resolve()))
        cluster.wait_for_all("edges begun")
        mine = job.photos.paths[cluster.process :: cluster.processes]
        todo = list(filter(None, (_plan(job, folder, method, path, stems[path]) for path in mine)))
        # Built before anything is removed, since its weights may be refused.
        keep_compilations_on_disk()
        detector = EdgeDetector(config, local_devices(device)) if todo and job.ready_made is None else None
        if cluster.leads:
            folder.remove(RECORD)
            folder.require_free(RESULTS)
            folder.write_manifest({"images": source, "settings": dataclasses.asdict(config), "weights": weights})
            remove_orphans(folder, stems)
        cluster.wait_for_all("edges planned")
        if len(todo) < len(mine):
            log.info("Edges up to date already: %d of %d.", len(mine) - len(todo), len(mine))
        work = functools.partial(_write_edges, job, folder, detector)
        with progress_bar("Detecting edges", len(todo)) as advance:
            for done in parallel_map(work, chunked(todo, detector.batch_size if detector else 1), usable_cores()):
                advance(done)
        cluster.wait_for_all("edges written")
        rows = [record.facts["row"] | {"key": record.facts["key"]} for record in map(folder.read, stems) if record]
        if cluster.leads:
            folder.write(RECORD, {}, {RESULTS: (json.dumps(row).encode() + b"\n" for row in rows)})
            report_failures({row["path"]: row["error"] for row in rows if "error" in row}, job.out / RESULTS)
    return rows


def _plan(job: EdgeJob, folder: OutputFolder, method: Any, path: str, stem: str) -> _Task | None:
    record, source = folder.read(path), job.source(path)
    stat, digest = identify_photo(source, record) if source else (None, None)
    mask = job.masks is not None and path in job.masks and file_digest(job.masks[path])
    task = _Task(path, stem, stat, digest, digest and fingerprint([method, digest, job.masks is None, mask]))
    is_current = record and task.key and (record.facts["key"], record.facts["stem"]) == (task.key, stem)
    return None if record and is_current and folder.is_whole(record) else task


def _write_edges(job: EdgeJob, folder: OutputFolder, detector: EdgeDetector | None, tasks: list[_Task]) -> int:
    def fail(task: _Task, error: Exception) -> None:
        row = {"path": task.path, "edges": None, "status": "failed", "error": str(error)}
        folder.write(task.path, task._asdict() | {"key": None, "row": row}, {})

    photos: list[tuple[_Task, Photo]] = []
    for task in tasks:
        try:
            if (source := job.source(task.path)) is None:
                raise ImageError("has no ready-made edge map")
            photos.append(
                (task, read_photo(source, (2 * detector.config.size) ** 2) if detector else read_photo(source))
            )
        except ImageError as error:
            fail(task, error)
    maps = [photo.pixels for _, photo in photos]
    for (task, photo), edges in zip(photos, detector(maps) if detector else maps, strict=True):
        try:
            edges, present = _masked(job, task.path, _sized(edges, photo, job.longest_side))
            row = {"path": task.path, "edges": f"edges/{task.stem}.png", "status": "ok" if present else "absent"}
            folder.write(task.path, task._asdict() | {"row": row}, {row["edges"]: encode(edges)})
        except (ImageError, ForeignFileError) as error:
            fail(task, error)
    return len(tasks)


def _sized(edges: Edges, photo: Photo, longest_side: int | None) -> Edges:
    return resize(edges, at_most(photo.pixels, longest_side).shape[:2] if longest_side else photo.shape)


def _masked(job: EdgeJob, path: str, edges: Edges) -> tuple[Edges, bool]:
    if job.masks is None:
        return edges, True
    if path not in job.masks:
        raise ImageError("has no mask")
    mask = read_binary_mask(job.masks[path])
    return mask_edges(edges, mask), bool(mask.any())
