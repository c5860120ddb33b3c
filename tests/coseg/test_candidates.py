"""The method `object`, on features that are made to order."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax import PRESETS, class_relevance, fit_class_model, presence
from cbnc_jax.features.extractor import Attention

CONFIG = PRESETS["default"].relevance
KINDS = 8 * np.eye(96, dtype=np.float32)
MIDDLE, TOP = np.pad(np.ones((3, 3), bool), [(5, 4), (4, 5)]), np.pad(np.ones((4, 12), bool), [(0, 8), (0, 0)])
fit = jax.jit(lambda features, attention=None: fit_class_model(features, config=CONFIG, attention=attention))


def photo(rng, thing, ground, top=None):
    kinds = np.where(MIDDLE, thing, np.where(TOP, ground if top is None else top, ground))
    return KINDS[kinds] + 0.2 * rng.standard_normal((12, 12, 96), np.float32)


@given(st.integers(0, 999))
def test_an_object_wins_over_a_scene_that_recurs_and_draws_the_attention(seed):
    rng = np.random.default_rng(seed)
    features = jnp.stack([photo(rng, 0, 1, top=2) for _ in range(8)])
    saliency, objectness = (jnp.tile(x, (8, 1, 1)) for x in (TOP + 0.3 * MIDDLE, np.where(MIDDLE, 3.0, -3.0)))
    for given_objectness, expected in [(objectness, MIDDLE), (None, TOP)]:
        model = fit(features, Attention(features[:, 0, 0], saliency, given_objectness))
        np.testing.assert_array_equal(class_relevance(model, features[0]) > 0.7, expected)


@given(st.integers(0, 999))
def test_copies_of_one_photo_do_not_outvote_the_rest_and_order_is_nothing(seed):
    rng = np.random.default_rng(seed)
    features = jnp.stack([*(photo(rng, 0, 10 + n) for n in range(3)), *(photo(rng, 1, 2) for _ in range(13))])
    model = fit(features)
    assert presence(model, features[0]) > 0.9 > CONFIG.absent_below > presence(model, features[-1])
    np.testing.assert_allclose(fit(features[rng.permutation(16)]).direction, model.direction, atol=1e-4)


@pytest.mark.parametrize("copies", [1, 4])
def test_photos_that_share_nothing_have_no_presence(copies):
    rng = np.random.default_rng(0)
    features = jnp.stack([photo(rng, n, 50 + n) for n in [*range(8 - copies), *[9] * copies]])
    assert jax.vmap(presence, (None, 0))(fit(features), features).max() < 0.1


def test_a_pair_need_not_agree_as_well_as_a_large_group():
    features = jnp.stack([photo(np.random.default_rng(seed), 0, 1 + seed) for seed in range(8)])
    pair, many = (dataclasses.replace(fit(features), agreement=0.33, images=count) for count in (2.0, 30.0))
    assert presence(pair, features[0]) > 0.9 > CONFIG.absent_below > presence(many, features[0])


@pytest.mark.parametrize("copies", [1, 8])
def test_a_model_of_one_photo_finds_only_its_own_kind(copies):
    rng = np.random.default_rng(0)
    model = fit(jnp.stack([photo(rng, 0, 1) for _ in range(copies)]))
    assert presence(model, jnp.asarray(photo(rng, 0, 2))) > 0.9 > 0.2 > presence(model, jnp.asarray(photo(rng, 3, 1)))
