"""A folder of images to its clusters of repeated details: a list of them, their masks, and a page."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cbnc_jax.errors import log
from cbnc_jax.features.files import FileFeatures
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import require_readable
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.io.pixels import at_most, box_of, encode
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import FIRST_PAGE, Card, Section, gallery
from cbnc_jax.runtime.folder_run import SUMMARIES, Destination, FolderRun
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.segswap.copies.texture import TextureCache, read_for_texture
from cbnc_jax.segswap.discovery.details import Discovery
from cbnc_jax.segswap.discovery.links import discover_copies
from cbnc_jax.segswap.settings import DiscoveryConfig, MatchConfig
from cbnc_jax.store.files import fingerprint, json_lines
from cbnc_jax.store.folder import Draft, Files
from cbnc_jax.store.manifest import Kind

if TYPE_CHECKING:
    from cbnc_jax.segswap.matching.matcher import Matcher

CLUSTERS, DUPLICATES = "clusters.jsonl", "duplicates.jsonl"
_SIDE = 240  # Of the page's pictures.


def discover_folder(
    images: Collection,
    to: Destination,
    matcher: "Matcher | MatchConfig",
    config: DiscoveryConfig,
    cache: Path | None = None,
) -> dict[Path, str]:
    """By the paper's graph with a `Matcher`, and by copies with only its settings. Returns the error of each image that
    could not be read. No result is replaced until all are on disk.
    """
    run = FolderRun(images, to, Kind.DISCOVERY, summaries=(CLUSTERS, DUPLICATES, FIRST_PAGE))
    require_readable(images.root, images.paths, 2)
    settings = dataclasses.asdict(matcher if isinstance(matcher, MatchConfig) else matcher.config)
    with run.writing({"settings": settings | {"discovery": dataclasses.asdict(config)}}):
        files = [images.root / path for path in images.paths]
        found, described = _discovered(files, matcher, config, cache or to.out / "features")
        for file, error in described.errors.items():
            log.warning("%s: %s", file, error)
        paths = [path for path in images.paths if images.root / path not in described.errors]
        drafts = _draft_masks(run, paths, found, described)
        facts = {path: run.journal[path].facts for path in paths} | {d.record.name: d.record.facts for d in drafts}
        drafts += [_set_aside(run, path) for path in sorted({*run.journal} - {*paths, SUMMARIES})]
        run.folder.commit(*drafts, run.folder.draft(SUMMARIES, {}, _summaries(run, paths, found, facts)))
        run.report_missing([path for path in run.missing if run.journal[path].files])
    counts = len(found.details), len(found.duplicates)
    log.info("Clusters: %d. Groups of duplicates: %d. See %s", *counts, to.out / FIRST_PAGE)
    return described.errors


def _discovered(
    files: list[Path], matcher: "Matcher | MatchConfig", config: DiscoveryConfig, cache: Path
) -> tuple[Discovery, FileFeatures]:
    """Of the files that can be read."""
    textures = TextureCache(cache)
    if isinstance(matcher, MatchConfig):
        textures.add(files)
        return discover_copies(textures, [file for file in files if file not in textures.errors], config), textures

    from cbnc_jax.features.descriptors import DescriptorCache
    from cbnc_jax.segswap.discovery.pairs import discover_by_graph

    if config.mirror is None:  # The geometric matcher follows a mirror image by itself.
        config = dataclasses.replace(config, mirror=matcher.config.matcher != "geometric")
    described = DescriptorCache(matcher.describer, cache)
    for mirrored in (False, True) if config.mirror else (False,):
        described.add(files, mirrored)
    files = [file for file in files if file not in described.errors]
    return discover_by_graph(matcher, described, matcher.shown_in(textures, files), files, config), described


def _draft_masks(run: FolderRun, paths: list[str], found: Discovery, described: FileFeatures) -> list[Draft]:
    """For the images whose masks are not there already."""
    ranks: list[list[int]] = [[] for _ in paths]
    for rank, detail in enumerate(found.details, 1):
        for image in detail.images:
            ranks[image].append(rank)
    duplicated = {image for group in found.duplicates for image in group}

    def facts(image: int) -> dict[str, Any]:
        key = fingerprint([found.key if ranks[image] else None, ranks[image], image in duplicated])
        return {"stem": run.stems[paths[image]], "digest": described.keys[run.source(paths[image]), False], "key": key}

    def draft(image: int) -> Draft:
        """masks/ holds its mask in its best cluster, or an empty one, so that every image has one."""
        path, stem, boxes = paths[image], run.stems[paths[image]], {}
        photo = read_for_texture(run.source(path))
        small = at_most(photo.pixels, _SIDE)
        files = {f"report/photos/0/{stem}.jpg": encode(small, ".jpg")} if image in duplicated else {}
        for rank in ranks[image]:
            mask = found.details[rank - 1].outline(image, photo.pixels)
            whole = enlarged_mask(mask, photo.shape)
            files[f"clusters/{rank}/{stem}.png"], boxes[str(rank)] = (encoded := encode(whole)), box_of(whole)
            files[f"report/photos/{rank}/{stem}.jpg"] = encode(pictures.detail(small, mask), ".jpg")
            files.setdefault(run.image(path), encoded)
        if not ranks[image]:
            files[run.image(path)] = encode(np.zeros(photo.shape, np.uint8))
        return run.folder.draft(path, facts(image) | {"boxes": boxes}, files)

    todo = [image for image, path in enumerate(paths) if not run.folder.has(path, facts(image))]
    return list(stream(todo, on_host(draft), label="Masking", total=len(todo)))


def _set_aside(run: FolderRun, path: str) -> Draft:
    """The ranks now stand for other clusters, so the masks of an image that is gone or damaged move out of them."""
    record, earlier = run.journal[path], run.journal[SUMMARIES].files.get(CLUSTERS, "")[:8]
    files: dict[str, bytes | None] = {}
    for file in record.files:
        moved = re.sub(r"^clusters/(?=\d+/)", f"clusters/earlier-{earlier}/", file)
        if not run.folder.is_vacant(file):
            files[moved] = None if moved == file else (run.to.out / file).read_bytes()
    return run.folder.draft(path, record.facts, files)


def _summaries(run: FolderRun, paths: list[str], found: Discovery, facts: dict[str, dict[str, Any]]) -> Files:
    def card(rank: int, image: int) -> Card:
        stem = run.stems[paths[image]]
        picture = f"report/photos/{rank}/{stem}.jpg"
        return Card(paths[image], "", picture, f"clusters/{rank}/{stem}.png" if rank else picture)

    rows, sections = [], []
    for rank, cluster in enumerate(found.details, 1):
        cards = [card(rank, image) for image in cluster.images]
        members = [
            {"path": each.title, "mask": each.link, "box": facts[each.title]["boxes"][str(rank)]} for each in cards
        ]
        rows.append({"rank": rank, "energy": cluster.energy, "matches": cluster.matches, "images": members})
        sections.append(Section(f"Cluster {rank}, energy {cluster.energy:.1f}", cards))
    for number, group in enumerate(found.duplicates, 1):
        sections.append(Section(f"Duplicates {number}", [*map(functools.partial(card, 0), group)]))
    duplicates = [{"paths": [paths[image] for image in group]} for group in found.duplicates]
    summary = [f"Details that {len(paths)} images repeat: {len(found.details)}, the surest first."]
    pages = gallery("Discovery", summary, sections, "An image and its part in the cluster", 1)
    return pages | {CLUSTERS: json_lines(rows), DUPLICATES: json_lines(duplicates)}
