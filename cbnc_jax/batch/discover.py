"""A folder of images to its clusters of repeated details: a list, masks, and a page."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cbnc_jax.batch.collection import Collection, output_stems
from cbnc_jax.batch.descriptors import DescriptorStore
from cbnc_jax.batch.progress import progress_bar, report_failures
from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.images import at_most, encode, read_photo
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import FIRST_PAGE, Card, Section, gallery
from cbnc_jax.segswap.discovery import Discovery, Pair, discover, potential, potential_mask
from cbnc_jax.segswap.matcher import Matcher
from cbnc_jax.segswap.settings import DiscoveryConfig
from cbnc_jax.store.files import json_lines
from cbnc_jax.store.folder import OutputFolder

log = logging.getLogger(__name__)

CLUSTERS, DUPLICATES = "clusters.jsonl", "duplicates.jsonl"
_SIDE = 240  # Of GrabCut's input, and of the page's pictures.


def discover_folder(
    images: Collection, out: Path, matcher: Matcher, config: DiscoveryConfig, cache: Path | None = None
) -> dict[str, str]:
    """Returns the error of each image that could not be read."""
    folder, origin = OutputFolder(out, "a discovery"), str(images.root.resolve())
    with folder.locked():
        if (earlier := folder.read_manifest().get("images")) not in (None, origin) and Path(earlier).exists():
            raise UsageError(f"{out}: holds the discovery of other images, {earlier}; choose another --out")
        store = DescriptorStore(cache or out / "features", matcher)
        for mirrored in (False, True)[: 1 + config.mirror]:
            store.add([images.root / path for path in images.paths], mirrored)
        paths = [path for path in images.paths if images.root / path not in store.errors]
        errors = {str(path): error for path, error in store.errors.items()}
        report_failures(errors)
        if len(paths) < 2:
            raise CbncError(f"{images.root}: holds fewer than two images that can be read, so nothing can repeat")
        files = [images.root / path for path in paths]
        summaries = np.stack([store.summaries[file] for file in files])
        found = discover(
            matcher, summaries, lambda image, mirrored: store.cells(files[image], mirrored), config, _track
        )

        for record in list(folder.records()):
            folder.remove(record.name)
        settings = dataclasses.asdict(matcher.config) | {"discovery": dataclasses.asdict(config)}
        folder.write_manifest({"images": origin, "settings": settings})
        _write(folder, images, paths, found, matcher.describer.grid)
    log.info(
        "%d clusters, and %d groups of duplicates. See %s", len(found.clusters), len(found.duplicates), out / FIRST_PAGE
    )
    return errors


def _track(label: str, pairs: list[Pair]) -> Iterator[Pair]:
    with progress_bar(label, len(pairs)) as advance:
        for pair in pairs:
            yield pair
            advance()


def _write(folder: OutputFolder, images: Collection, paths: list[str], found: Discovery, grid: int) -> None:
    by_path = output_stems(images)
    stems = [by_path[path] for path in paths]
    ranks: list[list[int]] = [[] for _ in paths]
    for rank, cluster in enumerate(found.clusters, 1):
        for image in cluster.images:
            ranks[image].append(rank)
    duplicated = {image for group in found.duplicates for image in group}

    def write_image(image: int) -> None:
        """masks/ holds its mask in its best cluster, or an empty one, so that it mirrors the images."""
        photo = read_photo(images.root / paths[image], 2 * _SIDE**2)
        small, stem = at_most(photo.pixels, _SIDE), stems[image]
        files = {f"report/photos/0/{stem}.jpg": encode(small, ".jpg")} if image in duplicated else {}
        for rank in ranks[image]:
            mask = potential_mask(small, potential(found.graph, found.clusters[rank - 1], image, grid))
            files[f"clusters/{rank}/{stem}.png"] = encoded = encode(enlarged_mask(mask, photo.shape))
            files[f"report/photos/{rank}/{stem}.jpg"] = encode(pictures.overlay(small, mask.view(np.uint8)), ".jpg")
            files.setdefault(f"masks/{stem}.png", encoded)
        if not ranks[image]:
            files[f"masks/{stem}.png"] = encode(np.zeros(photo.shape, np.uint8))
        folder.write(paths[image], {}, files)

    with progress_bar("Masking", len(paths)) as advance:
        for _ in parallel_map(write_image, range(len(paths)), usable_cores()):
            advance()

    def card(rank: int, image: int) -> Card:
        picture = f"report/photos/{rank}/{stems[image]}.jpg"
        return Card(paths[image], "", picture, f"clusters/{rank}/{stems[image]}.png" if rank else picture)

    rows, sections = [], []
    for rank, cluster in enumerate(found.clusters, 1):
        members = [{"path": paths[image], "mask": card(rank, image).link} for image in cluster.images]
        rows.append({"rank": rank, "energy": cluster.energy, "matches": len(cluster.vertices), "images": members})
        sections.append(
            Section(f"Cluster {rank}, energy {cluster.energy:.1f}", [card(rank, i) for i in cluster.images])
        )
    sections += [
        Section(f"Duplicates {n}", [*map(functools.partial(card, 0), g)]) for n, g in enumerate(found.duplicates, 1)
    ]
    lists: dict[str, list] = {
        CLUSTERS: rows,
        DUPLICATES: [{"paths": [paths[image] for image in group]} for group in found.duplicates],
    }
    summary = [f"{len(found.clusters)} details that three or more of {len(paths)} images repeat, the surest first."]
    pages = gallery("Discovery", summary, sections, "An image and its part in the cluster", 1)
    folder.write("/summaries", {}, pages | {name: json_lines(lines) for name, lines in lists.items()})
