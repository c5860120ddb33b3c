"""Ranks a database of images for each query: a shortlist, re-ranked by the matcher."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.descriptors import DescriptorStore
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.errors import CbncError, ImageError
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.images import read_photo
from cbnc_jax.segswap.detection import TARGET_PIXELS, detect, make_template
from cbnc_jax.segswap.matcher import Cells, Comparison, Matcher, Weight
from cbnc_jax.segswap.retrieval import Answer, Hit, Query, frame_query, inside_image, nearest

SHOWN = 5  # Hits of each query on the page.


@dataclasses.dataclass(frozen=True)
class Search:
    """`shortlists`, by query name, replace the nearest `candidates`. The first `detections` hits of a box get boxes."""

    matcher: Matcher
    store: DescriptorStore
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
        with progress_bar("Re-ranking", len(queries)) as advance:
            for query in queries:
                try:
                    yield self._answer(query, self._shortlist(query, paths, summaries))
                except ImageError as error:
                    yield Answer(query, [], [], str(error))
                advance()

    def _shortlist(self, query: Query, paths: list[str], summaries: np.ndarray) -> list[str]:
        if query.file in self.store.errors:
            raise ImageError(self.store.errors[query.file])
        if self.shortlists is None:
            listed = [
                paths[i] for i in nearest(self.store.summaries[query.file][None], summaries, self.candidates + 1)[0]
            ]
        else:
            listed = [p for p in self.shortlists[query.name] if self.database.root / p in self.store.summaries]
        others = [path for path in listed if not (self.database.root / path).samefile(query.file)]
        return others[: self.candidates]

    def _answer(self, query: Query, shortlist: list[str]) -> Answer:
        matcher = self.matcher
        if query.box is None:
            cells = self.store.cells(query.file)
            return Answer(query, self._rank(cells, matcher.weight(cells), shortlist)[0], shortlist)
        pixels = read_photo(query.file).pixels
        box = inside_image(query.box, pixels.shape)
        crop, region = frame_query(pixels, box, matcher.describer.grid)
        cells, template = matcher.describer([crop])[0].cells, make_template(matcher.describer, pixels, box)
        hits, best = self._rank(cells, weight := matcher.weight(cells, region), shortlist)

        def with_box(place: int) -> Hit:
            target = read_photo(self.database.root / hits[place].path, TARGET_PIXELS)
            found, cosine = detect(matcher.describer, template, target, best[place].forth, weight)
            return hits[place]._replace(box=found, box_score=cosine)

        boxed = list(parallel_map(with_box, range(min(self.detections, len(hits))), usable_cores()))
        return Answer(query, boxed + hits[len(boxed) :], shortlist)

    def _rank(self, cells: Cells, weight: Weight, shortlist: list[str]) -> tuple[list[Hit], list[Comparison]]:
        """All hits, best first, and the comparisons of the first few."""
        pairs = ((cells, self.store.cells(self.database.root / path), weight) for path in shortlist)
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
