import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skimage.transform

from cbnc_jax import PRESETS, Cosegmenter, Result, class_relevance, fit_class_model, learn_from_masks, load_config
from cbnc_jax.coseg.hints import hints_of, obeyed, on_patches
from cbnc_jax.coseg.teaching import _shown_by
from cbnc_jax.errors import UsageError
from cbnc_jax.features.extractor import Patches
from cbnc_jax.io.marks import Box, Marks, Point
from cbnc_jax.models import folding
from tests.helpers import iou


def two_things(seed):
    """Six photos of 12 x 12 patches, in which a large and a small thing recur. Returns features and labels."""
    rng, labels = np.random.default_rng(seed), np.zeros((6, 12, 12), int)
    for photo in labels:
        row = rng.integers(1, 5)
        photo[row : row + 6, 1:7], photo[row + 2 : row + 5, 8:11] = 1, 2
    return np.float32(rng.normal(size=(3, 32))[labels] + 0.3 * rng.normal(size=(*labels.shape, 32))), labels


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_mask_turns_the_model_to_its_thing_under_jit_and_vmap(preset):
    features, labels = map(np.stack, zip(*map(two_things, range(3)), strict=True))
    config = PRESETS[preset].relevance

    def relevance(features, masks):
        model = learn_from_masks(fit_class_model(features, config=config), features, masks, jnp.arange(6) == 0)
        return jax.vmap(lambda patches: class_relevance(model, patches, config))(features)

    taught = jax.jit(jax.vmap(relevance))
    for thing in (1, 2):
        masks = np.float32(labels == thing)
        masks[:, 1:] = 1 - masks[:, 1:]  # Those that are not labelled must count for nothing.
        assert iou(taught(features, masks) > 0.5, labels == thing) > 0.95


def test_a_plane_is_averaged_over_the_patches_of_a_folded_grid():
    plane, grid = np.random.default_rng(0).random((60, 60), np.float32), np.array([4, 15])
    pooled = on_patches(plane, Patches(np.zeros((8, 8, 1)), grid=grid))
    expected = skimage.transform.downscale_local_mean(plane, (15, 4))
    np.testing.assert_allclose(folding.unfolded(np.asarray(pooled), grid), expected, atol=1e-5)


def test_a_click_takes_its_thing_with_it_and_one_that_is_met_changes_nothing():
    features, labels = two_things(0)
    (row, column), soft = np.argwhere(labels[0] == 2)[4] + 0.5, np.float32(labels[0] == 1)

    def clicked(soft, keep):
        return jax.jit(obeyed)(soft, Patches(features[0]), hints_of(Marks((12, 12), (Point((column, row), keep),))))

    np.testing.assert_array_equal(clicked(soft, True) > 0.5, labels[0] > 0)
    np.testing.assert_array_equal(clicked(np.float32(labels[0] > 0), False) > 0.5, soft)
    np.testing.assert_array_equal(clicked(soft, False), soft)
    np.testing.assert_array_equal(obeyed(jnp.asarray(soft), Patches(features[0]), hints_of(None)), soft)


def test_every_kind_of_example_chooses_the_small_thing():
    features, labels = two_things(1)
    truth = np.kron(labels, np.ones((1, 8, 8), int))
    images = np.uint8([[90, 90, 90], [200, 40, 40], [40, 40, 200]])[truth]
    cosegmenter = Cosegmenter(load_config("fast", {"refine.method": "crf", "refine.size": 96, "relevance.sample": 4}))

    def scores(example, thing):
        results = cosegmenter(images, features, {5: example} if example is not None else None)
        return min(iou(result.mask, own == thing) for result, own in zip(results, truth, strict=True))

    (top, left), (bottom, right) = (ends(np.argwhere(truth[5] == 2), 0) for ends in (np.min, np.max))
    assert scores(None, 1) > 0.85
    large = np.argwhere(truth[5] == 1).mean(0)[::-1]
    for example in (
        truth[5] == 2,
        (left, top, right + 1, bottom + 1),
        (left + 12, top + 12),
        {"point": large, "keep": False},
    ):
        assert scores(example, 2) > 0.75
    model = cosegmenter.fit(images, features, {5: truth[5] == 2})
    assert iou(next(cosegmenter.stream(images[:1], model, features[:1])).mask, truth[0] == 2) > 0.75
    with pytest.raises(UsageError, match=r"examples\[6\]: names no photo"):
        cosegmenter(images, features, {6: (1, 1)})


def test_a_guess_teaches_no_background_where_it_may_be_wrong():
    found, relevance = np.zeros((2, 192, 192), np.float32)
    found[20:80, 20:170], found[40:60, 40:60] = 1, 0
    relevance[20:80, 20:100], relevance[20:80, 100:130], relevance[20:80, 130:170] = 0.9, 1, 0.6
    result, box = Result("ok", (192, 192), relevance=relevance, coarse=found, refined=found), Box((20, 20, 100, 80))

    def taught(*marks):
        """In the rim, the object, its hole, the like and the unlike part that the box cuts off, and the background."""
        kept, dropped = _shown_by(result.obeying(own := Marks((192, 192), marks)), own)
        return (kept - dropped)[50, [17, 30, 50, 115, 150, 185]].tolist()

    assert taught(box) == [0, 1, 0, 0, -1, -1]
    assert taught(box, Point((50, 50), keep=False)) == [-1, 1, -1, -1, -1, -1]
