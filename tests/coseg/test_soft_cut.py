import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax import PRESETS, CbncError, CutConfig, biased_cut, soft_biased_cut
from tests.helpers import assert_close


def problem(seed):
    rng = np.random.default_rng(seed)
    features = 0.3 * rng.normal(size=(6, 7, 8)) + np.eye(8)[(np.indices((6, 7))[1] > 2).astype(int)]
    return features, rng.random((6, 7)), rng.normal(size=(6, 7)), rng.normal(size=features.shape)


def dense(features, seeds):
    """(D - W - gamma D) y = D s, in float64."""
    directions = features.reshape(42, -1) / np.linalg.norm(features, axis=-1).reshape(42, 1)
    links = np.exp(-12 * (1 - directions @ directions.T)) * (1 - np.eye(42)) + 1e-6
    degrees = links.sum(1)
    centred = seeds.ravel() - np.average(seeds.ravel(), weights=degrees)
    return np.linalg.solve(1.1 * np.diag(degrees) - links, degrees * centred).reshape(6, 7)


gradient = jax.jit(jax.grad(lambda features, seeds, weights: jnp.sum(weights * soft_biased_cut(features, seeds))))


@given(st.integers(0, 999))
def test_the_gradient_agrees_with_finite_differences_of_a_dense_solve(seed):
    features, seeds, weights, direction = problem(seed)
    ahead, behind = (np.sum(weights * dense(features + step * direction, seeds)) for step in (1e-6, -1e-6))
    slope = np.float64(gradient(*map(np.float32, (features, seeds, weights))))
    assert np.linalg.norm(slope) > 0.1
    assert np.sum(slope * direction) == pytest.approx((ahead - behind) / 2e-6, abs=1e-3 * np.linalg.norm(slope))


def test_it_is_the_default_presets_cut_and_works_under_vmap():
    features, seeds = (jnp.float32(np.stack(parts)) for parts in list(zip(problem(0), problem(1), strict=True))[:2])
    vectors = jax.vmap(soft_biased_cut)(features, seeds)
    assert_close(vectors[0], dense(*problem(0)[:2]))
    assert_close(vectors[1], biased_cut(features[1], seeds[1], PRESETS["default"].cut).vector, 1e-3)
    with pytest.raises(CbncError, match="gamma below 0"):
        soft_biased_cut(features[0], seeds[0], CutConfig())
