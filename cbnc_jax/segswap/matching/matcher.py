"""Matching from Python, and SegSwap's equation 3: how much of a query the target repeats."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import ndimage

from cbnc_jax.features.descriptors import Describer, PatchFeatures
from cbnc_jax.io.images import ImageSource, Photo
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.models.own_files import weights_digest
from cbnc_jax.runtime.programs import Program, local_devices
from cbnc_jax.runtime.runner import stream
from cbnc_jax.segswap.copies.finding import copies_between, share
from cbnc_jax.segswap.copies.outlines import outline
from cbnc_jax.segswap.copies.texture import TextureCache, grey_of, information, texture_of
from cbnc_jax.segswap.fields import Flow, in_patches, patch_centres, sample, transported
from cbnc_jax.segswap.matching.checkpoints import Network, load_matcher
from cbnc_jax.segswap.matching.geometric import geometric_match, outlined
from cbnc_jax.segswap.matching.merging import graded, merged
from cbnc_jax.segswap.settings import MatchConfig, ScoreConfig
from cbnc_jax.store.files import fingerprint

Weight = Float[np.ndarray, "h w"]
Shown = Callable[[Path], Weight]  # The `information` of a file.

_PLAIN_PATCHES = 3


class Comparison(NamedTuple):
    """Of two feature maps. `cosines` are of each image's patches with their matches."""

    forth: Flow
    back: Flow
    score: Float[np.ndarray, ""]
    cosines: tuple[Float[np.ndarray, "h w"], Float[np.ndarray, "H W"]]


@dataclasses.dataclass(frozen=True)
class Match:
    """What two images share.

    Attributes:
        score: 0 for nothing, and near 1 for the same image. With the default matcher, a copy is above one half.
        forth: The soft mask of the first image's patches, and where each lies in the second, as (x, y) from 0 to 1.
        back: The same from the second image.
        shapes: The height and width of the two images.
        outlines: Finer soft masks than the flows', where there is a copy.
    """

    score: float
    forth: Flow
    back: Flow
    shapes: tuple[tuple[int, int], tuple[int, int]]
    outlines: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def masks(self) -> list[Bool[np.ndarray, "_H _W"]]:
        """The shared part of each image, at its size."""
        masks = self.outlines or (self.forth.mask, self.back.mask)
        return [enlarged_mask(mask, shape) > 0 for mask, shape in zip(masks, self.shapes, strict=True)]

    @property
    def points(self) -> Float[np.ndarray, "n 2 2"]:
        """For each patch in the first mask, its centre and its match, as (x, y) in pixels from the top left corner."""
        pairs = np.stack([patch_centres(*self.forth.mask.shape), self.forth.field], -2)[self.forth.mask > 0.5]
        return pairs * np.array(self.shapes)[:, ::-1]


