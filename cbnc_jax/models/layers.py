"""The parts that the networks here share. Products read one dtype, and accumulate in float32."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.linalg import has_bfloat16, mixed_matmul, precision_for

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# Traced once for each shape, which shortens every start-up.
kernel_init = jax.jit(nnx.initializers.lecun_normal(), static_argnums=(1, 2))


def standardised(
    images: Float[Array, "n H W 3"], mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
) -> Float[Array, "n H W 3"]:
    """RGB from 0 to 1, as a pretrained network expects it."""
    return (images - jnp.array([[[mean]]])) / jnp.array([[[std]]])


def linear(inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(
        inputs,
        outputs,
        dtype=dtype,
        param_dtype=dtype,
        precision=precision_for(dtype),
        preferred_element_type=jnp.float32,
        kernel_init=kernel_init,
        rngs=rngs,
    )


def gelu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Exact. On a CPU, `erf` is quicker than JAX's `erfc`, and even than the approximation by `tanh`."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def rounded(x: Float[Array, "*n"], dtype: DTypeLike) -> Float[Array, "*n"]:
    """`astype`. On a CPU, where XLA's own rounding to bfloat16 is slow, ties go away from zero."""
    if x.dtype != jnp.float32 or dtype != jnp.bfloat16:
        return x.astype(dtype)
    return jax.lax.platform_dependent(
        x,
        cpu=lambda x: ((x.view(jnp.uint32) + 0x8000) >> 16).astype(jnp.uint16).view(dtype),
        default=lambda x: x.astype(dtype),
    )


rounded.defjvp(lambda dtype, x, slope: (rounded(x[0], dtype), slope[0].astype(dtype)))


def attention(
    query: Float[Array, "n t heads c"],
    key: Float[Array, "n s heads c"],
    value: Float[Array, "n s heads c"],
    bias: Float[Array, "heads #t s"] | None = None,
) -> Float[Array, "n t heads c"]:
    if bias is None and _can_fuse(query):
        fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
        return jax.lax.platform_dependent(
            query, key, value, cuda=lambda *qkv: fused(*qkv).astype(jnp.float32), default=_attention
        )
    return _attention(query, key, value, bias)


def _can_fuse(query: Array) -> bool:
    """cuDNN's kernel never stores the scores. It cannot even be traced without a GPU that it supports."""
    has_gpu = jax.export.default_export_platform() == "cuda" and has_bfloat16(jax.local_devices()[0])
    return has_gpu and query.dtype == jnp.bfloat16 and query.shape[-1] == 64


def _attention(query: Array, key: Array, value: Array, bias: Array | None = None) -> Array:
    n, tokens, heads, channels = query.shape

    def one_head(inputs: tuple[Array, ...]) -> Array:
        q, k, v, *biases = inputs
        scores = sum(biases, mixed_matmul(q * channels**-0.5, k.T))
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(1, keepdims=True)))
        return mixed_matmul(rounded(weights, v.dtype), v) / weights.sum(1, keepdims=True)

    by_head = tuple(x.swapaxes(1, 2).reshape(n * heads, -1, channels) for x in (query, key, value))
    by_head += () if bias is None else (jnp.tile(bias, (n, 1, 1)),)
    # On a CPU, one head at a time keeps its scores in cache.
    mixed = jax.lax.platform_dependent(
        by_head, cpu=functools.partial(jax.lax.map, one_head), default=jax.vmap(one_head)
    )
    return mixed.reshape(n, heads, tokens, channels).swapaxes(1, 2)
