"""Convolution and pooling with PyTorch's padding, in forms that also train quickly on a CPU.

XLA's CPU convolution has no use for bfloat16 instructions, and its kernel gradient is slow. Its matrix product has
neither fault, so on a CPU those cases are matrix products of shifted copies, a cache-sized chunk at a time.
In float32, the larger 3 x 3 ones are Winograd's.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.linalg import mixed_matmul, precision_for
from cbnc_jax.models import winograd
from cbnc_jax.models.layers import rounded

Padding = tuple[int, int]

_PIXELS_A_CHUNK = 2048
_NARROW = 64  # With no more output channels, making the copies takes longer than bfloat16 saves.
_kernel_init = jax.jit(nnx.initializers.he_normal(), static_argnums=1)


class Conv(nnx.Module):
    """An odd, square kernel, centred. Products read `dtype`; the weights and the result are float32."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.dilation, self.dtype = stride, dilation, jnp.dtype(dtype)
        matrix = _kernel_init(rngs.params(), (size * size * inputs, outputs))  # In four axes it compiles for seconds.
        self.kernel = nnx.Param(matrix.reshape(size, size, inputs, outputs))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Float[Array, "n H W c"]) -> Float[Array, "n h w o"]:
        y = convolve(x, self.kernel[...], self.stride, self.dilation, self.dtype)
        return y if self.bias is None else y + self.bias[None, None, None]


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def convolve(
    x: Float[Array, "n H W c"], kernel: Float[Array, "k k c o"], stride: int, dilation: int, dtype: DTypeLike
) -> Float[Array, "n h w o"]:
    reach = len(kernel) // 2

    def native(x: Array, kernel: Array) -> Array:
        return lax.conv_general_dilated(
            x.astype(dtype),
            kernel.astype(dtype),
            (stride, stride),
            [(dilation * reach, dilation * reach)] * 2,
            rhs_dilation=(dilation, dilation),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=precision_for(dtype),
        ).astype(jnp.float32)

    def by_products(x: Array, kernel: Array) -> Array:
        if not reach:
            return _correlate(x[:, ::stride, ::stride], kernel, (0, 0), dtype)
        # With each stride x stride block of pixels folded into the channels, the stride is 1.
        before = -(-reach // stride)
        kernel = jnp.pad(kernel, [(before * stride - reach, 0)] * 2 + [(0, 0)] * 2)
        kernel = jnp.moveaxis(_fold(jnp.moveaxis(kernel, 3, 0), stride), 0, 3)
        return _correlate(_fold(x, stride), kernel, (before, len(kernel) - 1 - before), dtype)

    return native(x, kernel) if dilation > 1 else lax.platform_dependent(x, kernel, cpu=by_products, default=native)


def for_inference[Model: nnx.Module](model: Model) -> Model:
    """Rounds each kernel once, in place, to what its products read, and not on every call."""
    for _, module in nnx.iter_modules(model):
        if isinstance(module, Conv):
            module.kernel = nnx.Param(jax.device_put(np.asarray(module.kernel).astype(module.dtype)))
    return model


def max_pool(x: Float[Array, "n H W c"], size: int, stride: int, padding: Padding = (0, 0)) -> Float[Array, "n h w c"]:
    """As maxima of slices, since the gradient of `reduce_window` is slow on a CPU."""
    x = jnp.pad(x, [(0, 0), padding, padding, (0, 0)], constant_values=-jnp.inf)
    for axis in (1, 2):
        last = x.shape[axis] - size + 1
        x = functools.reduce(jnp.maximum, [lax.slice_in_dim(x, i, last + i, stride, axis) for i in range(size)])
    return x


def enlarge(x: Float[Array, "n h w c"], shape: tuple[int, ...]) -> Float[Array, "n H W c"]:
    """Bilinear, between pixel centres."""
    return jax.image.resize(x, (len(x), *shape, x.shape[-1]), "bilinear")


def _fold(x: Float[Array, "n H W c"], block: int) -> Float[Array, "n h w folded"]:
    n, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, -height % block), (0, -width % block), (0, 0)])
    rows, columns = x.shape[1] // block, x.shape[2] // block
    return x.reshape(n, rows, block, columns, block, channels).swapaxes(2, 3).reshape(n, rows, columns, -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _correlate(
    x: Float[Array, "n h w c"], kernel: Float[Array, "k k c o"], padding: Padding, dtype: DTypeLike
) -> Float[Array, "n h w o"]:
    if _suits_winograd(x, kernel, padding, dtype):
        return winograd.correlate(_chunks(x), kernel).reshape(*x.shape[:3], -1)
    if len(kernel) > 1 and (dtype == jnp.float32 or kernel.shape[-1] <= _NARROW):
        x, kernel = (rounded(array, dtype).astype(jnp.float32) for array in (x, kernel))
        return lax.conv_general_dilated(x, kernel, (1, 1), [padding] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    matrix = kernel.astype(dtype).reshape(-1, kernel.shape[-1])

    def one_chunk(chunk: Array) -> Array:
        patches = _shifted(_shifted(_bits(chunk, dtype), padding, along=2), padding, along=1)
        return mixed_matmul(patches.view(dtype).reshape(-1, len(matrix)), matrix)

    return lax.map(one_chunk, _chunks(x)).reshape(*x.shape[:3], -1)


def _correlate_forward(x: Array, kernel: Array, padding: Padding, dtype: DTypeLike) -> tuple[Array, tuple]:
    return _correlate(x, kernel, padding, dtype), (x, kernel)


def _correlate_backward(padding: Padding, dtype: DTypeLike, saved: tuple, slope: Array) -> tuple[Array, Array]:
    x, kernel = saved
    by_input = _correlate(slope, kernel[::-1, ::-1].swapaxes(2, 3), padding[::-1], dtype)
    if _suits_winograd(x, kernel, padding, dtype):
        return by_input, winograd.kernel_gradient(_chunks(x), _chunks(slope))
    size, _, inputs, outputs = kernel.shape

    def add_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        # Rows of the input against columns of the slope: k copies of each give all k x k products.
        rows = _shifted(_bits(chunk[0], dtype).transpose(3, 0, 1, 2), padding, along=2, stacked_on=0)
        columns = _shifted(_bits(chunk[1], dtype), padding[::-1], along=2)
        left, right = rows.view(dtype).reshape(size * inputs, -1), columns.view(dtype).reshape(-1, size * outputs)
        return total + mixed_matmul(left, right), None

    total, _ = lax.scan(add_chunk, jnp.zeros((size * inputs, size * outputs)), (_chunks(x), _chunks(slope)))
    return by_input, total.reshape(size, inputs, size, outputs).swapaxes(1, 2)[:, ::-1]


_correlate.defvjp(_correlate_forward, _correlate_backward)


def _suits_winograd(x: Array, kernel: Array, padding: Padding, dtype: DTypeLike) -> bool:
    """With few channels or few pixels, its transforms cost more than they save."""
    is_large = min(kernel.shape[2:]) >= 32 and x[..., 0].size >= 256
    return is_large and dtype == jnp.float32 and padding == (1, 1)


def _bits(x: Array, dtype: DTypeLike) -> Array:
    """XLA widens bfloat16 even to copy it; integers it copies as they are."""
    return rounded(x, dtype).view(f"uint{8 * jnp.dtype(dtype).itemsize}")


def _shifted(x: Array, padding: Padding, along: int, stacked_on: int = -1) -> Array:
    """A copy of `x` for each shift. The barriers keep them plain memory copies, which fusing would not."""
    padded = lax.optimization_barrier(jnp.pad(x, [padding if axis == along else (0, 0) for axis in range(x.ndim)]))
    copies = [lax.slice_in_dim(padded, i, i + x.shape[along], axis=along) for i in range(sum(padding) + 1)]
    return lax.optimization_barrier(jnp.concatenate(lax.optimization_barrier(copies), stacked_on))


def _chunks(x: Float[Array, "n h w c"]) -> Float[Array, "chunks images h w c"]:
    most = max(1, _PIXELS_A_CHUNK // (x.shape[1] * x.shape[2]))
    return x.reshape(-1, max(size for size in range(1, most + 1) if len(x) % size == 0), *x.shape[1:])
