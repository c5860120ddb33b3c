"""The correspondence graph: a vertex is a match between two images, and an edge says that two matches close a cycle."""

import collections
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.spatial.distance import cdist

from cbnc_jax.segswap.fields import Flow, patch_centres, read_at
from cbnc_jax.segswap.settings import DiscoveryConfig

# The flow from the first image to the second; a pair is there in both orders.
Flows = Mapping[tuple[int, int], Flow]

_WEAKEST_EDGE = 0.04


class Graph(NamedTuple):
    """Each vertex has two ends: an image, and a point in it from 0 to 1."""

    images: Int[np.ndarray, "v 2"]
    points: Float[np.ndarray, "v 2 2"]
    edges: sparse.csr_array


class _Matches(NamedTuple):
    first: int
    ends: dict[int, Float[np.ndarray, "v 2"]]
    weights: Float[np.ndarray, " v"]


def correspondence_graph(flows: Flows, pairs: list[tuple[int, int]], config: DiscoveryConfig) -> Graph:
    """Vertices come from `pairs`; any pair in `flows` may close a cycle."""
    by_image: dict[int, list[tuple[int, _Matches]]] = collections.defaultdict(list)
    images, points, count = [np.zeros((0, 2), int)], [np.zeros((0, 2, 2), np.float32)], 0
    for pair in pairs:
        if matches := _vertices(flows, pair, count, config):
            count += len(matches.weights)
            images.append(np.tile(list(matches.ends), (len(matches.weights), 1)))
            points.append(np.stack(list(matches.ends.values()), 1))
            for image, partner in (pair, pair[::-1]):
                by_image[image].append((partner, matches))
    half = _edges(flows, by_image, count, config.sigma)
    return Graph(np.concatenate(images), np.concatenate(points), half + half.T)


def _edges(
    flows: Flows, by_image: Mapping[int, list[tuple[int, _Matches]]], count: int, sigma: float
) -> sparse.csr_array:
    """Each in one direction only. `by_image` lists an image's partners, with the matches that lead to them."""
    rows, columns, values = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
    for shared, partners in by_image.items():
        for (j, one), (k, other) in itertools.combinations(partners, 2):
            if (j, k) in flows:
                block = _consistency(flows, shared, j, k, one, other, sigma)
                row, column = np.nonzero(block > _WEAKEST_EDGE)
                rows.append((one.first + row).astype(np.int32))
                columns.append((other.first + column).astype(np.int32))
                values.append(block[row, column].astype(np.float32))
    return sparse.csr_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))), (count, count))


def _vertices(flows: Flows, pair: tuple[int, int], first: int, config: DiscoveryConfig) -> _Matches | None:
    """From the direction with more confident patches, which sees the detail larger."""
    counts = {order: np.count_nonzero(flows[order].mask > config.tau) for order in (pair, pair[::-1])}
    if not all(counts.values()):
        return None
    i, j = max(counts, key=counts.__getitem__)
    mask, field = (np.asarray(part, np.float32) for part in flows[i, j])
    patches = np.flatnonzero(mask > config.tau)
    # In the order of an R2 sequence, whose every prefix is spread evenly.
    row, column = np.divmod(patches, mask.shape[1])
    patches = patches[np.argsort((0.7548776662 * column + 0.5698402910 * row) % 1)[: config.vertices]]
    ends = {i: patch_centres(*mask.shape).reshape(-1, 2)[patches], j: field.reshape(-1, 2)[patches]}
    # Each vertex stands for those that were thinned out, or a large detail would have less energy than a small one.
    return _Matches(first, ends, mask.ravel()[patches] * float(counts[i, j] / len(patches)) ** 0.5)


def _consistency(
    flows: Flows, shared: int, j: int, k: int, one: _Matches, other: _Matches, sigma: float
) -> Float[np.ndarray, "u v"]:
    """Two matches agree if they start close in the shared image, and the third pair joins their other ends."""

    def near(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.exp(cdist(a, b) * (-len(flows[j, k].mask) / sigma))

    def carried(start: int, end: int, matches: _Matches) -> np.ndarray:
        field = np.asarray(flows[start, end].field, np.float32)
        return read_at(field, matches.ends[start][None], cv2.BORDER_REPLICATE)[0]

    cycle = near(carried(j, k, one), other.ends[k]) + near(one.ends[j], carried(k, j, other))
    return np.outer(one.weights, other.weights) * near(one.ends[shared], other.ends[shared]) * cycle / 2
