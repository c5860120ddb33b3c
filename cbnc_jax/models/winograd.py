"""3 x 3 convolution in a quarter of the multiplications, by Winograd's F(4, 3) (Lavin and Gray).

A tile of 6 x 6 pixels and a kernel are each turned into 36 values, whose products turn back into 4 x 4 outputs.
Every step is a matrix product, which is what XLA does well on a CPU. It rounds too much for bfloat16.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

SIDE = 4  # Of a tile's output.
_POINTS = (0, 1, -1, 0.5, -2)  # These round less than the usual 2 and -2.


def _values_at_points(coefficients: int) -> np.ndarray:
    """Of a polynomial in two variables. The last point is infinity."""
    along_one = np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])
    return np.kron(along_one, along_one)


_OF_KERNEL, _OF_OUTPUT = (_values_at_points(side).astype(np.float32) for side in (3, SIDE))
_OF_INPUT = np.linalg.inv(_values_at_points(SIDE + 2)).T.round(12).astype(np.float32)


def correlate(chunks: Float[Array, "m n H W c"], kernel: Float[Array, "3 3 c o"]) -> Float[Array, "m n H W o"]:
    """Padded by one pixel."""
    weights = _transformed(_OF_KERNEL, kernel.reshape(9, *kernel.shape[2:]))

    def one_chunk(x: Array) -> Array:
        n, height, width, _ = x.shape
        tiles = _transformed(_OF_OUTPUT.T, _transformed(_OF_INPUT, _tiles(x, 1)) @ weights)
        y = tiles.reshape(SIDE, SIDE, n, -(-height // SIDE), -1, tiles.shape[-1]).transpose(2, 3, 0, 4, 1, 5)
        return y.reshape(n, y.shape[1] * SIDE, -1, y.shape[-1])[:, :height, :width]

    return lax.map(one_chunk, chunks)


def kernel_gradient(chunks: Float[Array, "m n H W c"], slopes: Float[Array, "m n H W o"]) -> Float[Array, "3 3 c o"]:
    def add_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        x, slope = _transformed(_OF_INPUT, _tiles(chunk[0], 1)), _transformed(_OF_OUTPUT, _tiles(chunk[1], 0))
        return total + lax.optimization_barrier(x.mT) @ slope, None

    channels = chunks.shape[-1], slopes.shape[-1]
    total, _ = lax.scan(add_chunk, jnp.zeros((len(_OF_INPUT), *channels)), (chunks, slopes))
    return _transformed(_OF_KERNEL.T, total).reshape(3, 3, *channels)


def _transformed(matrix: Float[np.ndarray, "to from"], x: Float[Array, "from a b"]) -> Float[Array, "to a b"]:
    return (matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def _tiles(x: Float[Array, "n H W c"], margin: int) -> Float[Array, "pixels tiles c"]:
    _, height, width, channels = x.shape
    padding = [(0, 0), *((margin, margin + -size % SIDE) for size in (height, width)), (0, 0)]
    padded, places = lax.optimization_barrier(jnp.pad(x, padding)), np.ndindex((SIDE + 2 * margin,) * 2)
    pixels = [padded[:, row : row + height : SIDE, column : column + width : SIDE] for row, column in places]
    return jnp.stack(pixels).reshape(len(pixels), -1, channels)
