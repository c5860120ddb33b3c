import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.linalg.eigen import lanczos, power_iteration

SIZE = 120
SEEDS = st.integers(0, 2**16)


def with_spectrum(values, seed):
    random = np.random.default_rng(seed)
    basis = np.linalg.qr(random.normal(size=(len(values),) * 2))[0]
    return basis * values @ basis.T, jnp.asarray(random.normal(size=len(values)), jnp.float32)


@functools.partial(jax.jit, static_argnums=(2, 3))
def solve(matrix, start, count, steps, deflate=None):
    return lanczos(lambda v: matrix @ v, start, count, steps, deflate)


@jax.jit
def power(matrix, start):
    return power_iteration(lambda v: matrix @ v, start)


@given(SEEDS, st.floats(0.7, 0.95))
def test_lanczos_matches_the_dense_solver(seed, decay):
    matrix, start = with_spectrum(decay ** np.arange(SIZE), seed)
    values, vectors = scipy.linalg.eigh(matrix, subset_by_index=[SIZE - 8, SIZE - 1])
    pairs = solve(matrix, start, 8, 48)
    np.testing.assert_allclose(pairs.values, values[::-1], atol=1e-5)
    np.testing.assert_allclose(pairs.vectors.T @ pairs.vectors, vectors @ vectors.T, atol=1e-4)


@given(SEEDS)
def test_reported_residuals_are_the_true_ones(seed):
    matrix, start = with_spectrum(np.linspace(-1, 1, SIZE), seed)
    values, vectors, residuals = map(np.asarray, solve(matrix, start, 4, 10))
    true = np.linalg.norm(vectors @ matrix - values[:, None] * vectors, axis=1)
    assert true.min() > 1e-3
    np.testing.assert_allclose(residuals, true, atol=1e-5)


def test_deflation_skips_a_known_vector():
    matrix, start = with_spectrum(0.8 ** np.arange(SIZE), 0)
    first = scipy.linalg.eigh(matrix)[1][:, -1]
    np.testing.assert_allclose(solve(matrix, start, 2, 40, first[None]).values, [0.8, 0.64], atol=1e-5)


def test_an_exhausted_space_ends_in_zeros():
    matrix, start = with_spectrum(np.repeat([2.0, -1.0, -3.0], SIZE // 3), 1)
    pairs = solve(matrix, start, 5, 20)
    np.testing.assert_allclose(pairs.values, [2, -1, -3, 0, 0], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(pairs.vectors, axis=1), [1, 1, 1, 0, 0], atol=1e-5)


def test_a_zero_start_finds_nothing():
    pairs = solve(np.eye(SIZE), jnp.zeros(SIZE), 3, 8)
    assert not any(np.any(field) for field in pairs)


@pytest.mark.parametrize("solver", [power, lambda matrix, start: solve(matrix, start, 1, 48)])
def test_each_member_of_a_batch_converges_at_its_own_pace(solver):
    matrices, starts = map(np.stack, zip(*(with_spectrum(r ** np.arange(SIZE), 2) for r in (0.3, 0.98)), strict=True))
    pairs = jax.vmap(solver)(matrices, starts)
    for matrix, vector in zip(matrices, pairs.vectors[:, 0], strict=True):
        assert abs(scipy.linalg.eigh(matrix)[1][:, -1] @ vector) > 0.9999


def test_power_iteration_reports_that_it_was_cut_short():
    matrix, start = with_spectrum(0.999 ** np.arange(SIZE), 3)
    assert power_iteration(lambda v: jnp.asarray(matrix) @ v, start, max_steps=5).residuals[0] > 1e-3
