"""From the correspondence graph to ranked clusters, each a detail that three or more images repeat, and their masks."""

import collections
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from cbnc_jax.io.pixels import Mask, Pixels, at_most
from cbnc_jax.refine.grabcut import cut_trimap
from cbnc_jax.segswap.discovery.details import Detail
from cbnc_jax.segswap.discovery.graph import Graph
from cbnc_jax.segswap.settings import DiscoveryConfig

_FEWEST_VERTICES = 12
_VERTICES_A_CLUSTER = 500
_LEAST_SHARE = 0.1  # An image with less of the best image's potential is an outlier.
_SAME_IMAGES = 0.75

_SIDE, _SURE, _RING, _ITERATIONS = 240, 0.6, 10 / 480, 5  # Of GrabCut.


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
    return sorted(_without_fragments(clusters), key=lambda cluster: -cluster.energy)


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


def _without_fragments(clusters: list[Cluster]) -> Iterator[Cluster]:
    """A fragment has under three images, or is a small piece of a far larger cluster that holds all of its images."""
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


def as_detail(graph: Graph, cluster: Cluster, grid: int) -> Detail:
    def outline(image: int, pixels: Pixels) -> Mask:
        return potential_mask(at_most(pixels, _SIDE), potential(graph, cluster, image, grid))

    return Detail(cluster.energy, len(cluster.vertices), cluster.images, outline)


def potential(graph: Graph, cluster: Cluster, image: int, grid: int) -> Float[np.ndarray, "grid grid"]:
    """For each patch of an image, the sum of the cluster's eigenvector over the matches that end there."""
    vertex, end = np.nonzero(graph.images[cluster.vertices] == image)
    x, y = graph.points[cluster.vertices[vertex], end].T
    return np.histogram2d(y, x, grid, [(0, 1)] * 2, weights=cluster.vector[vertex])[0].astype(np.float32)


def potential_mask(pixels: UInt8[np.ndarray, "H W 3"], values: Float[np.ndarray, "h w"]) -> Bool[np.ndarray, "H W"]:
    """GrabCut, sure of the highest potential and free to drop the rest."""
    # Vertices are thinned out, so the patches between them are filled in.
    values = cv2.resize(cv2.morphologyEx(values, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)), pixels.shape[1::-1])
    inside = (values > 0).view(np.uint8)
    ring = cv2.dilate(inside, np.ones((max(2, round(_RING * max(inside.shape))),) * 2, np.uint8))
    choices = [values > _SURE * values.max(), inside > 0, ring > 0], [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD]
    return cut_trimap(pixels, np.select(*choices, cv2.GC_BGD).astype(np.uint8), _ITERATIONS) > 0
