import functools

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.linalg.moments import merge_moments, weighted_moments


@given(st.integers(0, 2**16), st.floats(0, 1000))
def test_batches_give_the_covariance_of_their_valid_points(seed, offset):
    random = np.random.default_rng(seed)
    points = (random.normal(size=(5, 40, 6)) + offset).astype(np.float32)
    valid = random.random((5, 40)) < 0.7
    valid[seed % 5] = False
    padded = jnp.where(valid[..., None], points, jnp.nan)
    moments = functools.reduce(
        merge_moments, map(weighted_moments, padded, jnp.asarray(valid, jnp.float32), strict=True)
    )
    np.testing.assert_allclose(moments.mean, points[valid].mean(0, np.float64), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(moments.covariance, np.cov(points[valid].T, bias=True), atol=2e-4)
