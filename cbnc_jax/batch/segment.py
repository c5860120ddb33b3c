"""A folder of photos to a folder of masks, resumably, on one machine or several."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import logging
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from cbnc_jax import __version__
from cbnc_jax.batch import datasets, outputs, summaries, trial
from cbnc_jax.batch.announcement import announce
from cbnc_jax.batch.class_models import match_models
from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection, collect_apart, output_stems
from cbnc_jax.batch.plan import Planner
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.batch.results import RESULTS, SUMMARIES, Tally, report_failures, tally_rows
from cbnc_jax.batch.resuming import remove_orphans, require_same_photos
from cbnc_jax.batch.settings import Export
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.coseg.executor import Group
from cbnc_jax.errors import UsageError
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io import tfds
from cbnc_jax.settings import require_choice
from cbnc_jax.store.folder import OutputFolder

log = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "pillow")


@dataclasses.dataclass(frozen=True)
class Job:
    """The arguments of `cbnc segment`. `images` is a folder, one photo, `tfds:NAME`, or photos in groups."""

    images: str | Path | Collection
    out: Path
    exports: frozenset[str] = frozenset()
    class_model: Path | None = None
    group_depth: int | None = None
    sample: int | None = None
    cluster: Cluster = dataclasses.field(default_factory=Cluster)

    def __post_init__(self) -> None:
        for kind in self.exports:
            require_choice("--export", kind, get_args(Export))
        if self.sample is not None and self.sample < 1:
            raise UsageError(f"--sample {self.sample}: must be 1 or more")

    @property
    def is_dataset(self) -> bool:
        return tfds.is_dataset(self.images)

    @property
    def source(self) -> str:
        if isinstance(self.images, Collection):
            return str(self.images.root.resolve())
        return str(self.images if self.is_dataset else Path(self.images).resolve())


def segment_folder(job: Job, cosegmenter: Cosegmenter) -> Tally:
    """Brings `job.out` up to date. Process 0 returns the tally of the whole run; the others, an empty one."""
    cluster, folder = job.cluster, OutputFolder(job.out, "masks")
    whole = None if job.is_dataset else _collect(job)
    with contextlib.ExitStack() as stack:
        if cluster.leads:
            stack.enter_context(folder.locked())
        whole = whole or datasets.unpack_dataset(str(job.images), job.out / datasets.PHOTOS, write=cluster.leads)
        planner = _planner(job, cosegmenter, folder, whole)
        collection = planner.collection
        if cluster.leads:
            announce(cosegmenter, collection, fitting=not planner.models)
            _begin(job, cosegmenter, planner)
        cluster.wait_for_all("begun")
        if not cluster.leads:
            stack.enter_context(folder.locked(cluster.process))

        manifest = folder.read_manifest()
        exports, classes = frozenset(manifest["exports"]), manifest["classes"]
        if job.sample:
            cosegmenter.warm_up()
        start = time.perf_counter()
        share = cluster.share(collection.groups, smallest_piece=10 * planner.sample)
        groups = [planner.group(name, paths, exports) for name, paths in share.items()]
        _run(cosegmenter, groups, sum(map(len, share.values())), folder, exports, classes)
        cluster.wait_for_all("segmented")

        tally = tally_rows([])
        if cluster.leads:
            tally = summaries.write_summaries(folder, collection, exports, classes, cosegmenter.config.preset)
            folder.write_manifest(manifest | {"complete": True})
            _conclude(job, tally, exports)
            if job.sample:
                log.info(trial.estimate(folder, collection, whole, time.perf_counter() - start))
        cluster.wait_for_all("merged")
        return tally


def _collect(job: Job) -> Collection:
    if isinstance(job.images, Collection):
        return job.images
    return collect_apart(Path(job.images), job.group_depth, job.out)


def _planner(job: Job, cosegmenter: Cosegmenter, folder: OutputFolder, whole: Collection) -> Planner:
    collection = whole.sampled(job.sample) if job.sample else whole
    # A trial is timed, so it reuses nothing; nor can the outputs of code that is not ours be known to be current.
    reusable = not job.sample and not cosegmenter.stages.has_plug_ins
    method = [__version__, cosegmenter.stages.identity(), reusable or time.time_ns()]
    models = match_models(job.class_model, collection, cosegmenter) if job.class_model else {}
    return Planner(folder, collection, output_stems(collection), method, cosegmenter.config.relevance.sample, models)


def _begin(job: Job, cosegmenter: Cosegmenter, planner: Planner) -> None:
    """All that can be refused is refused before anything is removed."""
    folder, earlier = planner.folder, planner.folder.read_manifest()
    require_same_photos(folder, planner.collection, job.source)
    if job.sample and earlier and not earlier["sample"]:
        raise UsageError(f"{job.out}: holds a full run, which --sample would replace; choose another --out")
    exports = job.exports | set(earlier.get("exports", ()))
    record = folder.read(SUMMARIES)
    for file in summaries.summary_files(exports):
        folder.require_free(file, record and record.files.get(file))

    # Numbers are only ever added, so that the label images of earlier runs stay true.
    classes: dict[str, int] = earlier.get("classes", {})
    for group in planner.collection.groups:
        classes.setdefault(group, len(classes) + 1)
    folder.remove(SUMMARIES)
    folder.write_manifest(_manifest(job, cosegmenter, exports) | {"classes": classes})
    remove_orphans(folder, planner.stems)


def _manifest(job: Job, cosegmenter: Cosegmenter, exports: Iterable[str]) -> dict[str, Any]:
    return {
        "complete": False,
        "images": job.source,
        "group_depth": job.group_depth,
        "sample": job.sample,
        "class_model": job.class_model and str(job.class_model.resolve()),
        "exports": sorted(exports),
        "settings": dataclasses.asdict(cosegmenter.config),
        "weights": cosegmenter.stages.extractor.weight_digests,
        "versions": {"cbnc-jax": __version__} | {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }


def _run(
    cosegmenter: Cosegmenter,
    groups: list[Group],
    total: int,
    folder: OutputFolder,
    exports: frozenset[str],
    classes: Mapping[str, int],
) -> None:
    todo = sum(entry.wanted for group in groups for entry in group.entries)
    if todo < total:
        log.info("Up to date already: %d of %d.", total - todo, total)
    if not todo:
        return
    write = functools.partial(outputs.write_photo, folder, exports=exports, classes=classes)
    with (
        contextlib.closing(cosegmenter.executor.segment(groups)) as outcomes,
        contextlib.closing(parallel_map(write, outcomes, usable_cores())) as written,
        progress_bar("Segmenting", todo) as advance,
    ):
        for _ in written:
            advance()


def _conclude(job: Job, tally: Tally, exports: frozenset[str]) -> None:
    report_failures(tally.errors, job.out / RESULTS)
    if training := exports & summaries.TRAINING_EXPORTS:
        statuses = tally.statuses
        left_out = (
            f"{statuses['absent']} absent, {statuses['failed']} failed, {statuses['ok'] - tally.with_object} empty"
        )
        log.info("Exported %d photos as %s; left out %s.", tally.with_object, ", ".join(sorted(training)), left_out)
    log.info("%s. See %s", tally, job.out / "report.html")
