import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax import RelevanceConfig, class_relevance, fit_class_model, presence, seed_weights
from cbnc_jax.coseg.fitting import fit_batches
from cbnc_jax.coseg.sums import FeatureBatch

METHODS = [RelevanceConfig("principal"), RelevanceConfig("recurring"), RelevanceConfig("object")]
OBJECT = np.pad(np.ones((4, 4), bool), 3)
SEEDS = st.integers(0, 2**16)


def group(seed, images=6):
    random = np.random.default_rng(seed)
    thing, ground = np.linalg.qr(random.normal(size=(32, 2)))[0].T * 8
    return jnp.asarray(np.where(OBJECT[..., None], thing, ground) + 0.5 * random.normal(size=(images, 10, 10, 32)))


@given(SEEDS)
def test_the_papers_relevance_matches_a_float64_svd(seed):
    features = group(seed)
    centred = np.asarray(features, np.float64) - np.mean(features, (0, 1, 2))[None, None, None]
    projection = centred @ np.linalg.svd(centred.reshape(-1, 32), full_matrices=False)[2][0]
    projection *= np.sign(projection[:, OBJECT].mean())
    relevance = jax.vmap(class_relevance, (None, 0))(fit_class_model(features), features)
    np.testing.assert_allclose(relevance, projection.clip(0) / projection.max((1, 2), keepdims=True), atol=1e-4)


@pytest.mark.parametrize("config", METHODS)
def test_padding_and_batching_change_no_statistic(config):
    features = group(0)
    padded = jnp.concatenate([features, jnp.full_like(features[:2], jnp.nan)])
    valid = jnp.arange(8) < 6
    expected = fit_class_model(features, config=config)
    batches = [FeatureBatch(padded[i : i + 2], valid[i : i + 2]) for i in range(0, 8, 2)]
    for model in (fit_class_model(padded, valid, config), fit_batches(batches, config)):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), model, expected)


@pytest.mark.parametrize("config", METHODS)
def test_groups_are_fitted_under_jit_and_vmap(config):
    groups = jnp.stack([group(1), group(2)])
    models = jax.jit(jax.vmap(lambda features: fit_class_model(features, config=config)))(groups)
    relevance = jax.vmap(class_relevance)(models, groups[:, 0])
    np.testing.assert_array_equal(relevance > 0.5, [OBJECT, OBJECT])


@pytest.mark.parametrize("config", METHODS)
def test_constant_features_have_no_relevance(config):
    features = jnp.ones((3, 10, 10, 32))
    assert not np.any(class_relevance(fit_class_model(features, config=config), features[0]))


def test_an_outlier_has_low_presence_and_little_weight():
    own, outlier = group(3), group(4, images=2)
    model = fit_class_model(jnp.concatenate([own, outlier]), config=METHODS[1])
    assert presence(model, own[0]) > 0.9 > 0.45 > presence(model, outlier[0])
    assert model.prototype @ fit_class_model(own, config=METHODS[1]).prototype > 0.99


@given(SEEDS, st.floats(0, 1))
def test_seeds_are_a_softmax_over_the_eroded_support(seed, cutoff):
    relevance = (np.random.default_rng(seed).random((9, 12)) - cutoff).clip(0)
    support = scipy.ndimage.binary_erosion(relevance > 0, np.ones((2, 2)), border_value=1)
    expected = np.zeros_like(relevance)
    if support.any():
        expected[support] = scipy.special.softmax(relevance[support] / 0.5)
    np.testing.assert_allclose(seed_weights(jnp.asarray(relevance)), expected, atol=1e-6)
