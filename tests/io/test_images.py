import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image
from skimage import data

from cbnc_jax.errors import ImageError
from cbnc_jax.io import images
from cbnc_jax.io.images import read_photo
from tests.helpers import save

PHOTO = data.chelsea()
GREY = data.camera()[:300]

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: a[::-1, ::-1],
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_read_upright_at_any_scale(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright = PHOTO[50:210, 100:340]
    options = {} if suffix == "tif" else {"quality": 95, "speed": 10}
    path = save(tmp_path / f"a.{suffix}", STORED[orientation](upright), exif=exif.tobytes(), **options)
    for limit in (10**6, 2000):
        photo = read_photo(path, limit)
        assert photo.shape == (160, 240)
        assert difference(photo.pixels, read_photo(upright, limit).pixels) < 4


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.jpg", "RGB", {"progressive": True, "quality": 95}, 3),
        ("a.jpg", "CMYK", {"quality": 95}, 3),
        ("a.png", "RGBA", {}, 0),
        ("a.png", "P", {}, 20),
        ("a.gif", "RGB", {}, 5),
        ("a.bmp", "RGB", {}, 0),
        ("a.tif", "CMYK", {"compression": "tiff_lzw"}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a png called.JPG", "RGB", {"format": "PNG"}, 0),
    ],
)
def test_formats_and_modes(tmp_path, name, mode, options, tolerance):
    path = save(tmp_path / name, Image.fromarray(PHOTO).convert(mode), **options)
    assert difference(read_photo(path).pixels, PHOTO) <= tolerance


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", GREY),
        ("a.png", GREY * np.uint16(257)),
        ("a.tif", (GREY * np.uint16(257)).astype(">u2")),
        ("a.tif", GREY / np.float32(255)),
    ],
)
def test_grey_of_any_depth(tmp_path, name, pixels):
    np.testing.assert_array_equal(read_photo(save(tmp_path / name, pixels)).pixels, np.dstack([GREY] * 3))


def test_what_is_transparent_is_white():
    assert np.all(read_photo(np.dstack([PHOTO, np.zeros(PHOTO.shape[:2], np.uint8)])).pixels == 255)


def test_the_callers_image_is_left_as_it_is(tmp_path):
    with Image.open(save(tmp_path / "a.jpg", PHOTO)) as image:
        assert read_photo(image, 2000).shape == (300, 451)
        assert image.size == (451, 300)


@pytest.mark.parametrize("array", [PHOTO * 1.0, PHOTO / 127.5 - 1, PHOTO.transpose(2, 0, 1), PHOTO[:0], PHOTO * np.nan])
def test_ambiguous_arrays_are_refused(array):
    with pytest.raises(ImageError):
        read_photo(array)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    with pytest.raises(ImageError, match="limit of 150 megapixels"):
        read_photo(file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:])


def test_damaged_files_name_their_cause(tmp_path):
    whole = save(tmp_path / "a.jpg", PHOTO).read_bytes()
    os.mkfifo(tmp_path / "pipe.jpg")
    cases = {b"": "empty", whole[:5000]: "truncated", tmp_path / "no.jpg": "No such", tmp_path / "pipe.jpg": "regular"}
    for source, cause in cases.items():
        with pytest.raises(ImageError, match=cause):
            read_photo(source)


def test_heic_without_its_extra_names_the_extra(tmp_path, monkeypatch):
    path = save(tmp_path / "a.HEIC", PHOTO[:64, :64])
    monkeypatch.setattr(images, "_FORMATS", ["JPEG"])
    with pytest.raises(ImageError, match="`heic` extra"):
        read_photo(path)
