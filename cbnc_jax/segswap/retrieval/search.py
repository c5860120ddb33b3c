"""Ranks a database for each query: a shortlist, re-ranked by the matcher, and then a search for the query's box."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cbnc_jax.errors import CbncError, ImageError
from cbnc_jax.features.descriptors import DescriptorCache, PatchFeatures
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import Pixels, box_of
from cbnc_jax.runtime.runner import Job, on_host, run, stream
from cbnc_jax.segswap.copies.expansion import expanded
from cbnc_jax.segswap.copies.finding import Copy, copies_between, copies_in, share
from cbnc_jax.segswap.copies.index import Index
from cbnc_jax.segswap.copies.outlines import outline
from cbnc_jax.segswap.copies.texture import TextureCache, grey_of, read_for_texture, texture_of
from cbnc_jax.segswap.fields import zoom_of
from cbnc_jax.segswap.matching.matcher import Comparison, Matcher, Shown, Weight
from cbnc_jax.segswap.matching.merging import graded
from cbnc_jax.segswap.retrieval.boxes import TARGET_PIXELS, Template, detect, make_template
from cbnc_jax.segswap.retrieval.queries import Answer, Hit, Query, frame_query, inside_image, nearest

SHOWN = 5  # Hits of each query on the page.

_NEIGHBOURS = 8, 64  # Of each keypoint. A small query can afford many, and may have many copies.
_MATCHES, _TRIES = 16_000, 24


class _Database(NamedTuple):
    """The images that can be read."""

    paths: list[str]
    summaries: np.ndarray
    keypoints: Index
    shown: Shown


class _Sought(NamedTuple):
    """`pixels` are the query, or its box. The patches show a box with its surroundings, which have no weight."""

    pixels: Pixels
    patches: PatchFeatures
    weight: Weight
    shown: Weight
    template: Template | None = None


@dataclasses.dataclass(frozen=True)
class Search:
    """`shortlists`, by query name, replace the nearest `candidates`. The first `detections` hits of a box get boxes."""

    matcher: Matcher
    store: DescriptorCache
    textures: TextureCache
    database: Collection
    candidates: int
    detections: int
    shortlists: Mapping[str, Sequence[str]] | None = None

    def __call__(self, queries: Sequence[Query]) -> Iterator[Answer]:
        """A query is never its own answer."""
        root, store = self.database.root, self.store
        wanted = self.database.paths if self.shortlists is None else [*itertools.chain(*self.shortlists.values())]
        store.add([query.file for query in queries] + [root / path for path in wanted])
        paths = [path for path in dict.fromkeys(wanted) if root / path in store.summaries]
        if not paths:
            raise CbncError(f"{root}: no image of the database can be read")
        summaries = np.stack([store.summaries[root / path] for path in paths])
        shown = self.matcher.shown_in(self.textures, [*store.summaries])
        index = Index(lambda number: self.textures.texture(root / paths[number]), len(paths))
        known = _Database(paths, summaries, index, shown)
        answer = on_host(lambda query: self._answer(query, known), workers=2)
        for job in run([*map(Job, queries)], answer, label="Re-ranking"):
            yield Answer(job.value, [], [], str(job.error)) if job.error else job.value

    def _shortlist(self, query: Query, known: _Database) -> list[str]:
        if query.file in self.store.errors:
            raise ImageError(self.store.errors[query.file])
        if self.shortlists is None:
            (best,) = nearest(self.store.summaries[query.file][None], known.summaries, self.candidates + 1)
            listed = [known.paths[i] for i in best]
        else:
            listed = [p for p in self.shortlists[query.name] if self.database.root / p in self.store.summaries]
        return [path for path in listed if self._is_other(path, query)][: self.candidates]

    def _is_other(self, path: str, query: Query) -> bool:
        return not (self.database.root / path).samefile(query.file)

    def _answer(self, query: Query, known: _Database) -> Answer:
        shortlist, sought = self._shortlist(query, known), self._sought(query, known)
        copies = self._copies(query, sought.pixels, known, shortlist) if self.matcher.config.finds_copies else {}
        shown = self.matcher.information(grey_of(sought.pixels))
        copied = {path: share(own, shown) for path, own in copies.items()}
        hits, best = self._rank(sought, [*dict.fromkeys([*copies, *shortlist])][: self.candidates], copied)

        def located(place: int) -> Hit:
            hit, file = hits[place], self.database.root / hits[place].path
            if hit.path in copies:
                target = read_for_texture(file)
                mask = outline(target.pixels, sought.pixels, [copy.reversed for copy in copies[hit.path]])
                box = np.divide(box_of(mask) or 0, mask.shape[::-1] * 2) * (target.shape[::-1] * 2)
                hit = hit._replace(mask=mask.astype(np.float32))
                found = tuple(box.tolist()), 1 + copied[hit.path]  # Above any cosine.
            else:
                hit = hit._replace(mask=self.matcher.shared(best[place], sought.shown, known.shown(file))[1].mask)
                if sought.template is None or place >= self.detections:
                    return hit
                target = read_photo(file, TARGET_PIXELS)
                found = detect(self.matcher.describer, sought.template, target, best[place].forth, sought.weight)
            return hit._replace(box=found[0], box_score=found[1]) if place < self.detections else hit

        return Answer(query, [*stream(range(len(best)), on_host(located)), *hits[len(best) :]], shortlist)

    def _sought(self, query: Query, known: _Database) -> _Sought:
        matcher = self.matcher
        if query.box is None:
            patches = self.store.patches(query.file)
            return _Sought(
                read_for_texture(query.file).pixels, patches, matcher.weight(patches), known.shown(query.file)
            )
        pixels = read_photo(query.file).pixels
        left, top, right, bottom = box = inside_image(query.box, pixels.shape)
        crop, region = frame_query(pixels, box, matcher.describer.grid)
        patches, template = matcher.describer([crop])[0].cells, make_template(matcher.describer, pixels, box)
        inside = pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
        return _Sought(inside, patches, matcher.weight(patches, region), matcher.information(grey_of(crop)), template)

    def _copies(self, query: Query, wanted: Pixels, known: _Database, shortlist: list[str]) -> dict[str, list[Copy]]:
        """Anywhere in the database, unless the user gave the shortlist."""
        texture = texture_of(wanted) if query.box else self.textures.texture(query.file)
        neighbours = int(np.clip(_MATCHES // (2 * len(texture.codes) + 1), *_NEIGHBOURS))
        found = expanded(known.keypoints, copies_in(known.keypoints, texture, neighbours, _TRIES))
        allowed = (n for n in found if self.shortlists is None or known.paths[n] in shortlist)
        others = (n for n in allowed if self._is_other(known.paths[n], query))
        # Matched again as a pair, so that a score does not depend on what else the database holds.
        return {known.paths[n]: copies_between(texture, known.keypoints.textures(n)) or found[n] for n in others}

    def _rank(self, sought: _Sought, paths: list[str], copied: dict[str, float]) -> tuple[list[Hit], list[Comparison]]:
        """All hits, best first, and the comparisons of the first few."""
        _, patches, weight, shown, template = sought
        pairs = ((patches, self.store.patches(self.database.root / path), weight * shown) for path in paths)
        hits: list[Hit] = []
        heap: list[tuple[float, int, Comparison]] = []  # So that a long shortlist keeps few fields.
        for path, result in zip(paths, self.matcher.compare(pairs), strict=True):
            # As a share of what the query could score, so that a small box scores like a large one.
            score = float(result.score) / max(float(weight.mean()), 1e-6)
            if self.matcher.config.finds_copies:
                # Of two views that show the same, the one at the query's scale was taken nearer to it.
                score = graded(score if template else score / zoom_of(result.forth), copied.get(path))
            hits.append(Hit(path, score))
            heapq.heappush(heap, (hits[-1].score, -len(hits), result))
            if len(heap) > max(self.detections, SHOWN):
                heapq.heappop(heap)
        return sorted(hits, key=lambda hit: -hit.score), [result for *_, result in sorted(heap, reverse=True)]
