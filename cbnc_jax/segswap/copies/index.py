"""The keypoints of many images, and for each keypoint of another the few that look most like it."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import faiss
import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from cbnc_jax.segswap.copies.texture import Texture, mirrored

_EXACT_UP_TO = 8  # Images.
_LEARNT_FROM, _PROBES = 60, 4


class Matches(NamedTuple):
    """A keypoint `here` looks like one `there`, in another `image`. Steps from it are turned and scaled by `turn`."""

    image: Int[np.ndarray, " m"]
    is_mirrored: Bool[np.ndarray, " m"]
    here: Complex[np.ndarray, " m"]
    there: Complex[np.ndarray, " m"]
    turn: Complex[np.ndarray, " m"]
    weight: Float[np.ndarray, " m"]

    def only(self, which: np.ndarray) -> "Matches":
        return Matches(*(column[which] for column in self))


class Index:
    """Of `textures(0)` to `textures(count - 1)`. It is built for the first search, and keeps 48 bytes a keypoint."""

    def __init__(self, textures: Callable[[int], Texture], count: int) -> None:
        self.textures, self._count, self._lock = textures, count, threading.Lock()
        self._codes: Any = None

    def _build(self) -> None:
        codes = faiss.IndexFlatL2(128) if self._count <= _EXACT_UP_TO else _trained(self.textures, self._count)
        places, axes = [], []
        for texture in map(self.textures, range(self._count)):
            codes.add(texture.codes.astype(np.float32))
            places.append(texture.places)
            axes.append(texture.axes)
        self._starts = np.cumsum([0, *map(len, places)])
        self._places, self._axes, self._codes = np.concatenate(places), np.concatenate(axes), codes

    def matches(self, texture: Texture, neighbours: int, but: int = -1) -> Matches:
        """In all images `but` that one. A match weighs as much as it is nearer than the last of the `neighbours`."""
        faiss.omp_set_num_threads(1)  # Callers have a thread for each core.
        with self._lock:
            if self._codes is None:
                self._build()
        codes = np.concatenate([texture.codes, mirrored(texture.codes)], dtype=np.float32)
        distances, found = self._codes.search(codes, neighbours + 1)
        last = distances.max(1, keepdims=True, initial=1, where=found >= 0)
        images = np.searchsorted(self._starts, found, "right") - 1
        is_crowd = distances[:, :1] == distances[:, -1:]  # Of identical images, none of which is nearer than the last.
        row, column = np.nonzero((found >= 0) & (images != but) & ((distances < last) | is_crowd))
        (is_mirrored, own), other = np.divmod(row, max(1, len(texture.codes))), found[row, column]
        turn = self._axes[other] / np.where(is_mirrored, texture.axes[own].conj(), texture.axes[own])
        weight = 1 - np.sqrt(distances[row, column].clip(0) / last[row, 0])
        return Matches(images[row, column], is_mirrored > 0, texture.places[own], self._places[other], turn, weight)


def _trained(textures: Callable[[int], Texture], count: int) -> faiss.Index:
    """Inverted lists of product codes. Their number grows with the root of the collection, and so does a search."""
    sample = np.concatenate([textures(n).codes for n in range(0, count, -(-count // _LEARNT_FROM))], dtype=np.float32)
    lists = min(int(60 * count**0.5), len(sample) // 40)
    if lists < 32:
        return faiss.IndexFlatL2(128)
    index = faiss.index_factory(128, f"PCA48,IVF{lists},PQ48x4fs")
    inverted = faiss.extract_index_ivf(index)
    inverted.cp.niter, inverted.nprobe = 5, _PROBES
    index.train(sample)
    return index