class Matcher:
    """Finds the details that two images repeat. Images are paths, PIL images or arrays, of any sizes.

    Args:
        config: `geometric`, `transformer`, the path of a trained matcher, or a `MatchConfig`.
        device: `cpu`, `gpu` or `tpu`. By default, the best there is.
    """

    def __init__(self, config: str | MatchConfig = MatchConfig(), *, device: str | None = None) -> None:  # noqa: B008
        config = config if isinstance(config, MatchConfig) else MatchConfig(str(config))
        devices, features, self._network = local_devices(device), config.features, None
        if config.matcher != "geometric":
            with devices.default():
                self._network, _, features, _ = load_matcher(config.matcher)
        self.config, self.describer = config, Describer(features, devices)
        self.program = Program(self._compare_batch, self._network, devices, config)

    def __call__(self, a: ImageSource, b: ImageSource) -> Match:
        return self.match_photos(self.describer.read(a), self.describer.read(b))

    @property
    def digest(self) -> str:
        """Changes if a comparison would."""
        method = dataclasses.asdict(self.config.geometric) if self._network is None else weights_digest(self._network)
        return fingerprint([self.describer.digest, method, dataclasses.asdict(self.config.score)])

    def match_photos(self, a: Photo, b: Photo) -> Match:
        first, second = self.describer([a.pixels, b.pixels])
        shown = self.information(grey_of(a.pixels)), self.information(grey_of(b.pixels))
        (result,) = self.program.single([(first.cells, second.cells, self.weight(first.cells) * shown[0])])
        forth, back = self.shared(result, *shown)
        if not self.config.finds_copies:
            return Match(float(result.score), forth, back, (a.shape, b.shape))
        if not (copies := copies_between(texture_of(a.pixels), texture_of(b.pixels))):
            return Match(graded(float(result.score), None), forth, back, (a.shape, b.shape))
        reverse = [copy.reversed for copy in copies]
        forth, mask_a = merged(forth, copies, outline(a.pixels, b.pixels, copies))
        back, mask_b = merged(back, reverse, outline(b.pixels, a.pixels, reverse))
        score = graded(float(result.score), share(copies, shown[0]))
        return Match(score, forth, back, (a.shape, b.shape), (mask_a, mask_b))

    def information(self, grey: np.ndarray) -> Weight:
        """How much each patch of an image counts for what it shows."""
        grid = self.describer.grid
        return np.ones((grid, grid), np.float32) if self.config.score.blanks else information(grey, grid)

    def shown_in(self, textures: TextureCache, files: Sequence[Path]) -> Shown:
        """Adds the files to `textures`, unless these settings have no use for that."""
        if self.config.score.blanks and not self.config.finds_copies:
            return lambda _: np.ones((self.describer.grid,) * 2, np.float32)
        textures.add(files)
        return lambda file: self.information(textures.grey(file))

    def shared(self, result: Comparison, *shown: Weight) -> tuple[Flow, Flow]:
        """The two flows, with masks that are fit to show. `shown` is the `information` of both images."""
        flows = [result.forth, result.back]
        if self.config.matcher == "geometric":
            flows = [*map(outlined, flows, result.cosines, strict=True)]
        forth, back = map(without_blanks, flows, shown, strict=True)
        return forth, back

    def weight(self, query: PatchFeatures, region: Weight | None = None) -> Weight:
        """How much each patch of a query counts: those of `region` that it can find in itself."""
        everywhere = np.ones(query.shape[:2], np.float32)
        (itself,) = self.program.single([(query, query, everywhere)])
        with self.program.devices.default():
            return np.asarray(query_weight(itself.forth, itself.back, everywhere if region is None else region))

    def compare(self, pairs: Iterable[tuple[PatchFeatures, PatchFeatures, Weight]]) -> Iterator[Comparison]:
        """Lazily, in batches. Each pair comes with the weight of its first image's patches."""
        return stream(pairs, self.program.stage)

    def _compare_batch(self, network: Network | None, batch: tuple[Array, Array, Array]) -> Comparison:
        def compare(a: Array, b: Array, weight: Array) -> tuple:
            forth, back = geometric_match(a, b, self.config.geometric) if network is None else network(a, b)
            score = pair_score(a, b, forth, back, weight, self.config.score)
            return forth, back, score, (matched_cosines(a, b, forth), matched_cosines(b, a, back))

        return Comparison(*jax.vmap(compare)(*batch))


def without_blanks(flow: Flow, shown: Weight) -> Flow:
    """Blank patches stay in a mask only near others that count, as the plain parts of an object are."""
    counted = (flow.mask > 0.5) & (shown > 0.5)
    near = ndimage.binary_fill_holes(ndimage.binary_dilation(counted, iterations=_PLAIN_PATCHES))
    return Flow(flow.mask * np.maximum(shown, near), flow.field)


def pair_score(
    query: Float[Array, "h w d"],
    target: Float[Array, "H W d"],
    forth: Flow,
    back: Flow,
    weight: Float[Array, "h w"],
    config: ScoreConfig,
) -> Float[Array, ""]:
    """The sum over patches of both masks times the cosine, over the number of patches. A target patch counts once."""
    terms = weight
    if config.masks:
        terms *= forth.mask * transported(forth, back)
    if config.cosine:
        terms *= matched_cosines(query, target, forth)
    return jnp.zeros(target.shape[:2]).at[_landing(forth, target.shape)].max(terms).sum() / terms.size


def matched_cosines(query: Float[Array, "h w d"], target: Float[Array, "H W d"], forth: Flow) -> Float[Array, "h w"]:
    return jnp.sum(query.astype(jnp.float32) * target[_landing(forth, target.shape)].astype(jnp.float32), -1)


@jax.jit
def query_weight(first: Flow, second: Flow, region: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """From matching the query with itself: the part of `region` that the matcher can find again."""
    found = region * first.mask
    return found * sample(sample(found, second.field) * second.mask, first.field)


def _landing(flow: Flow, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The row and the column of each patch's match."""
    patches = jnp.floor(jnp.clip(flow.field, 0, 1 - 1e-6) * in_patches(shape)).astype(int)
    return patches[..., 1], patches[..., 0]
