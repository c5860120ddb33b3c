"""The paper's method stays the paper's, whatever happens to the other presets."""

import dataclasses

import numpy as np
import pytest

from cbnc_jax import PRESETS, Cosegmenter, load_config

pytestmark = pytest.mark.slow


def test_the_settings_are_those_of_appendix_a2():
    config = PRESETS["paper"]
    assert vars(config.class_features) == {
        "model": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
        "size": 256,
        "facet": "keys",
    }
    assert vars(config.graph_features) == {"model": "timm/vit_small_patch8_224.dino", "size": 256, "facet": "keys"}
    cut, relevance = config.cut, config.relevance
    assert (cut.method, cut.graph, cut.tau, cut.gamma, cut.epsilon) == ("biased", "binary", 0.2, 1e-4, 1e-5)
    assert (relevance.method, relevance.temperature, relevance.sample, cut.eigenvectors) == ("principal", 0.5, 90, 16)
    assert (config.refine.method, relevance.absent_below, config.close_up) == ("grabcut", 0, False)
    assert dataclasses.replace(PRESETS["paper-s16"], preset="paper", graph_features=config.graph_features) == config


def test_the_masks_have_not_moved(photos):
    """The area of each mask, and of each coarse cut in patches, as release 0.1.0 gives them with OpenCV 5.1."""
    results = Cosegmenter(load_config("paper-s16", {"precision": "float32"}))(photos)
    assert [np.sum(result.coarse > 0.5) for result in results] == pytest.approx([303, 121, 173, 303, 195, 208], abs=3)
    assert [np.sum(result.mask) for result in results] == pytest.approx(
        [44195, 16753, 27374, 44653, 23318, 30547], rel=0.02
    )


@pytest.mark.parametrize("method", ["plain", "none"])
def test_the_ablations_are_settings(photos, method):
    results = Cosegmenter(load_config("paper-s16", {"cut.method": method, "refine.method": "none"}))(photos[:2])
    if method == "none":
        np.testing.assert_array_equal(results[0].coarse, np.kron(results[0].relevance > 0, np.ones((2, 2))))
    else:  # The plain cut knows nothing of the group.
        alone = Cosegmenter(load_config("paper-s16", {"cut.method": method}))([photos[0], photos[5]])
        np.testing.assert_allclose(results[0].coarse, alone[0].coarse, atol=1e-5)
        assert 0.05 < results[0].mask.mean() < 0.5
