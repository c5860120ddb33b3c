"""Numbered synthetic pairs, as features. A pair depends on its number and the seed alone."""

import collections
import contextlib
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from cbnc_jax.errors import CbncError, ImageError, log
from cbnc_jax.features.descriptors import Describer, PatchFeatures
from cbnc_jax.io.collection import collect
from cbnc_jax.io.images import read_small
from cbnc_jax.io.pixels import Pixels
from cbnc_jax.segswap.fields import Flow
from cbnc_jax.segswap.synthesis.pasting import Pasted, paste, prepare_source
from cbnc_jax.segswap.synthesis.restyle import adain_restyle, repaint
from cbnc_jax.segswap.synthesis.segments import Annotated
from cbnc_jax.store.cache import Cache
from train.segswap.settings import PairConfig

_ATTEMPTS = 200


class TrainingPair(NamedTuple):
    """`photos` numbers the source and the background, so that a mismatched pair that shares one can be told."""

    a: PatchFeatures
    b: PatchFeatures
    truth_a: Flow
    truth_b: Flow
    photos: np.ndarray


class Composition(NamedTuple):
    pixels: Pixels
    pasted: list[Pasted]
    photos: list[tuple[int, int]]


class Pairs:
    def __init__(
        self,
        photos: Sequence[Annotated],
        config: PairConfig,
        describer: Describer,
        seed: int,
        cache: Cache | None = None,
    ) -> None:
        self.photos, self.config, self.describer, self._seed, self._cache = photos, config, describer, seed, cache
        self._restyle = adain_restyle(Path(config.adain).expanduser()) if config.adain else repaint
        styles = collect(Path(config.styles).expanduser()) if config.styles else None
        self._styles = [styles.root / path for path in styles.paths] if styles else [photo.file for photo in photos]
        holders: dict[Hashable, list[int]] = collections.defaultdict(list)
        for number, photo in enumerate(photos):
            for category in photo.categories:
                holders[category].append(number)
        self._holders = sorted(holders.items())
        self._unreadable: set[Path] = set()

    def __getitem__(self, index: int) -> TrainingPair:
        number, use = divmod(index, self.config.uses)
        # A tensor is named by its pair and its place in it. The source's features stand once, under the first pair.
        if self._cache and (stored := self._cache.get(str(number), *(f"{use * bool(i)}.{i}" for i in range(7)))):
            a, b, *truths, photos = stored.values()
            return TrainingPair(a, b, Flow(*truths[:2]), Flow(*truths[2:]), photos)
        scene = self.scene(number)
        a, *bs = (d.cells for d in self.describer([scene.pixels, *(pasted.pixels for pasted in scene.pasted)]))
        parts = zip(bs, scene.pasted, np.array(scene.photos, np.int32), strict=True)
        pairs = [TrainingPair(a, b, pasted.source, pasted.target, photos) for b, pasted, photos in parts]
        if self._cache:
            leaves = (((n, i), x) for n, pair in enumerate(pairs) for i, x in enumerate(jax.tree.leaves(pair)))
            self._cache.put(str(number), {f"{n}.{i}": x for (n, i), x in leaves if i or not n})
        return pairs[use]

    def scene(self, number: int) -> Composition:
        """A source image, and `uses` others that received its segments."""
        rng = np.random.default_rng([self._seed, 3, number])
        for _ in range(_ATTEMPTS if self._holders else 0):
            with contextlib.suppress(ImageError):
                if scene := self._attempt(rng):
                    return scene
        raise CbncError("no pair can be made; that needs segments of 1% of a photo or more, in two or more categories")

    def _attempt(self, rng: np.random.Generator) -> Composition | None:
        config, size = self.config, self.describer.config.size
        category, holders = self._holders[rng.integers(len(self._holders))]
        origin = holders[rng.integers(len(holders))]
        pixels = self._read(self.photos[origin].file)
        segments = self.photos[origin].segments(pixels.shape[:2])
        # In a random order, with the drawn category first, and then other categories before more of the same.
        segments = sorted((segments[i] for i in rng.permutation(len(segments))), key=lambda each: each[0] != category)
        if not segments or segments[0][0] != category:
            return None
        chosen = [segments[0][1], segments[-1][1]][: 1 + (len(segments) > 1 and rng.random() < config.two_objects)]
        source = prepare_source(pixels, chosen, size, rng)
        scene = Composition(self._styled(source.pixels, rng), [], [])
        for _ in range(5 * config.uses):
            other = int(rng.integers(len(self.photos)))
            if category in self.photos[other].categories:
                continue
            background, bend = self._read(self.photos[other].file), rng.random() < config.bend
            if pasted := paste(source, background, self.describer.grid, rng, config.poisson, bend):
                scene.pasted.append(pasted._replace(pixels=self._styled(pasted.pixels, rng)))
                scene.photos.append((origin, other))
            if len(scene.pasted) == config.uses:
                return scene
        return None

    def _styled(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        if rng.random() >= self.config.restyle:
            return pixels
        return self._restyle(pixels, self._read(self._styles[rng.integers(len(self._styles))]), rng)

    def _read(self, file: Path) -> Pixels:
        try:
            return read_small(file, 640)
        except ImageError as error:
            if file not in self._unreadable:
                self._unreadable.add(file)
                log.warning("Left out %s", error)
            raise
