import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbnc_jax.errors import ImageError
from cbnc_jax.io.pixels import encode
from tests.helpers import adobe_rgb

KINDS = [((), np.uint8), ((), np.uint16), ((3,), np.uint8), ((4,), np.uint8)]


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(KINDS), st.booleans())
def test_a_png_holds_every_sample_of_any_view(height, width, kind, is_tagged):
    channels, dtype = kind
    whole = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(height, 2 * width, *channels), dtype=dtype)
    pixels = whole[::-1, ::2]
    png = encode(pixels, **{"dpi": (72, 72)} if is_tagged else {})
    np.testing.assert_array_equal(Image.open(io.BytesIO(png)), pixels)
    assert cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED).shape == pixels.shape


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_tags_are_written(suffix):
    pixels, profile = adobe_rgb(np.zeros((5, 7, 3), np.uint8))
    image = Image.open(io.BytesIO(encode(pixels, suffix, dpi=(300, 150), icc_profile=profile)))
    assert image.info["icc_profile"] == profile
    assert image.info["dpi"] == pytest.approx((300, 150), abs=0.1)


@pytest.mark.parametrize(("suffix", "width"), [(".webp", 16_384), (".jpg", 70_000), (".png", 1_000_001)])
def test_a_side_too_long_for_the_format_fails_that_image_alone(suffix, width):
    with pytest.raises(ImageError, match=f"{width} x 1 pixels cannot be saved as {suffix}"):
        encode(np.zeros((1, width, 3), np.uint8), suffix)
