"""Discovery from copies: each one links two images, and links that meet in one place are one detail."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbnc_jax.io.pixels import Mask, Pixels
from cbnc_jax.runtime.runner import Job, cached, on_host, run
from cbnc_jax.segswap.copies.finding import GRID, Copy, copies_in, share
from cbnc_jax.segswap.copies.index import Index
from cbnc_jax.segswap.copies.outlines import outline
from cbnc_jax.segswap.copies.texture import TextureCache, information, read_for_texture
from cbnc_jax.segswap.discovery.details import Detail, Discovery, duplicate_groups
from cbnc_jax.segswap.settings import DiscoveryConfig
from cbnc_jax.store.cache import Arrays
from cbnc_jax.store.files import fingerprint

_NEIGHBOURS = 8
_SAME_PLACE = 0.35  # The overlap of two regions, over the geometric mean of their areas.


class Link(NamedTuple):
    image: int
    other: int
    copy: Copy

    @property
    def reversed(self) -> "Link":
        return Link(self.other, self.image, self.copy.reversed)


def discover_copies(textures: TextureCache, files: Sequence[Path], config: DiscoveryConfig) -> Discovery:
    """Images go by their number in `files`."""
    key = fingerprint([textures.cache.folder.name, config.shortlist, [textures.keys[file, False] for file in files]])
    links = [*_links(textures, files, config.shortlist, key)]
    duplicates = duplicate_groups(_shares(textures, files, links), len(files), config.duplicates_above)
    twins = {frozenset(group) for group in duplicates if len(group) == 2}
    details = (_detail(files, own) for own in joined(links))
    listed = (detail for detail in details if frozenset(detail.images) not in twins)
    return Discovery(sorted(listed, key=lambda detail: -detail.energy), duplicates, key)


def _links(textures: TextureCache, files: Sequence[Path], tries: int, key: str) -> Iterator[Link]:
    """Each image's are cached, so the search of one collection resumes, and is not made twice."""

    def search(image: int) -> Arrays:
        found = copies_in(index, index.textures(image), _NEIGHBOURS, tries, but=image)
        rows = [(other, *copy) for other, copies in found.items() for copy in copies]
        return {name: np.array([row[n] for row in rows]) for n, name in enumerate(("other", *Copy._fields))}

    index = Index(lambda image: textures.texture(files[image]), len(files))
    jobs = [Job(image, key=f"links/{key[:16]}/{image}") for image in range(len(files))]
    for image, job in enumerate(run(jobs, *cached(textures.cache, "searches", on_host(search)), label="Matching")):
        for other, *fields in zip(*(job.value[name] for name in ("other", *Copy._fields)), strict=True):
            yield Link(image, int(other), Copy(*fields))


def _shares(textures: TextureCache, files: Sequence[Path], links: list[Link]) -> dict[tuple[int, int], float]:
    shares = {}
    for image, own in _by_image(links).items():
        shown = information(textures.grey(files[image]), GRID)
        for other in {link.other for link in own.values()}:
            shares[image, other] = share([link.copy for link in own.values() if link.other == other], shown)
    return shares


def _by_image(links: list[Link]) -> dict[int, dict[int, Link]]:
    """Each link by its number, as either image sees it."""
    seen: dict[int, dict[int, Link]] = collections.defaultdict(dict)
    for number, link in enumerate(links):
        seen[link.image][number], seen[link.other][number] = link, link.reversed
    return seen


def joined(links: list[Link]) -> list[list[Link]]:
    """Two links are of one detail if they end in the same place, or are neighbouring pieces of one bent copy."""
    details = DisjointSet(range(len(links)))
    for own in _by_image(links).values():
        numbers, others = [*own], np.array([link.other for link in own.values()])
        regions = np.array([link.copy.regions[0] for link in own.values()], np.float32)
        grown = np.stack([cv2.dilate(region, np.ones((5, 5))) for region in regions])
        overlaps, contacts = (np.tensordot(each, regions, ((1, 2), (1, 2))) for each in (regions, grown))
        same_place = overlaps > _SAME_PLACE * np.sqrt(np.outer(*[overlaps.diagonal()] * 2))
        for one, other in np.argwhere(same_place | (contacts > 0) & np.equal.outer(others, others)):
            details.merge(numbers[one], numbers[other])
    return [[links[number] for number in sorted(detail)] for detail in details.subsets()]


def _detail(files: Sequence[Path], links: list[Link]) -> Detail:
    """An image's outline comes from the partner that it has most evidence with."""
    best: dict[int, list[Link]] = {}
    for image, own in _by_image(links).items():
        partner = max(own.values(), key=lambda link: link.copy.evidence).other
        best[image] = sorted(
            (link for link in own.values() if link.other == partner), key=lambda link: -link.copy.evidence
        )

    def outlined(image: int, pixels: Pixels) -> Mask:
        partner = read_for_texture(files[best[image][0].other]).pixels
        return outline(pixels, partner, [link.copy for link in best[image]])

    evidence = {image: float(own[0].copy.evidence) for image, own in best.items()}
    return Detail(sum(evidence.values()), len(links), sorted(evidence, key=lambda image: -evidence[image]), outlined)
