"""From labelled photos to training examples: masks, edge maps, and a picture of both."""

import collections
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cbnc_jax.batch.edges import EdgeOptions, edges_folder
from cbnc_jax.batch.segment import Segmenting, SegmentOptions, segment_folder
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.coseg.settings import load_config, preset_config, untrained
from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.io import tfds
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import read_small
from cbnc_jax.io.labelled import collect_labelled
from cbnc_jax.io.masks import counterparts, read_small_mask
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.report import pictures
from cbnc_jax.runtime.folder_run import RESULTS, Destination, FolderRun, Row, current_files
from cbnc_jax.runtime.processes import ALONE, Processes
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.runtime.runner import Job, on_host, run
from cbnc_jax.settings import flat_settings
from cbnc_jax.sketch.detectors import detector_stages
from cbnc_jax.sketch.geometry import centred
from cbnc_jax.sketch.views import Example, draw_sample
from cbnc_jax.store.files import file_digest, fingerprint
from cbnc_jax.store.folder import remembered_settings
from cbnc_jax.store.manifest import Kind
from train.command import TrainingRun
from train.sketch.settings import SketchTraining

_PREVIEWED, _DRAWS, _TILE = 8, 4, 168


class Prepared(NamedTuple):
    """`key` changes whenever an example does."""

    examples: list[Example]
    held_out: list[Example]
    counts: dict[str, int]
    key: str


