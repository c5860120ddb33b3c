"""From a cluster to its mask in each of its images."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from cbnc_jax.refine.grabcut import cut_trimap
from cbnc_jax.segswap.clusters import Cluster
from cbnc_jax.segswap.graph import Graph

_SURE, _RING, _ITERATIONS = 0.6, 10 / 480, 5


def potential(graph: Graph, cluster: Cluster, image: int, grid: int) -> Float[np.ndarray, "grid grid"]:
    """For each cell of an image, the sum of the cluster's eigenvector over the matches that end there."""
    vertex, end = np.nonzero(graph.images[cluster.vertices] == image)
    x, y = graph.points[cluster.vertices[vertex], end].T
    return np.histogram2d(y, x, grid, [(0, 1)] * 2, weights=cluster.vector[vertex])[0].astype(np.float32)


def potential_mask(pixels: UInt8[np.ndarray, "H W 3"], values: Float[np.ndarray, "h w"]) -> Bool[np.ndarray, "H W"]:
    """GrabCut, sure of the highest potential and free to drop the rest."""
    # Vertices are thinned out, so the cells between them are filled in.
    values = cv2.resize(cv2.morphologyEx(values, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)), pixels.shape[1::-1])
    inside = (values > 0).view(np.uint8)
    ring = cv2.dilate(inside, np.ones((max(2, round(_RING * max(inside.shape))),) * 2, np.uint8))
    choices = [values > _SURE * values.max(), inside > 0, ring > 0], [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD]
    return cut_trimap(pixels, np.select(*choices, cv2.GC_BGD).astype(np.uint8), _ITERATIONS) > 0
