"""Discovery: which pairs of a collection to match, and which images are duplicates."""

import collections
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cbnc_jax.features.streams import chunked
from cbnc_jax.segswap.clusters import Cluster, find_clusters
from cbnc_jax.segswap.fields import Flow
from cbnc_jax.segswap.graph import Graph, correspondence_graph
from cbnc_jax.segswap.matcher import Cells, Comparison, Matcher
from cbnc_jax.segswap.retrieval import nearest
from cbnc_jax.segswap.settings import DiscoveryConfig
from cbnc_jax.segswap.warps import read_at

Pair = tuple[int, int]

_DUPLICATE_PARTNERS = 3


class Discovery(NamedTuple):
    """Each group of duplicates starts with the image that is most like the rest."""

    clusters: list[Cluster]
    duplicates: list[list[int]]
    graph: Graph


def discover(
    matcher: Matcher,
    summaries: Float[np.ndarray, "n s"],
    cells: Callable[[int, bool], Cells],
    config: DiscoveryConfig,
    track: Callable[[str, list[Pair]], Iterable[Pair]] = lambda label, pairs: pairs,
) -> Discovery:
    """`cells(image, mirrored)` gives an image's features. `track` may report progress as the pairs are taken."""
    flows: dict[Pair, Flow] = {}
    scores: dict[Pair, float] = {}

    def match(label: str, pairs: list[Pair]) -> None:
        variants = (False, True) if config.mirror else (False,)
        weight = np.ones((matcher.describer.grid,) * 2, np.float32)
        results = matcher.compare(
            (cells(i, False), cells(j, m), weight) for i, j in track(label, pairs) for m in variants
        )
        tried = chunked((_convincing(result, config.least_cosine) for result in results), len(variants))
        for (forth, back), (i, j) in zip(map(_best_variant, tried), pairs, strict=True):
            overlaps = [np.mean(a.mask * read_at(b.mask, a.field)) for a, b in ((forth, back), (back, forth))]
            if min(overlaps) >= config.least_overlap:
                flows[i, j], flows[j, i], scores[i, j] = forth, back, float(max(overlaps))

    shortlists = nearest(summaries, summaries, config.shortlist + 1).tolist()
    tried = {_ordered(i, j) for i, others in enumerate(shortlists) for j in others if i != j}
    match("Matching", sorted(tried))
    duplicates = _duplicates(flows, len(summaries), config.duplicates_above)
    # Two partners of one image close a cycle only if they have been matched too.
    partners = _partners(scores, duplicates, config.partners)
    match(
        "Closing cycles",
        sorted({_ordered(*two) for own in partners.values() for two in itertools.combinations(own, 2)} - tried),
    )
    partners = _partners(scores, duplicates, config.partners)
    graph = correspondence_graph(flows, sorted({_ordered(i, j) for i, own in partners.items() for j in own}), config)
    return Discovery(find_clusters(graph, config), duplicates, graph)


def _convincing(result: Comparison, least_cosine: float) -> tuple[Flow, Flow]:
    """Keeps the masks where the features agree well. Retrieval can use weaker evidence, but here it joins strangers."""
    forth, back = (
        Flow(flow.mask * (cv2.GaussianBlur(cosines, (0, 0), 1.5) > least_cosine), flow.field)
        for flow, cosines in zip((result.forth, result.back), result.cosines, strict=True)
    )
    return forth, back


def _best_variant(variants: list[tuple[Flow, Flow]]) -> tuple[Flow, Flow]:
    """In a second variant the second image was mirrored: points in it change sides, and so do its cells."""
    forth, back = best = max(variants, key=lambda flows: flows[0].mask.sum())
    if best is variants[0]:
        return best
    field = np.dstack([1 - forth.field[..., 0], forth.field[..., 1]])
    return Flow(forth.mask, field), Flow(back.mask[:, ::-1].copy(), back.field[:, ::-1].copy())


def _duplicates(flows: dict[Pair, Flow], count: int, above: float) -> list[list[int]]:
    shares = sparse.dok_array((count, count))
    for (i, j), flow in flows.items():
        if min(flow.mask.mean(), flows[j, i].mask.mean()) > above:
            shares[i, j] = flow.mask.mean()
    groups: dict[int, list[int]] = collections.defaultdict(list)
    labels = connected_components(shares, directed=False)[1]
    for image in np.argsort(-shares.sum(1), kind="stable").tolist():
        groups[labels[image]].append(image)
    return [group for group in groups.values() if len(group) > 1]


def _partners(scores: dict[Pair, float], duplicates: list[list[int]], count: int) -> dict[int, list[int]]:
    """Each image's best pairs. Its duplicates have a quota of their own, or they would crowd out all else.

    The paper drops all duplicates but one, which would leave them out of every cluster.
    """
    group = {image: number for number, images in enumerate(duplicates) for image in images}
    chosen: dict[tuple[int, bool], list[int]] = collections.defaultdict(list)
    for pair in sorted(scores, key=scores.__getitem__, reverse=True):
        alike = group.get(pair[0], -1) == group.get(pair[1], -2)
        for image, other in (pair, pair[::-1]):
            if len(chosen[image, alike]) < (_DUPLICATE_PARTNERS if alike else count):
                chosen[image, alike].append(other)
    return {image: chosen.get((image, True), []) + chosen.get((image, False), []) for image, _ in chosen}


def _ordered(i: int, j: int) -> Pair:
    return (i, j) if i < j else (j, i)
