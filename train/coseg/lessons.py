"""What the networks learn from: photos that a method with no trained weights has labelled, and scenes made of those."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from scipy import ndimage

from cbnc_jax import Cosegmenter, biased_cut, load_config
from cbnc_jax.coseg.relevance import pool, stretch
from cbnc_jax.coseg.segment import PhotoFeatures
from cbnc_jax.features.extractor import Patches, class_attention, select_facet
from cbnc_jax.io.images import read_small
from cbnc_jax.io.pixels import Pixels, resize
from cbnc_jax.linalg import unit
from cbnc_jax.models import hub
from cbnc_jax.models.vit import ViT
from cbnc_jax.models.vit_weights import load_vit
from cbnc_jax.runtime.programs import Program, local_devices
from cbnc_jax.runtime.runner import on_host, parallel_map, stream
from cbnc_jax.store.cache import Cache
from cbnc_jax.store.files import fingerprint
from train.coseg.scenes import Scene
from train.coseg.settings import CosegTraining

SIDE, PATCHES = 256, 16

# The CRF cuts parts away, so its outline starts lower than usual.
_TEACHER = {
    "relevance": {"method": "recurring", "absent_below": 0},
    "cut": {"trim": False, "threshold": 0.69},
    "refine": {"method": "crf", "size": 224},
}
_LARGEST_HOLE = 0.05  # Of the object. The CRF's holes are mostly false.


class Lesson(NamedTuple):
    """`alpha` is the label, from 0 to 255, and `vector` a cut's, on the patch grid."""

    pixels: Pixels
    alpha: UInt8[np.ndarray, "H W"]
    tokens: Float[np.ndarray, "h w d"]
    early_tokens: Float[np.ndarray, "h w d"]
    vector: Float[np.ndarray, "h w"]


class Teacher:
    """Keeps each set of lessons in `cache`, so that a run resumes."""

    def __init__(self, config: CosegTraining, cache: Cache) -> None:
        files, self._cache = hub.locate(config.backbone), cache
        vit = load_vit(files, jnp.dtype(config.precision))
        self.backbone, self.channels, self._side = files.sha256, vit.config.width, PATCHES * vit.config.patch
        self._cosegmenter = Cosegmenter(load_config("fast", _TEACHER))
        self._describe = Program(_describe, vit, local_devices())
        self._cut = jax.jit(self._cut_towards)
        self.key = fingerprint([self.backbone, config.precision, _TEACHER])

    def labelled(self, photos: Sequence[Path], digests: Any) -> list[Lesson]:
        """The photos of one group, with the mask of what they share."""

        def lessons() -> Iterable[Lesson]:
            pixels = [resize(read_small(photo, 2 * SIDE), (SIDE, SIDE)) for photo in photos]
            features, early = zip(*self._features(pixels), strict=True)
            results = self._cosegmenter.stream(pixels, self._cosegmenter.fit(pixels, features), features)
            for square, described, early_tokens, result in zip(pixels, features, early, results, strict=True):
                coarse = np.broadcast_to(result.coarse, (PATCHES, PATCHES)).clip(1e-6, 1 - 1e-6)
                alpha, vector = _filled(result.grey_mask()), np.log(coarse / (1 - coarse))
                yield Lesson(square, alpha, np.asarray(described[0].features), early_tokens, vector)

        return self._kept(digests, lessons)

    def made(self, make: Callable[[int], Scene], numbers: range, recipe: Any) -> list[Lesson]:
        """Scenes whose masks are known, each with a cut that was biased towards its mask."""

        def lessons() -> Iterable[Lesson]:
            scenes = list(parallel_map(make, numbers))
            for (pixels, alpha), (features, early) in zip(scenes, self._features(s[0] for s in scenes), strict=True):
                vector = np.asarray(self._cut(features, pixels, resize(alpha, (PATCHES, PATCHES))))
                yield Lesson(
                    pixels, (255 * alpha.clip(0, 1)).astype(np.uint8), np.asarray(features[0].features), early, vector
                )

        return self._kept([recipe, numbers.start, numbers.stop], lessons)

    def _features(self, images: Iterable[Pixels]) -> list[tuple[PhotoFeatures, np.ndarray]]:
        return list(stream(images, on_host(lambda pixels: resize(pixels, (self._side,) * 2)), self._describe.stage))

    def _cut_towards(self, features: PhotoFeatures, pixels: Array, cover: Array) -> Float[Array, "h w"]:
        directions = unit(jnp.asarray(features.for_class.features, jnp.float32))
        seeds = stretch(directions @ (pool(directions, cover) - directions.mean((0, 1))))
        colours = jax.image.resize(pixels / 255, (*cover.shape, 3), "linear")
        return biased_cut(features.for_graph.features, seeds, self._cosegmenter.config.cut, colours).vector

    def _kept(self, inputs: Any, lessons: Callable[[], Iterable[Lesson]]) -> list[Lesson]:
        key = fingerprint([self.key, inputs])
        if (arrays := self._cache.get(key)) is None:
            self._cache.put(key, arrays := jax.tree.map(lambda *rows: np.stack(rows), *lessons())._asdict())
        return [*map(Lesson, *(arrays[name] for name in Lesson._fields), strict=True)]


def _describe(vit: ViT, images: UInt8[Array, "n H W 3"]) -> tuple[PhotoFeatures, Array]:
    output = vit(images / 255)
    for_class = Patches(output.tokens.astype(jnp.float16), class_attention(output))
    return PhotoFeatures(for_class, Patches(select_facet(output, "both"))), output.early_tokens.astype(jnp.float16)


def _filled(grey: UInt8[np.ndarray, "H W"]) -> UInt8[np.ndarray, "H W"]:
    mask = grey > 127
    holes, _ = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)
    is_false = (np.bincount(holes.ravel()) < _LARGEST_HOLE * mask.sum())[holes] & (holes > 0)
    return np.where(ndimage.binary_dilation(is_false, iterations=2), np.uint8(255), grey)
