"""Ranks a database for each query: a shortlist, re-ranked by the matcher, and then a search for the query's box."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from cbnc_jax.errors import CbncError, ImageError
from cbnc_jax.features.descriptors import Describer, DescriptorCache, PatchFeatures
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import Photo, read_photo
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.runtime.runner import Job, on_host, run, stream
from cbnc_jax.segswap.fields import Flow
from cbnc_jax.segswap.matching.matcher import Comparison, Matcher, Weight
from cbnc_jax.segswap.retrieval.queries import Answer, Box, Hit, Query, frame_query, inside_image, nearest, window

SHOWN = 5  # Hits of each query on the page.

TARGET_PIXELS = 1_500_000  # Half of its side still fills the finest grid.
_BOX_PATCHES = 8
_GRIDS = (10, 14, 20, 28, 40)  # The paper's 160 to 640 pixels, in patches.


@dataclasses.dataclass(frozen=True)
class Search:
    """`shortlists`, by query name, replace the nearest `candidates`. The first `detections` hits of a box get boxes."""

    matcher: Matcher
    store: DescriptorCache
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
        answer = on_host(lambda query: self._answer(query, self._shortlist(query, paths, summaries)), workers=1)
        for job in run([*map(Job, queries)], answer, label="Re-ranking"):
            yield Answer(job.value, [], [], str(job.error)) if job.error else job.value

    def _shortlist(self, query: Query, paths: list[str], summaries: np.ndarray) -> list[str]:
        if query.file in self.store.errors:
            raise ImageError(self.store.errors[query.file])
        if self.shortlists is None:
            (best,) = nearest(self.store.summaries[query.file][None], summaries, self.candidates + 1)
            listed = [paths[i] for i in best]
        else:
            listed = [p for p in self.shortlists[query.name] if self.database.root / p in self.store.summaries]
        others = [path for path in listed if not (self.database.root / path).samefile(query.file)]
        return others[: self.candidates]

    def _answer(self, query: Query, shortlist: list[str]) -> Answer:
        matcher = self.matcher
        if query.box is None:
            patches = self.store.patches(query.file)
            return Answer(query, self._rank(patches, matcher.weight(patches), shortlist)[0], shortlist)
        pixels = read_photo(query.file).pixels
        box = inside_image(query.box, pixels.shape)
        crop, region = frame_query(pixels, box, matcher.describer.grid)
        patches, template = matcher.describer([crop])[0].cells, make_template(matcher.describer, pixels, box)
        hits, best = self._rank(patches, weight := matcher.weight(patches, region), shortlist)

        def with_box(place: int) -> Hit:
            target = read_photo(self.database.root / hits[place].path, TARGET_PIXELS)
            found, cosine = detect(matcher.describer, template, target, best[place].forth, weight)
            return hits[place]._replace(box=found, box_score=cosine)

        boxed = list(stream(range(min(self.detections, len(hits))), on_host(with_box)))
        return Answer(query, boxed + hits[len(boxed) :], shortlist)

    def _rank(self, patches: PatchFeatures, weight: Weight, shortlist: list[str]) -> tuple[list[Hit], list[Comparison]]:
        """All hits, best first, and the comparisons of the first few."""
        pairs = ((patches, self.store.patches(self.database.root / path), weight) for path in shortlist)
        hits: list[Hit] = []
        heap: list[tuple[float, int, Comparison]] = []  # So that a long shortlist keeps few fields.
        for path, result in zip(shortlist, self.matcher.compare(pairs), strict=True):
            # As a share of what the query could score, so that a small box scores like a large one.
            hits.append(Hit(path, float(result.score) / max(float(weight.mean()), 1e-6)))
            heapq.heappush(heap, (hits[-1].score, -len(hits), result))
            if len(heap) > max(self.detections, SHOWN):
                heapq.heappop(heap)
        hits.sort(key=lambda hit: -hit.score)
        best = [result for *_, result in sorted(heap, reverse=True)]
        for place, result in enumerate(best[:SHOWN]):
            hits[place] = hits[place]._replace(flow=self.matcher.shared(result)[1])
        return hits, best


class Template(NamedTuple):
    """The query's box in whole patches, and its exact width and height in patches."""

    patches: Float[np.ndarray, "h w d"]
    extent: Float[np.ndarray, "2"]


def make_template(describer: Describer, pixels: Pixels, box: Box) -> Template:
    low, high = np.reshape(box, (2, 2))
    extent = _BOX_PATCHES * (high - low) / (high - low).max()
    columns, rows = np.maximum(np.rint(extent), 1).astype(int)
    patch, grid = (high - low).max() / _BOX_PATCHES, _GRIDS[0]
    left, top = (grid - columns) // 2, (grid - rows) // 2
    corner = np.rint((low + high) / 2 - patch * np.array([left + columns / 2, top + rows / 2]))
    side = max(1, round(grid * patch))
    shift = np.column_stack([np.eye(2), -corner])
    (seen,) = describer([cv2.warpAffine(pixels, shift, (side, side), borderMode=cv2.BORDER_REFLECT)], grid)
    return Template(seen.cells[top : top + rows, left : left + columns].astype(np.float32), extent)


def detect(
    describer: Describer, template: Template, target: Photo, flow: Flow, weight: Float[np.ndarray, "h w"]
) -> tuple[Box, float]:
    """The best box in `target`, and its mean cosine. `flow` leads there from the query, whose box is `weight`.

    The matches say roughly where. The query's features then slide over a crop there, at five scales.
    """
    pixels = target.pixels
    weights = (weight * (flow.mask + 1e-3) + 1e-9).ravel()
    points = flow.field.reshape(-1, 2).clip(0, 1) * pixels.shape[1::-1]
    centre = np.average(points, 0, weights)
    # The paper crops half of the image, which cannot hold a large detail. A box is 3.5 deviations wide.
    spread = np.sqrt(np.average((points - centre) ** 2, 0, weights)).max()
    left, top, right, bottom = window(centre, np.full(2, max(max(pixels.shape[:2]) / 2, 6 * spread)), pixels.shape)
    found = []
    for grid in _GRIDS:
        (seen,) = describer([pixels[top:bottom, left:right]], grid)
        views = sliding_window_view(seen.cells.astype(np.float32), template.patches.shape)[:, :, 0]
        cosines = np.einsum("yxhwd,hwd->yx", views, template.patches) / template.patches[..., 0].size
        place = np.array(np.unravel_index(cosines.argmax(), cosines.shape)) + np.divide(template.patches.shape[:2], 2)
        corners = (place[::-1] + np.outer([-0.5, 0.5], template.extent)) / grid * (right - left, bottom - top)
        box = np.clip(np.add(corners, (left, top)) / pixels.shape[1::-1], 0, 1) * target.shape[::-1]
        found.append((tuple(box.ravel().tolist()), float(cosines.max())))
    return max(found, key=lambda candidate: candidate[1])
