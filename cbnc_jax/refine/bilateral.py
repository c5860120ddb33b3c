"""The fast bilateral solver (Barron and Poole): the map nearest to a target that is smooth where the colour is."""

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy import sparse
from scipy.sparse.linalg import cg

_SPACING = np.array([16, 16, 16, 8, 8])  # Rows, columns, luma, and the two chromas.
_SMOOTHNESS, _CONFIDENCE, _STEPS = 256.0, 0.999, 25


def bilateral_solve(pixels: UInt8[np.ndarray, "H W 3"], target: Float[np.ndarray, "H W"]) -> Float[np.ndarray, "H W"]:
    vertex, blur = bilateral_grid(pixels)
    counts = np.bincount(vertex).astype(float)
    # A scaling that makes the blur bistochastic, so that a constant map costs nothing.
    scaling = np.ones_like(counts)
    for _ in range(10):
        scaling = np.sqrt(scaling * counts / (blur @ scaling))
    affinity = sparse.diags_array(scaling) @ blur @ sparse.diags_array(scaling)
    system = _SMOOTHNESS * (sparse.diags_array(affinity.sum(1)) - affinity) + sparse.diags_array(_CONFIDENCE * counts)
    sums = np.bincount(vertex, target.ravel())
    jacobi = sparse.diags_array(1 / system.diagonal())
    solution, _ = cg(system, _CONFIDENCE * sums, sums / counts, maxiter=_STEPS, M=jacobi)
    return solution[vertex].reshape(target.shape).astype(np.float32)


def bilateral_grid(pixels: UInt8[np.ndarray, "H W 3"]) -> tuple[Int[np.ndarray, " pixels"], sparse.csr_array]:
    """Each pixel's vertex in the grid of position and colour, and a [1, 2, 1] blur along each of its five axes."""
    colours = cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)
    places = np.dstack([*np.indices(pixels.shape[:2]), colours]).reshape(-1, 5) // _SPACING
    strides = np.cumprod([1, *places.max(0)[:-1] + 2])  # With a gap, so that no axis wraps into the next.
    codes, vertex = np.unique(places @ strides, return_inverse=True)
    following = np.searchsorted(codes, wanted := codes + strides[:, None]).clip(max=len(codes) - 1)
    found = codes[following] == wanted
    links = sparse.csr_array((np.ones(found.sum()), (found.nonzero()[1], following[found])), (len(codes),) * 2)
    return vertex, 2 * len(strides) * sparse.eye_array(len(codes), format="csr") + links + links.T
