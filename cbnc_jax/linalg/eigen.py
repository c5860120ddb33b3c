"""The largest eigenpairs of a symmetric operator. Both solvers work under `jit` and `vmap`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.linalg import TINY, exact_matmul, unit

MatVec = Callable[[Float[Array, "n"]], Float[Array, "n"]]

# What is left of a vector after orthogonalisation is rounding noise below this share of its length.
_NOISE = 1e-5


class Eigenpairs(NamedTuple):
    """Largest first. A residual is the length of `A v - value * v`."""

    values: Float[Array, "k"]
    vectors: Float[Array, "k n"]
    residuals: Float[Array, "k"]


def power_iteration(
    matvec: MatVec, start: Float[Array, "n"], tolerance: float = 1e-5, max_steps: int = 10_000
) -> Eigenpairs:
    """The first eigenpair of a positive semi-definite operator, to a residual of `tolerance` times its value."""

    def measure(vector: Array) -> tuple[Eigenpairs, Array]:
        image = matvec(vector)
        value = jnp.sum(vector * image)
        return Eigenpairs(value[None], vector[None], jnp.linalg.norm(image - value * vector)[None]), image

    def unfinished(state: tuple[Array, Eigenpairs, Array]) -> Array:
        step, pair, _ = state
        return (step < max_steps) & (pair.residuals[0] > tolerance * pair.values[0])

    def advance(state: tuple[Array, Eigenpairs, Array]) -> tuple[Array, Eigenpairs, Array]:
        step, _, image = state
        return step + 1, *measure(unit(image))

    return jax.lax.while_loop(unfinished, advance, (jnp.zeros((), int), *measure(unit(start))))[1]


def lanczos(
    matvec: MatVec, start: Float[Array, "n"], count: int, steps: int, deflate: Float[Array, "m n"] | None = None
) -> Eigenpairs:
    """The `count` largest Ritz pairs after `steps` steps, with full reorthogonalisation.

    The search stays orthogonal to the orthonormal rows of `deflate`. It sees only what `start` reaches: a repeated
    eigenvalue appears once, with the part of `start` that lies in its eigenspace. Once that space is exhausted, the
    remaining pairs are zero.
    """
    size = len(start)
    known = jnp.zeros((0, size), start.dtype) if deflate is None else deflate

    def orthogonalise(vector: Array, basis: Array, scale: Array) -> tuple[Array, Array]:
        for _ in range(2):  # One pass loses orthogonality in float32; two are enough.
            vector -= exact_matmul(exact_matmul(basis, vector), basis)
        length = jnp.linalg.norm(vector)
        length = jnp.where(length > _NOISE * scale, length, 0)
        return jnp.where(length > 0, vector / jnp.maximum(length, TINY), 0), length

    def step(state: tuple[Array, Array, Array], row: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, Array]]:
        basis, vector, scale = state
        basis = basis.at[row].set(vector)
        image = matvec(vector)
        scale = jnp.maximum(scale, jnp.linalg.norm(image))
        following, length = orthogonalise(image, basis, scale)
        return (basis, following, scale), (jnp.sum(vector * image), length)

    first, _ = orthogonalise(start, known, jnp.linalg.norm(start))
    basis = jnp.concatenate([known, jnp.zeros((steps, size), start.dtype)])
    state = (basis, first, jnp.zeros((), start.dtype))
    state, coefficients = jax.lax.scan(step, state, jnp.arange(len(known), len(basis)))
    basis, (diagonal, lengths) = state[0][len(known) :], coefficients

    # Steps past exhaustion get a value below the whole spectrum, so that they sort last.
    used = jnp.any(basis != 0, axis=1)
    floor = -2 * (jnp.abs(diagonal).max() + 2 * lengths.max()) - TINY
    tridiagonal = jnp.diag(jnp.where(used, diagonal, floor)) + jnp.diag(lengths[:-1], 1) + jnp.diag(lengths[:-1], -1)
    values, mixtures = _eigh(tridiagonal)
    values, mixtures = values[::-1][:count], mixtures.T[::-1][:count]
    values = jnp.where(used[:count], values, 0)
    return Eigenpairs(values, exact_matmul(mixtures, basis), jnp.abs(lengths[-1] * mixtures[:, -1]))


def _eigh(matrix: Float[Array, "m m"]) -> tuple[Array, Array]:
    """On a CPU, a batched `eigh` waits for the thread pool that it runs on, so two at once can deadlock."""
    one_at_a_time = jax.custom_batching.sequential_vmap(lambda one: jnp.linalg.eigh(one))
    return jax.lax.platform_dependent(matrix, cpu=one_at_a_time, default=jnp.linalg.eigh)
