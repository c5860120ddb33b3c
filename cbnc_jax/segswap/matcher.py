"""Matching from Python."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from cbnc_jax.features.devices import BatchProgram, batch_size_for, local_devices
from cbnc_jax.io.images import ImageSource, Photo, read_photo
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.segswap.checkpoints import Network, load_matcher
from cbnc_jax.segswap.descriptors import Describer
from cbnc_jax.segswap.fields import Flow, cell_centres
from cbnc_jax.segswap.geometric import geometric_match
from cbnc_jax.segswap.outline import outlined
from cbnc_jax.segswap.score import matched_cosines, pair_score, query_weight
from cbnc_jax.segswap.settings import MatchConfig

Cells = Float[np.ndarray, "h w d"]
Weight = Float[np.ndarray, "h w"]


class Comparison(NamedTuple):
    """Of two feature maps. `cosines` are of each image's cells with their matches."""

    forth: Flow
    back: Flow
    score: Float[np.ndarray, ""]
    cosines: tuple[Float[np.ndarray, "h w"], Float[np.ndarray, "H W"]]


@dataclasses.dataclass(frozen=True)
class Match:
    """What two images share.

    Attributes:
        score: Equation 3 of the paper, over the number of cells: 0 for nothing, and near 1 for the same image.
        forth: The soft mask of the first image's cells, and where each lies in the second, as (x, y) from 0 to 1.
        back: The same from the second image.
        shapes: The height and width of the two images.
    """

    score: float
    forth: Flow
    back: Flow
    shapes: tuple[tuple[int, int], tuple[int, int]]

    @property
    def masks(self) -> list[Bool[np.ndarray, "_H _W"]]:
        """The shared part of each image, at its size."""
        return [
            enlarged_mask(flow.mask, shape) > 0
            for flow, shape in zip((self.forth, self.back), self.shapes, strict=True)
        ]

    @property
    def points(self) -> Float[np.ndarray, "n 2 2"]:
        """For each cell in the first mask, its centre and its match, as (x, y) in pixels from the top left corner."""
        pairs = np.stack([cell_centres(*self.forth.mask.shape), self.forth.field], -2)[self.forth.mask > 0.5]
        return pairs * np.array(self.shapes)[:, ::-1]


class Matcher:
    """Finds the details that two images repeat. Images are paths, PIL images or arrays, of any sizes.

    Args:
        config: `geometric`, `transformer`, the path of a trained matcher, or a `MatchConfig`.
        device: `cpu`, `gpu` or `tpu`. By default, the best there is.
    """

    def __init__(self, config: str | MatchConfig = MatchConfig(), *, device: str | None = None) -> None:  # noqa: B008
        config = config if isinstance(config, MatchConfig) else MatchConfig(str(config))
        devices, network = local_devices(device), None
        if config.matcher != "geometric":
            network, _, features, _ = load_matcher(config.matcher)
            config = dataclasses.replace(config, features=features)
        self.config, self.describer = config, Describer(config.features, devices)
        self.program = BatchProgram(self._compare_batch, network, devices, batch_size_for(devices))

    def __call__(self, a: ImageSource, b: ImageSource) -> Match:
        photos = self.read(a), self.read(b)
        return self.match_photos(*photos)

    def read(self, image: ImageSource) -> Photo:
        """No larger than matching needs."""
        return read_photo(image, (2 * self.config.features.size) ** 2)

    def match_photos(self, a: Photo, b: Photo) -> Match:
        first, second = self.describer([a.pixels, b.pixels])
        (result,) = self.compare([(first.cells, second.cells, self.weight(first.cells))])
        return Match(float(result.score), *self.shared(result), (a.shape, b.shape))

    def shared(self, result: Comparison) -> tuple[Flow, Flow]:
        """The two flows, with masks that are fit to show. A trained matcher's are so already."""
        if self.config.matcher != "geometric":
            return result.forth, result.back
        return outlined(result.forth, result.cosines[0]), outlined(result.back, result.cosines[1])

    def weight(self, query: Cells, region: Weight | None = None) -> Weight:
        """How much each cell of a query counts: those of `region` that it can find in itself."""
        everywhere = np.ones(query.shape[:2], np.float32)
        (itself,) = self.program([(query, query, everywhere)])
        return np.asarray(_query_weight(itself.forth, itself.back, everywhere if region is None else region))

    def compare(self, pairs: Iterable[tuple[Cells, Cells, Weight]]) -> Iterator[Comparison]:
        """Lazily, in batches. Each pair comes with the weight of its first image's cells."""
        return self.program.stream(pairs)

    def _compare_batch(self, network: Network | None, batch: tuple[Array, Array, Array]) -> Comparison:
        def compare(a: Array, b: Array, weight: Array) -> tuple:
            forth, back = geometric_match(a, b, self.config.geometric) if network is None else network(a, b)
            score = pair_score(a, b, forth, back, weight, self.config.score)
            return forth, back, score, (matched_cosines(a, b, forth), matched_cosines(b, a, back))

        return Comparison(*jax.vmap(compare)(*batch))


_query_weight = jax.jit(query_weight)
