import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from cbnc_jax import PRESETS, CutConfig, biased_cut, coarse_mask, normalized_cut
from tests.helpers import iou

cut = jax.jit(biased_cut, static_argnums=2)
PAPER, SOFT = CutConfig(), PRESETS["default"].cut


def cosines(features):
    flat = np.asarray(features, np.float64).reshape(-1, features.shape[-1])
    flat /= np.linalg.norm(flat, axis=1, keepdims=True)
    return flat @ flat.T


def dense_spectrum(features):
    weights = np.where(cosines(features) >= 0.2, 1, 1e-5)
    degree = np.diag(weights.sum(1))
    return *scipy.linalg.eigh(degree - weights, degree, subset_by_index=[1, 16]), degree


@pytest.fixture(scope="module")
def real_graphs(paper, photos):
    """DINO keys of real photos, with seeds in a blob at the centre."""
    keys = [seen.for_graph.features for seen in paper.describe([*photos[:2], data.astronaut(), data.rocket()])]
    seeds = np.zeros((32, 32), np.float32)
    seeds[8:16, 10:18] = 1 / 64
    return jnp.asarray(np.stack(keys), jnp.float32), jnp.asarray(seeds)


def test_a_batch_of_real_graphs_gives_the_masks_of_the_dense_solver(real_graphs):
    features, seeds = real_graphs
    cuts = jax.jit(jax.vmap(biased_cut, (0, None)))(features, seeds)
    for keys, vector, eigenvalues in zip(features, cuts.vector, cuts.eigenvalues, strict=True):
        values, vectors, degree = dense_spectrum(keys)
        expected = vectors @ (vectors.T @ degree @ np.ravel(seeds) / (values - 1e-4))
        np.testing.assert_allclose(eigenvalues, values, atol=1e-4)
        assert iou(vector.ravel() > vector.mean(), expected > expected.mean()) >= 0.99
    assert cuts.residual.max() < PAPER.tolerance


def test_too_few_steps_show_in_the_residual(real_graphs):
    features, seeds = real_graphs
    assert cut(features[2], seeds, CutConfig(steps=18)).residual > PAPER.tolerance


def test_the_plain_cut_is_the_second_eigenvector(real_graphs):
    keys = real_graphs[0][2]
    expected = dense_spectrum(keys)[1][:, 0]
    np.testing.assert_allclose(
        normalized_cut(keys).vector.ravel(), expected * np.sign(expected[np.abs(expected).argmax()]), atol=1e-5
    )


def test_the_soft_cut_solves_its_linear_system(real_graphs):
    keys, seeds = real_graphs[0][0], np.ravel(real_graphs[1])
    weights = np.exp(12 * (cosines(keys) - 1)) * (1 - np.eye(1024)) + SOFT.epsilon
    degree = weights.sum(1)
    centred = seeds - degree @ seeds / degree.sum()
    expected = np.linalg.solve(np.diag((1 - SOFT.gamma) * degree) - weights, degree * centred)
    found = cut(keys, real_graphs[1], dataclasses.replace(SOFT, steps=32)).vector
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("config", [PAPER, CutConfig(gamma=0.5), SOFT])
@given(parts=st.integers(2, 24), seed=st.integers(0, 2**16))
def test_of_several_components_the_seeded_one_is_kept(config, parts, seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(256) % parts).reshape(16, 16)
    seeded = labels == random.integers(parts)
    seeds = seeded * random.uniform(0.5, 1, (16, 16))
    found = cut(jnp.asarray(np.eye(24)[labels]), jnp.asarray(seeds / seeds.sum()), config)
    np.testing.assert_array_equal(coarse_mask(found.vector, config) > 0.5, seeded)
    assert found.residual < config.tolerance


@pytest.mark.parametrize("config", [PAPER, SOFT])
def test_no_seeds_or_no_structure_give_an_empty_mask(config):
    random = np.random.default_rng(0)
    varied, seeds = jnp.asarray(random.normal(size=(16, 16, 24))), jnp.asarray(random.random((16, 16)))
    for features, bias in [(varied, 0 * seeds), (jnp.ones_like(varied), seeds), (0 * varied, seeds)]:
        found = cut(features, bias, config)
        assert not np.any(coarse_mask(found.vector, config))
        assert found.residual == 0
