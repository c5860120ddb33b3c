"""Linear algebra that knows nothing of images. Here, the arithmetic that stays float32 on every device."""

from pathlib import Path
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.errors import UsageError

TINY = 1e-30

_CPU_INFO = Path("/proc/cpuinfo")


def exact_matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """GPUs and TPUs round a plain `@` to as few as 8 bits, enough to flip the sign of a small eigenvalue."""
    return jnp.matmul(a, b, precision="highest")


def unit(vectors: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Scales the last axis to length one. Zero stays zero."""
    return vectors / jnp.sqrt(jnp.square(vectors).sum(-1, keepdims=True) + TINY)


def precision_for(dtype: DTypeLike) -> str | None:
    """Accelerators round float32 products down unless told not to."""
    return "highest" if dtype == jnp.float32 else None


def has_bfloat16(device: jax.Device) -> bool:
    """Whether it has instructions for products of that type that XLA is known to use."""
    if device.platform == "cpu":
        return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
    return not getattr(device, "compute_capability", "").startswith(("5.", "6.", "7."))  # NVIDIA's, before Ampere.


def mixed_matmul(a: Array, b: Array) -> Array:
    """Reads its inputs as they are, and accumulates in float32: the fastest product that a CPU has for bfloat16."""
    return jnp.matmul(a, b, precision=precision_for(a.dtype), preferred_element_type=jnp.float32)


def no_gradient[Tree](values: Tree, why: str) -> Tree:
    """The same values. Differentiating through them raises an error, where JAX would give zeros or an obscure one."""

    def refuse(*_: object) -> NoReturn:
        raise UsageError(why)

    identity = jax.custom_jvp(lambda tree: tree)
    identity.defjvp(refuse)
    return identity(values)
