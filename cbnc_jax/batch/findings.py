"""The files of a discovery: a list of the clusters, their masks, and a page."""

import functools

import numpy as np

from cbnc_jax.batch.collection import Collection, output_stems
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.batch.results import SUMMARIES
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.io.pixels import at_most, encode
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import Card, Section, gallery
from cbnc_jax.segswap.discovery import Discovery
from cbnc_jax.segswap.potentials import potential, potential_mask
from cbnc_jax.store.files import json_lines
from cbnc_jax.store.folder import OutputFolder

CLUSTERS, DUPLICATES = "clusters.jsonl", "duplicates.jsonl"
_SIDE = 240  # Of GrabCut's input, and of the page's pictures.


def write_findings(folder: OutputFolder, images: Collection, paths: list[str], found: Discovery, grid: int) -> None:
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
    summary = [f"Details that three or more of {len(paths)} images repeat: {len(found.clusters)}, the surest first."]
    pages = gallery("Discovery", summary, sections, "An image and its part in the cluster", 1)
    folder.write(SUMMARIES, {}, pages | {name: json_lines(lines) for name, lines in lists.items()})
