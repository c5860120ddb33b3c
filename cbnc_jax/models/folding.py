"""Grids of patches in any proportions, folded row by row into one square, so that one compiled program serves all.

A `Grid` holds the true rows and columns. The few places that are left over in the square repeat its first patches.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped, UInt8

Grid = Int[Array | np.ndarray, "2"]

LONGEST = 2  # In sides of the square. A photo that is more than four times as long as wide is squeezed to that.


def grid_for(shape: tuple[int, ...], side: int) -> Int[np.ndarray, "2"]:
    """Near the proportions of `shape`, and wasting little of the square."""
    return np.array(_best_grid(shape[0] / shape[1], side), np.int32)


@functools.lru_cache(4096)
def _best_grid(tallness: float, side: int) -> tuple[int, int]:
    def misfit(grid: tuple[int, int]) -> float:
        return abs(math.log(grid[1] / grid[0] * tallness)) + 2 * (1 - math.prod(grid) / side**2)

    return min(((rows, side**2 // rows) for rows in range(math.ceil(side / LONGEST), LONGEST * side + 1)), key=misfit)


def fold_pixels(pixels: UInt8[np.ndarray, "H W 3"], patch: int, side: int) -> UInt8[np.ndarray, "S S 3"]:
    strips = pixels.reshape(-1, patch * 3)  # Each is one row of one patch.
    return strips.take(_folded_order(len(pixels) // patch, pixels.shape[1] // patch, patch, side), 0).reshape(
        side * patch, -1, 3
    )


@functools.lru_cache(256)
def _folded_order(rows: int, columns: int, patch: int, side: int) -> Int[np.ndarray, "strips"]:
    by_patch = np.arange(rows * patch * columns).reshape(rows, patch, columns).swapaxes(1, 2)
    return np.resize(by_patch, (side, side, patch)).swapaxes(1, 2).ravel()


def unfolded(values: Shaped[np.ndarray, "h w *c"], grid: Grid) -> Shaped[np.ndarray, "rows columns *c"]:
    """On the host, where shapes may vary."""
    rows, columns = np.asarray(grid).tolist()
    return values.reshape(-1, *values.shape[2:])[: rows * columns].reshape(rows, columns, *values.shape[2:])


def places(grid: Grid, square: tuple[int, ...]) -> tuple[Int[Array, "h w"], Int[Array, "h w"]]:
    """The true row and column of each patch."""
    grid = jnp.asarray(grid, jnp.int32)
    # As `divmod`, without its care for signs, which XLA would compile into every kernel that reads these.
    index = jax.lax.rem(jnp.arange(math.prod(square), dtype=grid.dtype).reshape(square), grid[0] * grid[1])
    return jax.lax.div(index, grid[1]), jax.lax.rem(index, grid[1])


def read_at(values: Shaped[Array, "h w *c"], grid: Grid, rows: Array, columns: Array) -> Array:
    """The patches at these true places. Outside the grid, the nearest."""
    index = jnp.clip(rows, 0, grid[0] - 1) * grid[1] + jnp.clip(columns, 0, grid[1] - 1)
    return jnp.take(values.reshape(-1, *values.shape[2:]), index, 0, mode="clip")


def as_image(values: Float[Array, "h w"], grid: Grid, shape: tuple[int, ...]) -> Float[Array, "H W"]:
    """Bicubic."""
    canvas = read_at(values, grid, *jnp.indices([LONGEST * side + 4 for side in values.shape], jnp.int32) - 2)
    scale = jnp.array(shape, jnp.float32) / jnp.asarray(grid, jnp.float32)
    return jax.image.scale_and_translate(canvas, shape, (0, 1), scale, -2 * scale, "cubic", antialias=False)


def as_patches(image: Float[Array, "H W *c"], grid: Grid, square: tuple[int, ...]) -> Float[Array, "h w *c"]:
    """Bilinear, and antialiased."""
    scale = jnp.asarray(grid, jnp.float32) / jnp.array(image.shape[:2], jnp.float32)
    canvas = (*(LONGEST * side for side in square), *image.shape[2:])
    return jax.image.scale_and_translate(image, canvas, (0, 1), scale, 0 * scale, "linear")[places(grid, square)]
