"""A folder of images to its clusters of repeated details: a list of them, their masks, and a page."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np

from cbnc_jax.errors import log
from cbnc_jax.features.descriptors import DescriptorCache
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import read_photo, require_readable
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.io.pixels import at_most, encode
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import FIRST_PAGE, Card, Section, gallery
from cbnc_jax.runtime.folder_run import SUMMARIES, Destination, FolderRun
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.segswap.discovery.clusters import potential, potential_mask
from cbnc_jax.segswap.discovery.pairs import Discovery, discover
from cbnc_jax.segswap.matching.matcher import Matcher
from cbnc_jax.segswap.settings import DiscoveryConfig
from cbnc_jax.store.files import json_lines
from cbnc_jax.store.folder import Draft, Files
from cbnc_jax.store.manifest import Kind

CLUSTERS, DUPLICATES = "clusters.jsonl", "duplicates.jsonl"
_SIDE = 240  # Of GrabCut's input, and of the page's pictures.


def discover_folder(
    images: Collection, to: Destination, matcher: Matcher, config: DiscoveryConfig, cache: Path | None = None
) -> dict[Path, str]:
    """Returns the error of each image that could not be read. No result is replaced until all are on disk."""
    run = FolderRun(images, to, Kind.DISCOVERY, summaries=(CLUSTERS, DUPLICATES, FIRST_PAGE))
    require_readable(images.root, images.paths, 2)
    with run.writing({"settings": dataclasses.asdict(matcher.config) | {"discovery": dataclasses.asdict(config)}}):
        if config.mirror is None:  # The geometric matcher follows a mirror image by itself.
            config = dataclasses.replace(config, mirror=matcher.config.matcher != "geometric")
        described = DescriptorCache(matcher.describer, cache or to.out / "features")
        for mirrored in (False, True) if config.mirror else (False,):
            described.add([images.root / path for path in images.paths], mirrored)
        for file, error in described.errors.items():
            log.warning("%s: %s", file, error)
        paths = [path for path in images.paths if images.root / path not in described.errors]
        found = discover(matcher, described, [images.root / path for path in paths], config)
        drafts = _draft_masks(run, paths, found, described, matcher.describer.grid)
        drafts += [_set_aside(run, path) for path in sorted({*run.journal} - {*paths, SUMMARIES})]
        run.folder.commit(*drafts, run.folder.draft(SUMMARIES, {}, _summaries(run, paths, found)))
        run.report_missing([path for path in run.missing if run.journal[path].files])
    counts = len(found.clusters), len(found.duplicates)
    log.info("Clusters: %d. Groups of duplicates: %d. See %s", *counts, to.out / FIRST_PAGE)
    return described.errors


def _draft_masks(
    run: FolderRun, paths: list[str], found: Discovery, described: DescriptorCache, grid: int
) -> list[Draft]:
    ranks: list[list[int]] = [[] for _ in paths]
    for rank, cluster in enumerate(found.clusters, 1):
        for image in cluster.images:
            ranks[image].append(rank)
    duplicated = {image for group in found.duplicates for image in group}

    def draft(image: int) -> Draft:
        """masks/ holds its mask in its best cluster, or an empty one, so that every image has one."""
        path, stem = paths[image], run.stems[paths[image]]
        photo = read_photo(run.source(path), 2 * _SIDE**2)
        small = at_most(photo.pixels, _SIDE)
        files = {f"report/photos/0/{stem}.jpg": encode(small, ".jpg")} if image in duplicated else {}
        for rank in ranks[image]:
            mask = potential_mask(small, potential(found.graph, found.clusters[rank - 1], image, grid))
            files[f"clusters/{rank}/{stem}.png"] = encoded = encode(enlarged_mask(mask, photo.shape))
            files[f"report/photos/{rank}/{stem}.jpg"] = encode(pictures.overlay(small, mask.view(np.uint8)), ".jpg")
            files.setdefault(run.image(path), encoded)
        if not ranks[image]:
            files[run.image(path)] = encode(np.zeros(photo.shape, np.uint8))
        return run.folder.draft(path, {"stem": stem, "digest": described.keys[run.source(path), False]}, files)

    return list(stream(range(len(paths)), on_host(draft), label="Masking", total=len(paths)))


def _set_aside(run: FolderRun, path: str) -> Draft:
    """The ranks now stand for other clusters, so the masks of an image that is gone or damaged move out of them."""
    record, earlier = run.journal[path], run.journal[SUMMARIES].files.get(CLUSTERS, "")[:8]
    files: dict[str, bytes | None] = {}
    for file in record.files:
        moved = re.sub(r"^clusters/(?=\d+/)", f"clusters/earlier-{earlier}/", file)
        if not run.folder.is_vacant(file):
            files[moved] = None if moved == file else (run.to.out / file).read_bytes()
    return run.folder.draft(path, record.facts, files)


def _summaries(run: FolderRun, paths: list[str], found: Discovery) -> Files:
    def card(rank: int, image: int) -> Card:
        stem = run.stems[paths[image]]
        picture = f"report/photos/{rank}/{stem}.jpg"
        return Card(paths[image], "", picture, f"clusters/{rank}/{stem}.png" if rank else picture)

    rows, sections = [], []
    for rank, cluster in enumerate(found.clusters, 1):
        cards = [card(rank, image) for image in cluster.images]
        members = [{"path": each.title, "mask": each.link} for each in cards]
        rows.append({"rank": rank, "energy": cluster.energy, "matches": len(cluster.vertices), "images": members})
        sections.append(Section(f"Cluster {rank}, energy {cluster.energy:.1f}", cards))
    for number, group in enumerate(found.duplicates, 1):
        sections.append(Section(f"Duplicates {number}", [*map(functools.partial(card, 0), group)]))
    duplicates = [{"paths": [paths[image] for image in group]} for group in found.duplicates]
    summary = [f"Details that three or more of {len(paths)} images repeat: {len(found.clusters)}, the surest first."]
    pages = gallery("Discovery", summary, sections, "An image and its part in the cluster", 1)
    return pages | {CLUSTERS: json_lines(rows), DUPLICATES: json_lines(duplicates)}
