from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, filters

from cbnc_jax.io.pixels import resize
from cbnc_jax.sketch import contours
from cbnc_jax.sketch.detectors import mask_edges
from cbnc_jax.sketch.geometry import bent, random_box, random_view
from cbnc_jax.sketch.rbte import fixed_rbte, hysteresis, random_rbte, remove_specks, suppress_non_maxima, threshold
from cbnc_jax.sketch.settings import GeometryConfig, RbteConfig, Threshold
from tests.helpers import iou

seeds = st.integers(0, 2**32 - 1)
DETECTORS = contours.gradient_edges, contours.region_edges, contours.line_edges
EDGES = np.dstack([255 * detect(resize(data.astronaut(), (200, 256))) for detect in DETECTORS]).astype(np.uint8)


def thinned(seed):
    rng = np.random.default_rng(seed)
    return suppress_non_maxima(random_view(EDGES[..., seed % 3], 96, GeometryConfig(), rng).astype(np.float32))


@pytest.mark.parametrize("method", get_args(Threshold))
@given(seeds, st.sampled_from([0, 7]))
def test_thresholds_agree_with_scikit_image(method, seed, floor):
    values = thinned(seed) + floor
    # scikit-image stops Li's iteration within half a grey level of its fixed point.
    expected = getattr(filters, f"threshold_{method}")(values, **({"tolerance": 1e-4} if method == "li" else {}))
    assert threshold(values, method) == pytest.approx(expected, abs=1e-2)


@given(seeds, st.floats(5, 150), st.floats(-0.8, 0.8))
def test_hysteresis_agrees_with_scikit_image(seed, level, spread):
    values = thinned(seed)
    low, high = sorted([max(0.1, 0.5 - spread), min(2, 1.5 + spread)])
    expected = filters.apply_hysteresis_threshold(values, low * level, high * level)
    np.testing.assert_array_equal(hysteresis(values, level, spread), expected)


def test_hysteresis_tries_again_without_noise_if_everything_survives():
    values = np.float32([[20, 20, 200]])
    assert hysteresis(values, 100, 0.4).tolist() == [[False, False, True]]


def test_suppression_agrees_with_the_same_steps_in_scipy():
    values = ndimage.gaussian_filter(EDGES[..., 0] / 255, 0.5)  # Blurred, since rounding decides on plateaus.

    def separable(image, along_y, along_x):
        return ndimage.correlate(image, np.outer(along_y, along_x), mode="mirror")

    smooth = separable(values, *[np.array([1, 2, 3, 4, 5, 4, 3, 2, 1]) / 25] * 2)
    xx, yy = separable(smooth, [1, 2, 1], [1, -2, 1]), separable(smooth, [1, -2, 1], [1, 2, 1])
    angle = np.arctan(-np.sign(separable(smooth, [-1, 0, 1], [-1, 0, 1])) * yy / (xx + 1e-5))
    y, x = np.indices(values.shape)
    across = [
        ndimage.map_coordinates(values, [y + d * np.sin(angle), x + d * np.cos(angle)], order=1, mode="nearest")
        for d in (-2, -1, 1, 2)
    ]
    expected = (values >= np.max(across, 0)) & (values > 0.05)
    assert iou(suppress_non_maxima(np.float32(255 * values)) > 0.05 * 255, expected) > 0.98


def test_specks_go_and_the_largest_component_stays():
    strokes = np.zeros((30, 30), bool)
    strokes[20, :10] = True
    np.testing.assert_array_equal(remove_specks(strokes), strokes)
    diagonal = np.pad(np.eye(11, dtype=bool), (0, 19))
    np.testing.assert_array_equal(remove_specks(strokes | diagonal), diagonal)


@given(seeds)
def test_an_empty_map_stays_empty(seed):
    assert not random_rbte(0 * EDGES, 64, RbteConfig(), np.random.default_rng(seed)).any()
    assert not fixed_rbte(0 * EDGES, 64, RbteConfig()).any()


def test_samples_are_binary_sparse_varied_and_seeded():
    samples = np.array([random_rbte(EDGES, 224, RbteConfig(), np.random.default_rng(seed)) for seed in (*range(9), 0)])
    assert np.unique(samples).tolist() == [0, 1]
    assert 0.01 < samples.mean() < 0.15
    assert len(np.unique(samples, axis=0)) == 9
    np.testing.assert_array_equal(samples[0], samples[-1])


def test_the_ablations_leave_out_their_steps():
    still = GeometryConfig(pad=False, rotation=0, smallest_crop=1, mirror=False)
    raw = RbteConfig(still, channels=(1,), suppress=False, thresholds=())
    square = EDGES[:, :200]
    np.testing.assert_allclose(255 * random_rbte(square, 200, raw, np.random.default_rng(0)), square[..., 1], 1e-6)
    strokes = random_rbte(square, 200, RbteConfig(still, (1,), False, (90,)), np.random.default_rng(0))
    assert square[..., 1][strokes > 0].min() >= 9


@given(seeds, st.integers(1, 400), st.integers(1, 400))
def test_a_crop_lies_inside_and_is_not_empty(seed, height, width):
    rows, columns = random_box((height, width), 0.8, np.random.default_rng(seed))
    assert 0 <= rows.start < rows.stop <= height
    assert 0 <= columns.start < columns.stop <= width


@pytest.mark.parametrize("detect", DETECTORS)
def test_masking_keeps_the_outline_and_drops_the_rest(detect):
    y, x = np.indices((256, 256))
    disc, other = np.hypot(y - 90, x - 90) < 60, np.hypot(y - 210, x - 210) < 25
    edges = np.dstack([255 * detect(np.dstack([220 - 170 * (disc | other)] * 3).astype(np.uint8))] * 3).astype(np.uint8)
    masked = mask_edges(edges, disc[::2, ::2].copy())
    assert edges[175:, 175:].max() > 128
    assert not masked[175:, 175:].any()
    assert masked.sum() > 0.9 * edges[:170, :170].sum()
    assert not mask_edges(edges, np.zeros_like(disc)).any()


@pytest.mark.parametrize("share", [0.01, 0.03])
def test_bending_moves_pixels_smoothly_by_that_share_of_the_side(share):
    places, rng = np.indices((200, 200), np.float32).transpose(1, 2, 0).copy(), np.random.default_rng(0)
    shifts = np.array([(bent(places, share, rng) - places)[30:-30, 30:-30] for _ in range(40)])
    assert shifts[:, 45:96:50, 45:96:50].std() == pytest.approx(200 * share, rel=0.15)  # At the grid's inner points.
    assert np.abs(np.diff(shifts, axis=1)).max() < 1  # Nothing folds over or tears.
