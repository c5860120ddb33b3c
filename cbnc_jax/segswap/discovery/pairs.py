"""Discovery by the paper's graph: which pairs of a collection to match, and their flows."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cbnc_jax.features.descriptors import DescriptorCache
from cbnc_jax.runtime.runner import Job, cached, on_host, run
from cbnc_jax.segswap.discovery.clusters import as_detail, find_clusters
from cbnc_jax.segswap.discovery.details import Discovery, ImagePair, duplicate_groups
from cbnc_jax.segswap.discovery.graph import correspondence_graph
from cbnc_jax.segswap.fields import Flow, read_at
from cbnc_jax.segswap.matching.matcher import Comparison, Matcher, Shown, without_blanks
from cbnc_jax.segswap.retrieval.queries import nearest
from cbnc_jax.segswap.settings import DiscoveryConfig
from cbnc_jax.store.cache import Arrays
from cbnc_jax.store.files import fingerprint

_DUPLICATE_PARTNERS = 3


def discover_by_graph(
    matcher: Matcher, described: DescriptorCache, shown: Shown, files: Sequence[Path], config: DiscoveryConfig
) -> Discovery:
    """Images go by their number in `files`."""
    flows: dict[ImagePair, Flow] = {}
    scores: dict[ImagePair, float] = {}

    def match(label: str, pairs: list[ImagePair]) -> None:
        matched = _matched(matcher, described, shown, [(files[i], files[j]) for i, j in pairs], config, label)
        for arrays, (i, j) in zip(matched, pairs, strict=True):
            if "forth" in arrays:
                flows[i, j], flows[j, i] = (Flow(arrays[way], arrays[f"{way} field"]) for way in ("forth", "back"))
                scores[i, j] = float(arrays["overlaps"].max())

    summaries = np.stack([described.summaries[file] for file in files])
    shortlists = nearest(summaries, summaries, config.shortlist + 1).tolist()
    tried = {_ordered(i, j) for i, others in enumerate(shortlists) for j in others if i != j}
    match("Matching", sorted(tried))
    shares = {pair: float(flow.mask.mean()) for pair, flow in flows.items()}
    duplicates = duplicate_groups(shares, len(files), config.duplicates_above)
    # Two partners of one image close a cycle only if they have been matched too.
    partners = _partners(scores, duplicates, config.partners)
    closing = {_ordered(*two) for own in partners.values() for two in itertools.combinations(own, 2)}
    match("Closing cycles", sorted(closing - tried))
    partners = _partners(scores, duplicates, config.partners)
    graph = correspondence_graph(flows, sorted({_ordered(i, j) for i, own in partners.items() for j in own}), config)
    details = [as_detail(graph, cluster, matcher.describer.grid) for cluster in find_clusters(graph, config)]
    key = fingerprint([matcher.digest, dataclasses.asdict(config), [described.keys[file, False] for file in files]])
    return Discovery(details, duplicates, key)


def _matched(
    matcher: Matcher,
    described: DescriptorCache,
    shown: Shown,
    pairs: list[tuple[Path, Path]],
    config: DiscoveryConfig,
    label: str,
) -> Iterator[Arrays]:
    """Each pair's flows, if it overlaps enough. They are cached, so a rerun matches only the pairs that are new."""
    variants, weight = (False, True) if config.mirror else (False,), np.ones((matcher.describer.grid,) * 2, np.float32)

    def load(pair: tuple[Path, Path]) -> tuple[Any, ...]:
        first = described.patches(pair[0])
        return pair, *((first, described.patches(pair[1], mirrored), weight) for mirrored in variants)

    def compare(batch: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        pairs, *rows = zip(*batch, strict=True)
        return zip(pairs, *map(matcher.program, rows), strict=True)

    def judge(compared: tuple[Any, ...]) -> Arrays:
        pair, *results = compared
        best = _best_variant([_convincing(result, config.least_cosine) for result in results])
        forth, back = map(without_blanks, best, map(shown, pair), strict=True)
        overlaps = np.array([np.mean(a.mask * read_at(b.mask, a.field)) for a, b in ((forth, back), (back, forth))])
        flows = {"forth": forth.mask, "forth field": forth.field, "back": back.mask, "back field": back.field}
        return {"overlaps": overlaps} | (flows if overlaps.min() >= config.least_overlap else {})

    method = [matcher.digest, variants, config.least_cosine, config.least_overlap]
    jobs = [Job(pair, key="pairs/" + fingerprint([method, [described.keys[f, False] for f in pair]])) for pair in pairs]
    stages = cached(described.cache, "pairs", on_host(load), matcher.program.devices.stage(compare), on_host(judge))
    return (job.value for job in run(jobs, *stages, label=label))


def _convincing(result: Comparison, least_cosine: float) -> tuple[Flow, Flow]:
    """Keeps the masks where the features agree well. Retrieval can use weaker evidence, but here it joins outliers."""
    forth, back = (
        Flow(flow.mask * (cv2.GaussianBlur(cosines, (0, 0), 1.5) > least_cosine), flow.field)
        for flow, cosines in zip((result.forth, result.back), result.cosines, strict=True)
    )
    return forth, back


def _best_variant(variants: list[tuple[Flow, Flow]]) -> tuple[Flow, Flow]:
    """In a second variant the second image was mirrored: points in it change sides, and so do its patches."""
    forth, back = best = max(variants, key=lambda flows: flows[0].mask.sum())
    if best is variants[0]:
        return best
    field = np.dstack([1 - forth.field[..., 0], forth.field[..., 1]])
    return Flow(forth.mask, field), Flow(back.mask[:, ::-1].copy(), back.field[:, ::-1].copy())


def _partners(scores: dict[ImagePair, float], duplicates: list[list[int]], count: int) -> dict[int, list[int]]:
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


def _ordered(i: int, j: int) -> ImagePair:
    return (i, j) if i < j else (j, i)
