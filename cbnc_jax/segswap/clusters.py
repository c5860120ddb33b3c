"""From the correspondence graph to ranked clusters, each a detail that three or more images repeat."""

import collections
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from cbnc_jax.segswap.graph import Graph
from cbnc_jax.segswap.settings import DiscoveryConfig

_FEWEST_VERTICES = 12
_VERTICES_A_CLUSTER = 500
_LEAST_SHARE = 0.1  # An image with less of the best image's potential is a stray.
_SAME_IMAGES = 0.75


class Cluster(NamedTuple):
    """`images` holds the one with most matches first. `vector` is the leading eigenvector of its part of the graph."""

    energy: float
    images: list[int]
    vertices: Int[np.ndarray, " v"]
    vector: Float[np.ndarray, " v"]


def find_clusters(graph: Graph, config: DiscoveryConfig) -> list[Cluster]:
    """Highest energy first. Each connected part is solved alone, or the strongest would take every eigenvector."""
    clusters = []
    for part in _members(connected_components(graph.edges, directed=False)[1]):
        edges = graph.edges[part][:, part]
        count = min(config.clusters, -(-len(part) // _VERTICES_A_CLUSTER))
        labels = _spectral_labels(edges, count, config.eigenvectors) if count > 1 else np.zeros(len(part), int)
        for members in _members(_merged(labels, graph.images[part], edges)):
            inner = edges[members][:, members]
            clusters.append(
                Cluster(
                    float(inner.sum()) / len(members),
                    _main_images(graph.images[part[members]], inner.sum(1)),
                    part[members],
                    np.abs(leading_eigenvectors(inner, 1)[0]),
                )
            )
    return sorted(_without_scraps(clusters), key=lambda cluster: -cluster.energy)


def leading_eigenvectors(matrix: sparse.csr_array, count: int) -> Float[np.ndarray, "count n"]:
    """By ARPACK. Every graph has another size, and under `jit` each would need a program of its own, or padding."""
    size = matrix.shape[0]
    # The shift changes no eigenvector, and spares ARPACK a matrix of zeros.
    shifted = LinearOperator(matrix.shape, lambda vector: matrix @ vector + vector, dtype=matrix.dtype)
    start = np.random.default_rng(0).uniform(0.5, 1, size).astype(matrix.dtype)
    return eigsh(shifted, min(count, size - 2), which="LA", v0=start, tol=1e-3)[1].T[::-1]


def _spectral_labels(edges: sparse.csr_array, count: int, eigenvectors: int) -> Int[np.ndarray, " v"]:
    embedding = leading_eigenvectors(edges, eigenvectors).T.astype(float)
    # The vectors are concentrated on the densest places; directions say where the other vertices belong.
    embedding /= np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-30
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # An empty cluster does no harm.
        return kmeans2(embedding, count, minit="points", seed=0)[1]


def _merged(labels: Int[np.ndarray, " v"], images: Int[np.ndarray, "v 2"], edges: sparse.csr_array) -> np.ndarray:
    """K-means cuts a large detail into pieces. Each joins the strongest piece that lies in the same images.

    Joining is not passed on, or a piece that straddles two details would weld them together.
    """
    degrees, leaders, joined = edges.sum(1), dict[int, set[int]](), labels.copy()
    for label in np.argsort(-np.bincount(labels, degrees)):
        if (own := labels == label).any():
            seen = set(_main_images(images[own], degrees[own]))
            alike = (leader for leader, held in leaders.items() if len(seen & held) >= _SAME_IMAGES * len(seen))
            joined[own] = leader = next(alike, label)
            leaders.setdefault(leader, seen)
    return joined


def _without_scraps(clusters: list[Cluster]) -> Iterator[Cluster]:
    """A scrap has under three images, or is an island off a far larger cluster that holds all of its images."""
    holding: dict[int, list[Cluster]] = collections.defaultdict(list)
    for cluster in sorted(clusters, key=lambda cluster: -len(cluster.vertices)):
        larger = (other for other in holding[cluster.images[0]] if len(other.vertices) > 10 * len(cluster.vertices))
        if len(cluster.images) >= 3 and not any(set(cluster.images) <= set(other.images) for other in larger):
            for image in cluster.images:
                holding[image].append(cluster)
            yield cluster


def _main_images(images: Int[np.ndarray, "v 2"], degrees: Float[np.ndarray, " v"]) -> list[int]:
    present, which, counts = np.unique(images.ravel(), return_inverse=True, return_counts=True)
    strengths = np.bincount(which, np.repeat(degrees, 2))
    order = np.argsort(-counts, kind="stable")
    return present[order][strengths[order] >= _LEAST_SHARE * strengths.max(initial=0)].tolist()


def _members(labels: Int[np.ndarray, " v"]) -> Iterator[Int[np.ndarray, " m"]]:
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    ends = np.cumsum(sizes)
    return (order[ends[label] - sizes[label] : ends[label]] for label in np.flatnonzero(sizes >= _FEWEST_VERTICES))
