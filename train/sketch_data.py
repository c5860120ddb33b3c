"""From labelled photos to training examples: masks, edge maps, and a picture of both."""

import dataclasses
import functools
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.counterparts import counterparts
from cbnc_jax.batch.edges import EdgeJob, edges_folder
from cbnc_jax.batch.results import RESULTS, Row, tally_rows
from cbnc_jax.batch.segment import Job, segment_folder
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.coseg.loading import load_config
from cbnc_jax.errors import CbncError, ImageError
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.images import read_small
from cbnc_jax.io.masks import read_small_mask
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.io.text import numbered_lines
from cbnc_jax.report import pictures
from cbnc_jax.sketch.geometry import centred
from cbnc_jax.sketch.samples import Example, draw_sample
from cbnc_jax.store.files import file_digest, fingerprint
from train.sketch_settings import SketchTraining

log = logging.getLogger("cbnc_jax.train")

_PREVIEWED, _DRAWS, _CELL = 8, 4, 168


class Prepared(NamedTuple):
    """`key` changes whenever an example does."""

    examples: list[Example]
    counts: dict[str, int]
    key: str


def prepare(config: SketchTraining, photos: Collection, base: Path, run: Path, cluster: Cluster) -> Prepared:
    masks = _masks(config, photos, base, run, cluster)
    rows = edge_maps(config, photos, base, run / "edges", masks, cluster)
    if config.edge_maps != "detect" and set(config.sample.inputs) != {"rbte"}:
        rows = list(parallel_map(functools.partial(_with_photo, photos.root), rows, usable_cores()))
    labels = {path: label for label, paths in enumerate(photos.groups.values()) for path in paths}
    used = [row for row in rows if row["status"] == "ok"]
    examples = [
        Example(
            photos.root / row["path"],
            (masks and masks[row["path"]]) or None,
            run / "edges" / row["edges"],
            labels[row["path"]],
        )
        for row in used
    ]
    statuses = tally_rows(rows).statuses
    counts = {"used": len(used), "absent": statuses["absent"], "failed": statuses["failed"]}
    log.info("Training on %d photos; left out %d whose object is absent, and %d that failed.", *counts.values())
    if not examples:
        raise CbncError(f"no photo is left to train on; {run / 'edges' / RESULTS} says why")
    if empty := sorted(set(range(len(photos.groups))) - {example.label for example in examples}):
        log.warning("No photo is left of %s.", ", ".join(list(photos.groups)[label] for label in empty))
    keys = [(row["key"], example.label) for row, example in zip(used, examples, strict=True)]
    return Prepared(examples, counts, fingerprint(keys))


def edge_maps(
    config: SketchTraining,
    photos: Collection,
    base: Path,
    out: Path,
    masks: Mapping[str, Path] | None,
    cluster: Cluster,
) -> list[Row]:
    """No larger than training needs, so that reading one stays quick whatever the photo's size."""
    ready_made = None
    if config.edge_maps == "listed":
        ready_made = {path: photos.root / path for path in photos.paths}
    elif config.edge_maps != "detect":
        ready_made = counterparts(photos, _folder(config.edge_maps, base), "edges")
    side = max(256, config.network.size * 256 // 224)
    return edges_folder(EdgeJob(photos, out, masks, ready_made, side, cluster), config.edges)


def preview(config: SketchTraining, examples: Sequence[Example]) -> Pixels:
    """A column for each of a few photos: the photo, its mask, its edges, and samples of it."""
    rng, inputs = np.random.default_rng(config.loop.seed), config.sample.inputs
    kinds = [inputs[draw % len(inputs)] for draw in range(max(_DRAWS, len(inputs)))]
    columns = []
    for index in np.unique(np.linspace(0, len(examples) - 1, _PREVIEWED).astype(int)):
        example = examples[index]
        photo = read_small(example.photo, _CELL)
        mask = read_small_mask(example.mask, photo.shape) if example.mask else np.ones(photo.shape[:2], np.uint8)
        samples = [draw_sample(example, kind, config.sample, config.network, rng) for kind in kinds]
        cells = [photo, cv2.merge([255 * mask] * 3), read_small(example.edges, _CELL), *samples]
        columns.append([centred(cell, _CELL) for cell in cells])
    return pictures.sheet(list(zip(*columns, strict=True)), ["photo", "mask", "edges", *kinds])


def _with_photo(root: Path, row: Row) -> Row:
    """A ready-made map says nothing of its photo, which must be readable if the network is to see it."""
    try:
        read_small(root / row["path"], 8)
    except ImageError as error:
        log.warning("%s", error)
        return row | {"status": "failed"}
    return row | {"key": [row["key"], file_digest(root / row["path"])]}


def _masks(
    config: SketchTraining, photos: Collection, base: Path, run: Path, cluster: Cluster
) -> dict[str, Path] | None:
    if config.masks == "none":
        return None
    if config.masks != "cbnc":
        return counterparts(photos, _folder(config.masks, base), "masks")
    settings = load_config(config.segment.preset, {"cut.method": config.segment.cut})
    if not config.segment.refine:
        settings = dataclasses.replace(settings, refine=dataclasses.replace(settings.refine, method="none"))
    out = run / "segmentation"
    segment_folder(Job(photos, out, cluster=cluster), Cosegmenter(settings))
    rows = (json.loads(line) for _, line in numbered_lines(out / RESULTS))
    return {row["path"]: out / row["mask"] for row in rows if row["mask"]}


def _folder(name: str, base: Path) -> Path:
    """As it was typed, or else inside the data folder."""
    path = Path(name).expanduser()
    return base / path if not path.exists() and (base / path).exists() else path
