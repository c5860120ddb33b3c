"""Masks as labelling tools and background removers save them."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy import ndimage
from skimage import data

from cbnc_jax.errors import ImageError
from cbnc_jax.io.masks import read_mask
from tests.helpers import iou, save

Y, X = np.indices((96, 128))
DISC = np.hypot(Y - 44, X - 60) < 34
LABELS = np.uint8(DISC * (1 + (X > 64)))
WHITE, BAND = DISC * np.uint8(255), ndimage.binary_dilation(DISC, iterations=3) & ~DISC
SOFT = cv2.GaussianBlur(WHITE, (0, 0), 1)
PHOTO = data.chelsea()[100:196, 100:228]
VOC = [0, 0, 0, 128, 0, 0, 0, 128, 0, *[64] * 756, 224, 224, 192]


def indexed(labels, palette=VOC, **info):
    image = Image.fromarray(labels)
    image.putpalette(palette)
    image.info |= info
    return image


def painted(*colours):
    return np.uint8(colours)[LABELS]


EXACT = {
    "one bit": DISC,
    "zeros and ones": DISC.view(np.uint8),
    "numbered labels": LABELS,
    "many instances": np.uint8(DISC * (1 + X // 4)),
    "grey labels": np.uint8([0, 76, 150])[LABELS],
    "grey and white labels": np.uint8([0, 100, 255])[LABELS],
    "white in RGB": np.dstack([WHITE] * 3),
    "numbers in RGB": np.dstack([LABELS] * 3),
    "16-bit white": WHITE * np.uint16(257),
    "16-bit numbers": LABELS.astype(np.uint16),
    "16-bit large numbers": np.uint16([0, 1, 26001])[LABELS],
    "labelme and DAVIS": indexed(LABELS),
    "a palette with a clear background": indexed(LABELS, transparency=0),
    "a palette with white first": indexed(np.uint8(~DISC), [255, 255, 255, 0, 0, 0]),
    "CVAT": painted((0, 0, 0), (250, 50, 83), (61, 245, 61)),
    "a very dark label beside a bright one": painted((0, 0, 0), (18, 0, 8), (255, 0, 0)),
    "opaque RGBA": painted((0, 0, 0, 255), (128, 0, 0, 255), (0, 0, 128, 255)),
    "a translucent layer": painted((0, 0, 0, 0), (255, 0, 0, 102), (0, 0, 255, 102)),
    "white on clear": np.dstack([255 + 0 * PHOTO, WHITE]),
    "black on clear": np.dstack([0 * PHOTO, WHITE]),
    "a dark cut-out": np.dstack([PHOTO // 8, WHITE]),
    "grey with alpha": np.dstack([PHOTO[..., 0] // 4, WHITE]),
    "white on black with a corner erased": np.dstack([*[WHITE] * 3, np.uint8(255 * (X + Y > 20))]),
}
NEARLY = {
    "a soft rim.png": SOFT,
    "a soft cut-out.png": np.dstack([PHOTO, SOFT]),
    "a soft dark red brush.png": np.dstack([SOFT // 3, 0 * SOFT, 0 * SOFT]),
    "white.jpg": WHITE,
    "two colours.jpg": painted((0, 0, 0), (128, 0, 0), (61, 245, 61)),
    "floats.tif": np.float32(SOFT / 255),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("soft", [False, True], ids=["truth", "prediction"])
def test_each_encoding_gives_the_shape(tmp_path, name, soft):
    mask = read_mask(save(tmp_path / "a.png", EXACT[name]), soft)
    np.testing.assert_array_equal(mask.grey, WHITE)
    assert mask.void is None


@pytest.mark.parametrize("name", NEARLY)
def test_soft_and_lossy_ones_nearly(tmp_path, name):
    assert iou(read_mask(save(tmp_path / name, NEARLY[name])).binary, DISC) > 0.95


@pytest.mark.parametrize(
    "form", [indexed, lambda labels: indexed(labels).convert("RGB"), np.asarray], ids=["P", "RGB", "L"]
)
def test_void_is_neither_object_nor_background(tmp_path, form):
    mask = read_mask(save(tmp_path / "a.png", form(LABELS + BAND * np.uint8(255))))
    np.testing.assert_array_equal(mask.binary, DISC)
    np.testing.assert_array_equal(mask.void, BAND)


@given(st.floats(0.5, 12), st.floats(0.1, 1), st.sampled_from([1, 12]))
def test_a_soft_prediction_keeps_its_shades(tmp_path_factory, blur, peak, zoom):
    shades = np.uint8(peak * cv2.resize(cv2.GaussianBlur(WHITE, (0, 0), blur), None, fx=zoom, fy=zoom))
    np.testing.assert_array_equal(read_mask(save(tmp_path_factory.mktemp("soft") / "a.png", shades), True).grey, shades)


def test_a_mask_is_turned_upright_as_its_photo_is(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    np.testing.assert_array_equal(read_mask(save(tmp_path / "a.png", np.rot90(WHITE), exif=exif)).binary, DISC)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (PHOTO, "a picture, not a mask"),
        (PHOTO * DISC[..., None], "a picture, not a mask"),
        (painted((255, 255, 255), (255, 0, 0), (0, 0, 255)), "no black background"),
        (LABELS + np.uint8(1), "no background of 0"),
        (np.dstack([0 * PHOTO, ~WHITE]), "either may be the object"),
    ],
)
def test_what_is_ambiguous_names_the_file_and_the_cause(tmp_path, pixels, cause):
    with pytest.raises(ImageError, match=rf"a\.png: .*{cause}"):
        read_mask(save(tmp_path / "a.png", pixels))
