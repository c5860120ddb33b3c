"""A caller's own graph, features and gradients."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax import (
    PRESETS,
    CbncError,
    Cosegmenter,
    CutConfig,
    affinity,
    biased_cut,
    class_relevance,
    coarse_mask,
    fit_class_model,
    grabcut_refiner,
    load_config,
    normalized_cut,
    presence,
)
from cbnc_jax.runtime.programs import OnDevice
from tests import tiny
from tests.helpers import assert_close, iou

DEFAULT, RNG = PRESETS["default"], np.random.default_rng(0)
PHOTOS = [tiny.photo(seed) for seed in range(3)]
COLOURS = [photo[2::4, 2::4] / 255 - 0.5 for photo in PHOTOS]
FEATURES = jnp.float32(np.stack(COLOURS)[:, ::2, ::2] + 0.2 * RNG.normal(size=(3, 8, 10, 3)))
SEEDS = jnp.float32(RNG.random((8, 10)))
SMALL = load_config("fast", {"refine.size": 32, "class_features.model": "./none", "graph_features.model": "./none"})
cut = jax.jit(biased_cut, static_argnums=2)


@given(st.integers(0, 999))
def test_the_cuts_of_a_callers_graph_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    sides = np.arange(30) < 12
    links = rng.random((30, 30)) * np.where(sides[:, None] == sides, 1, 0.1)
    weights, seeds = (links + links.T) / 2, rng.random(30)
    degree = np.diag(weights.sum(1))
    values, vectors = scipy.linalg.eigh(degree - weights, degree, subset_by_index=[1, 29])
    expected = vectors @ (vectors.T @ degree @ seeds / (values - DEFAULT.cut.gamma))
    assert_close(cut(links, seeds, DEFAULT.cut).vector, expected)
    assert_close(np.abs(jax.jit(normalized_cut)(links).vector), np.abs(vectors[:, 0]))


@pytest.mark.parametrize("config", [CutConfig(), DEFAULT.cut])
def test_the_built_in_affinity_gives_the_cut_of_its_features(config):
    weights = affinity(FEATURES[0], config)
    assert_close(cut(weights, SEEDS, config).vector, cut(FEATURES[0], SEEDS, config).vector)
    assert np.isfinite(cut(weights.at[0].set(0).at[:, 0].set(0), SEEDS, config).vector).all()
    with pytest.raises(CbncError, match="80 seeds for 9 patches"):
        biased_cut(jnp.eye(9), SEEDS, config)


def test_equal_seeds_give_no_mask():
    assert not coarse_mask(cut(FEATURES[0], jnp.full_like(SEEDS, 0.3), DEFAULT.cut).vector, DEFAULT.cut).any()


def default_loss(features):
    model = fit_class_model(features, config=DEFAULT.relevance)

    def one(patches):
        vector = biased_cut(patches, class_relevance(model, patches, DEFAULT.relevance), DEFAULT.cut).vector
        return jnp.sum(coarse_mask(vector, DEFAULT.cut) * SEEDS) + presence(model, patches)

    return jax.vmap(one)(features).sum()


def test_the_defaults_relevance_and_cut_have_the_gradient_of_finite_differences():
    both = jax.jit(jax.value_and_grad(default_loss))
    gradient = both(FEATURES)[1]
    length = jnp.linalg.norm(gradient)
    ahead, behind = (both(FEATURES + step * gradient / length)[0] for step in (1e-3, -1e-3))
    assert length > 1
    assert (ahead - behind) / 2e-3 == pytest.approx(float(length), rel=0.02)
    assert np.isfinite(both(FEATURES.at[0].set(1))[1]).all()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: biased_cut(x[0], SEEDS).vector, "a threshold"),
        (lambda x: biased_cut(x[0], SEEDS, CutConfig(graph="soft")).vector, "some eigenvectors"),
        (lambda x: normalized_cut(x[0], DEFAULT.cut).vector, "the plain cut"),
        (lambda x: fit_class_model(x).direction, "power iteration"),
        (lambda x: grabcut_refiner()(jnp.asarray(PHOTOS[0]), x[0, ..., 0]), "written in NumPy"),
        (lambda x: Cosegmenter(SMALL)(PHOTOS, x), "returns NumPy arrays"),
    ],
)
def test_what_has_no_gradient_says_so(function, cause):
    with pytest.raises(CbncError, match=f"{cause}.* no gradient"):
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), FEATURES)


@pytest.mark.parametrize(
    ("part", "remedy"),
    [({"backbone": np.asarray}, "`features`"), ({"refiner": lambda *x: np.asarray(x[1])}, "HostRefiner")],
)
def test_a_numpy_part_is_told_what_to_do(part, remedy):
    with pytest.raises(CbncError, match=f"if it is NumPy.*{remedy}"):
        Cosegmenter(SMALL, **{"backbone": lambda x: x[:, ::16, ::16]} | part)(PHOTOS)


def test_precomputed_features_need_no_network():
    cosegmenter = Cosegmenter(SMALL)
    results, model = cosegmenter(PHOTOS, COLOURS), cosegmenter.fit(PHOTOS, np.stack(COLOURS))
    for photo, result, streamed in zip(PHOTOS, results, cosegmenter.stream(PHOTOS, model, iter(COLOURS)), strict=True):
        assert iou(result.mask, photo[..., 0] > 200) > 0.8
        np.testing.assert_array_equal(result.mask, streamed.mask)
    for call, cause in [
        (functools.partial(cosegmenter, PHOTOS, [*COLOURS[:2], np.nan * COLOURS[2]]), "not finite"),
        (functools.partial(cosegmenter, PHOTOS, COLOURS[:2]), "numbers of photos"),
        (functools.partial(cosegmenter, PHOTOS, [*COLOURS[:2], COLOURS[2][1:]]), "features 2 have shape"),
        (lambda: list(cosegmenter.stream(PHOTOS[:1], model, [np.ones((4, 4, 7))])), "3 channels"),
        (functools.partial(Cosegmenter("best"), PHOTOS, COLOURS), "close_up"),
    ]:
        with pytest.raises(CbncError, match=cause):
            call()


def test_described_photos_give_the_masks_of_a_plain_call(fast, photos):
    for given_features, plain in zip(fast(photos[:2], fast.describe(photos[:2])), fast(photos[:2]), strict=True):
        np.testing.assert_array_equal(given_features.mask, plain.mask)


def test_features_stay_on_the_device(monkeypatch):
    fetched, given = [], []
    cosegmenter = Cosegmenter(SMALL, backbone=lambda x: jnp.tile(x[:, ::16, ::16], 50))
    segmenter = cosegmenter.pipeline.segmenter
    monkeypatch.setattr(jax, "device_get", lambda x, get=jax.device_get: fetched.extend(jax.tree.leaves(x)) or get(x))
    monkeypatch.setattr(cosegmenter.pipeline, "segmenter", lambda rows: given.extend(rows) or segmenter(rows))
    cosegmenter(PHOTOS)
    assert [type(patches.features) for row in given[-3:] for patches in row[1]] == [OnDevice] * 6
    assert fetched
    assert not [array.shape for array in fetched if array.shape[-2:] == (14, 150)]