class Preparation:
    """Making one, and `check`, refuse all that can be refused, and change nothing. Sources lie under `base`."""

    def __init__(self, config: SketchTraining, base: Path, training: TrainingRun) -> None:
        self._config, self._base, self._training, self._root = config, base, training, training.folder.root
        sources = (*config.photos, *config.sketches, *config.validation)
        if not (config.data or config.demo or all(tfds.is_dataset(name) or Path(name).exists() for name in sources)):
            raise UsageError(f"--data is missing; give the folder that holds {' and '.join(sources)}")
        photos, sketches = _sources(config, base)
        self.photos = collect_labelled(photos, base, self._root / "datasets")
        self.sketches, self.validation = (
            collect_labelled(names, base, self._root / "datasets") if names else None
            for names in (sketches, config.validation)
        )
        if len(self.photos.groups) < 2:
            raise UsageError(f"{self.photos.root}: holds one class; a classifier needs two or more")
        for test in filter(None, (self.sketches, self.validation)):
            if unknown := sorted(test.groups.keys() - self.photos.groups.keys()):
                raise UsageError(f"{test.root}: no photo has its class {', '.join(unknown[:5])}; the names must match")
        is_given = config.masks not in ("none", "cbnc")
        self._masks = counterparts(self.photos, self._folder(config.masks), "masks") if is_given else None
        self._maps, self._validation_maps = self._ready_made(self.photos), self._ready_made(self.validation)

    def check(self, with_folders: bool) -> None:
        """Loads each network that a later stage needs, and opens each folder that one writes."""
        if self._config.edge_maps == "detect":
            detector_stages(self._config.edges, local_devices())
        if self._config.masks == "cbnc":
            self._pipeline.load()
            if with_folders:
                Segmenting(self.photos, self._to("segmentation"), self._pipeline, SegmentOptions())
        for name, photos in (("edges", self.photos), ("validation", self.validation)):
            if photos and with_folders:
                FolderRun(photos, self._to(name), Kind.EDGES)

    def prepare(self) -> Prepared:
        config, photos, masks = self._config, self.photos, self._masks
        for collection in (photos, self.sketches, self.validation):
            if collection and self._training.processes.leads:
                collection.fetch()
        self._training.processes.wait_for_all()
        if config.masks == "cbnc":
            to = self._to("segmentation")
            masks = current_files(segment_folder(photos, to, self._pipeline), to.out)
        rows = self._edge_maps(photos, self._to("edges"), masks, self._maps)
        maps = current_files(rows, self._root / "edges", "edges")
        rows = [row for row in rows if row["path"] in maps]
        if config.edge_maps != "detect" and set(config.sample.inputs) != {"rbte"}:
            rows = self._with_photos(rows)
        labels = {path: label for label, paths in enumerate(photos.groups.values()) for path in paths}
        used, absent = ([row for row in rows if row["status"] == status] for status in ("ok", "absent"))
        share = 0 if self.sketches or self.validation else config.held_out
        used, aside = _split(used, labels, share)
        examples, held_out = (
            [
                Example(photos.root / p, masks[p] if masks else None, maps[p], labels[p])
                for p in (r["path"] for r in part)
            ]
            for part in (used, aside)
        )
        counts = {"used": len(used), "absent": len(absent), "failed": len(photos) - len(used + aside + absent)}
        log.info("Training on %d photos; left out %d whose object is absent, and %d that failed.", *counts.values())
        if not examples:
            raise CbncError(f"no photo is left to train on; {self._root / 'edges' / RESULTS} says why")
        if empty := sorted(set(range(len(photos.groups))) - {example.label for example in examples}):
            log.warning("No photo is left of %s.", ", ".join(list(photos.groups)[label] for label in empty))
        return Prepared(examples, held_out, counts, fingerprint([(row["key"], labels[row["path"]]) for row in used]))

    def validation_maps(self) -> dict[str, Path]:
        """Unmasked, for the photos that have one."""
        assert self.validation is not None
        to = self._to("validation", ALONE)
        return current_files(self._edge_maps(self.validation, to, None, self._validation_maps), to.out, "edges")

    @functools.cached_property
    def _pipeline(self) -> Pipeline:
        segment = self._config.segment
        changes = {"cut.method": segment.cut} | ({} if segment.refine else {"refine.method": "none"})
        # A run keeps the method that its masks were made with, or its checkpoints would be of no more use.
        earlier = remembered_settings(self._root / "segmentation", Kind.MASKS)
        is_untrained = earlier.get("preset") == segment.preset and earlier["relevance"]["method"] == "recurring"
        preset = untrained(preset_config(segment.preset)) if is_untrained else preset_config(segment.preset)
        return Pipeline(load_config(segment.preset, flat_settings(preset) | changes))

    def _to(self, name: str, processes: Processes | None = None) -> Destination:
        return Destination(self._root / name, self._training.prune, processes or self._training.processes)

    def _edge_maps(
        self, photos: Collection, to: Destination, masks: Mapping[str, Path] | None, maps: Mapping[str, Path] | None
    ) -> list[Row]:
        """No larger than training needs, so that reading one stays quick whatever the photo's size."""
        options = EdgeOptions(masks, ready_made=maps, longest_side=max(256, self._config.network.size * 256 // 224))
        return edges_folder(photos, to, self._config.edges, options)

    def _ready_made(self, photos: Collection | None) -> dict[str, Path] | None:
        if photos is None or self._config.edge_maps == "detect":
            return None
        if self._config.edge_maps == "listed":
            return {path: photos.root / path for path in photos.paths}
        return counterparts(photos, self._folder(self._config.edge_maps), "edges")

    def _with_photos(self, rows: list[Row]) -> list[Row]:
        """A ready-made map says nothing of its photo, which must be readable if the network is to see it."""

        def with_photo(row: Row) -> Row:
            read_small(photo := self.photos.root / row["path"], 8)
            return row | {"key": [row["key"], file_digest(photo)]}

        jobs = list(run(map(Job, rows), on_host(with_photo)))
        for error in filter(None, (job.error for job in jobs)):
            log.warning("%s", error)
        return [job.value for job in jobs if not job.error]

    def _folder(self, name: str) -> Path:
        """As it was typed, or else inside the data folder."""
        path = Path(name).expanduser()
        return self._base / path if not path.exists() and (self._base / path).exists() else path


def _sources(config: SketchTraining, base: Path) -> tuple[Sequence[str], Sequence[str]]:
    """Of photos and sketches. A data folder need not have the two that are looked for by default."""
    usual = SketchTraining()
    has_photos, has_sketches = ((base / name).exists() for (name,) in (usual.photos, usual.sketches))
    is_bare = config.photos == usual.photos and not (has_photos or has_sketches)
    return [
        "."
    ] if is_bare else config.photos, () if config.sketches == usual.sketches and not has_sketches else config.sketches


def _split(rows: list[Row], labels: Mapping[str, int], share: float) -> tuple[list[Row], list[Row]]:
    """Those to train on, and that share of each class, rounded, to test on."""
    by_class = collections.defaultdict(list)
    for path in sorted((row["path"] for row in rows), key=fingerprint):
        by_class[labels[path]].append(path)
    aside = {
        path for paths in by_class.values() for path in paths[: min(int(share * len(paths) + 0.5), len(paths) - 1)]
    }
    return [row for row in rows if row["path"] not in aside], [row for row in rows if row["path"] in aside]


def preview(config: SketchTraining, examples: Sequence[Example]) -> Pixels:
    """A column for each of a few photos: the photo, its mask, its edges, and samples of it."""
    rng, inputs = np.random.default_rng(config.loop.seed), config.sample.inputs
    kinds = [inputs[draw % len(inputs)] for draw in range(max(_DRAWS, len(inputs)))]
    columns = []
    for index in np.unique(np.linspace(0, len(examples) - 1, _PREVIEWED).astype(int)):
        example = examples[index]
        photo = read_small(example.photo, _TILE)
        mask = read_small_mask(example.mask, photo.shape) if example.mask else np.ones(photo.shape[:2], np.uint8)
        samples = [draw_sample(example, kind, config.sample, config.network, rng) for kind in kinds]
        tiles = [photo, cv2.merge([255 * mask] * 3), read_small(example.edges, _TILE), *samples]
        columns.append([centred(tile, _TILE) for tile in tiles])
    return pictures.sheet(list(zip(*columns, strict=True)), ["photo", "mask", "edges", *kinds])
