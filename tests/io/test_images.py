import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms
from skimage import data

from cbnc_jax.errors import ImageError
from cbnc_jax.io import images
from cbnc_jax.io.images import read_photo
from tests.helpers import adobe_rgb, save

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


def test_a_mistyped_exif_tag_does_not_hide_the_orientation(tmp_path):
    tags = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(
        ">HHI4s", 0x011A, 2, 3, b"72"
    )  # A resolution as text.
    path = save(
        tmp_path / "a.jpg", STORED[6](PHOTO), exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + tags + bytes(4), quality=95
    )
    with Image.open(path) as image:
        assert max(difference(read_photo(source).pixels, PHOTO) for source in (path, image)) < 3
    assert difference(read_photo(save(tmp_path / "b.png", PHOTO, exif=b"Exif\0\0broken")).pixels, PHOTO) == 0


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("limit", [10**6, 2000])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive, limit):
    whole = save(tmp_path / "a.jpg", PHOTO, progressive=progressive).read_bytes()
    np.testing.assert_array_equal(read_photo(whole[:-2], limit).pixels, read_photo(whole, limit).pixels)
    with pytest.raises(ImageError, match="truncated"):
        read_photo(whole[: len(whole) // 2], limit)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("pixels", [GREY, PHOTO], ids=["grey", "colour"])
def test_fewer_bits_stored_in_sixteen(pixels, bits):
    deep = np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)
    tifffile.imwrite(tiff := io.BytesIO(), deep, compression="lzw")
    opaque = np.dstack([deep, np.full(deep.shape[:2], 65535, np.uint16)])
    for source in (deep, imagecodecs.png_encode(deep), imagecodecs.png_encode(opaque), tiff.getvalue()):
        assert difference(read_photo(source).pixels, read_photo(pixels).pixels) == 0


DEEP, OPAQUE = PHOTO * np.uint16(257), np.full(PHOTO.shape[:2], 65535, np.uint16)


@pytest.mark.parametrize(
    ("samples", "options", "shown"),
    [
        *((np.asarray(PHOTO / 255, kind), {"photometric": "rgb"}, PHOTO) for kind in ("f2", "f4", ">f8")),
        *((GREY.astype(kind) * 16, {}, GREY) for kind in ("i2", "i4", "u4")),
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, PHOTO),
        (PHOTO.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, PHOTO),
        (np.dstack([DEEP, 0 * OPAQUE]), {"photometric": "rgb", "extrasamples": ["unspecified"]}, PHOTO),
        (np.dstack([DEEP, 0 * OPAQUE]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}, 255 + 0 * PHOTO),
        (np.dstack([DEEP // 2, OPAQUE // 2 + 1]), {"photometric": "rgb", "extrasamples": [1]}, PHOTO // 2 + 127),
        (np.dstack([~DEEP, 0 * OPAQUE]), {"photometric": "separated"}, PHOTO),
        (~GREY, {"photometric": "miniswhite"}, GREY),
        (~GREY * np.uint16(257), {"photometric": "miniswhite"}, GREY),
        (np.float32(~GREY / 255), {"photometric": "miniswhite"}, GREY),
        (GREY * np.uint16(257), {"photometric": "palette", "colormap": [~np.arange(65536, dtype="u2")] * 3}, ~GREY),
        (STORED[6](DEEP), {"extratags": [(274, "H", 1, 6)]}, PHOTO),
    ],
)
def test_tiffs_of_every_sample_format_and_photometric_tag(samples, options, shown):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    assert difference(read_photo(file.getvalue()).pixels, read_photo(shown).pixels) < 1


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (np.float32(PHOTO), {"photometric": "rgb"}, "float32 pixels from 0 to 231"),
        (np.int16(GREY) - 100, {}, "int16 pixels from -97"),
        (np.dstack([GREY] * 5), {"photometric": "minisblack", "planarconfig": "contig"}, "5 MINISBLACK bands"),
        (GREY, {"photometric": "cfa"}, "CFA"),
    ],
)
def test_a_tiff_with_no_clear_look_names_the_cause(samples, options, cause):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    with pytest.raises(ImageError, match=cause):
        read_photo(file.getvalue())


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_colour_profile_is_honoured(tmp_path, suffix):
    stored, profile = adobe_rgb(PHOTO)
    path = save(tmp_path / f"a.{suffix}", stored, icc_profile=profile, **({} if suffix == "tif" else {"quality": 98}))
    assert difference(read_photo(path).pixels, PHOTO) < 2 < difference(read_photo(path, srgb=False).pixels, PHOTO)


def test_an_srgb_profile_or_a_broken_one_changes_nothing(tmp_path):
    for profile in (ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"broken"):
        assert difference(read_photo(save(tmp_path / "a.png", PHOTO, icc_profile=profile)).pixels, PHOTO) == 0
