"""What every matcher returns, and how it is read.

A point is (x, y) from 0 to 1 across its image, and the centre of patch i of n lies at (i + 0.5) / n.
"""

from typing import Any, NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class Flow(NamedTuple):
    """For each patch of one image: whether the other image shows it too, and where. JAX or NumPy arrays."""

    mask: Float[Any, "*n h w"]
    field: Float[Any, "*n h w 2"]


def patch_centres(rows: int, columns: int) -> Float[np.ndarray, "rows columns 2"]:
    axes = ((np.arange(n, dtype=np.float32) + 0.5) / n for n in (columns, rows))
    return np.stack(np.meshgrid(*axes), -1)


def in_patches(shape: tuple[int, ...]) -> Float[np.ndarray, "1 1 2"]:
    """The factor that turns a map of points into patches of a grid of this shape."""
    return np.array([[shape[1::-1]]], np.float32)


def sample(values: Float[Array, "h w *c"], points: Float[Array, "*shape 2"], outside: str = "constant") -> Array:
    """Bilinear. Outside the image, zero, or with `nearest` the border's value."""
    rows, columns = points[..., 1] * values.shape[0] - 0.5, points[..., 0] * values.shape[1] - 0.5

    def one_channel(plane: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(plane, [rows, columns], order=1, mode=outside)

    return one_channel(values) if values.ndim == 2 else jax.vmap(one_channel, -1, -1)(values)


def read_at(image: np.ndarray, points: Float[np.ndarray, "h w 2"], border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """As `sample`, on the host."""
    pixels = (points * image.shape[1::-1] - 0.5).astype(np.float32)
    return cv2.remap(image, pixels, None, cv2.INTER_LINEAR, borderMode=border)


def transported(here: Flow, there: Flow) -> Float[Array, "h w"]:
    """The other image's mask, as each patch of this one finds it."""
    return sample(jnp.asarray(there.mask), jnp.asarray(here.field))


def zoom_of(flow: Flow) -> float:
    """How many times larger or smaller the shared part is in the other image, by one affine map."""
    points = np.dstack([patch_centres(*flow.mask.shape), np.ones(flow.mask.shape)]).reshape(-1, 3)
    weighted = points.T * (np.ravel(flow.mask) + 1e-6)
    areas = abs(np.linalg.det(np.linalg.solve(weighted @ points, weighted @ np.reshape(flow.field, (-1, 2)))[:2]))
    return float(np.exp(abs(np.log(areas + 1e-6)) / 2))
