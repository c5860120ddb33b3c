import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.errors import UsageError
from cbnc_jax.exports import CutoutConfig
from cbnc_jax.exports.cutouts import cutout
from cbnc_jax.io.images import Photo, read_photo
from cbnc_jax.io.pixels import encode

RED = np.array([[[200, 40, 30]]])


def disc(side, radius):
    return cv2.circle(np.zeros((side, side), np.uint8), (side // 2,) * 2, round(radius * side), 255, cv2.FILLED)


def shot(alpha, behind):
    share = alpha[..., None] / 255
    return Photo(np.rint(share * RED + (1 - share) * np.array([[behind]])).astype(np.uint8), alpha.shape)


@pytest.mark.parametrize("side", [300, 1500])
@pytest.mark.parametrize("radius", [0.297, 0.303])
def test_a_soft_edge_gets_its_alpha_and_loses_the_green(side, radius):
    alpha = cv2.GaussianBlur(disc(side, 0.3), (0, 0), side / 400)
    rgba = cutout(shot(alpha, [0, 255, 0]), disc(side, radius), CutoutConfig()).astype(int)
    is_mixed = (alpha > 25) & (alpha < 230)
    assert np.abs(rgba[..., 3] - alpha)[is_mixed].mean() < 20
    assert np.abs(rgba[..., :3] - RED)[rgba[..., 3] > 25].max() < 25
    assert not rgba[alpha == 0].any()


def test_a_white_label_on_white_stays_and_a_gap_to_a_green_screen_opens():
    ring, whole = disc(300, 0.3) - disc(300, 0.2), disc(300, 0.3)
    assert cutout(shot(ring, [255, 255, 255]), whole, CutoutConfig())[150, 150, 3] == 255
    gap = whole.copy()
    gap[140:160, 75:100] = 0
    assert cutout(shot(gap, [0, 255, 0]), whole, CutoutConfig())[150, 88, 3] == 0
    assert cutout(shot(gap, [0, 255, 0]), whole, CutoutConfig(), "marks")[150, 88, 3] == 255


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_it_never_shows_more_than_the_photo_did(height, width, seed):
    random = np.random.default_rng(seed)
    rgba = random.integers(256, size=(height, width, 4), dtype=np.uint8)
    mask = (random.random((height, width)) < 0.8) * np.uint8(255)
    cut = cutout(read_photo(encode(rgba), srgb=False), mask, CutoutConfig())
    assert (cut[..., 3] <= rgba[..., 3]).all()
    assert not cut[cut[..., 3] == 0].any()


def test_a_margin_and_a_background():
    mask = np.zeros((50, 80), np.uint8)
    mask[:10, 20:60] = 255
    cut = cutout(shot(mask, [0, 0, 0]), mask, CutoutConfig("#0000ff", 0.25), "user")
    expected = np.tile(np.uint8([0, 0, 255]), (30, 60, 1))
    expected[10:20, 10:50] = RED
    np.testing.assert_array_equal(cut, expected)
    with pytest.raises(UsageError, match="give a colour"):
        CutoutConfig("whit")
