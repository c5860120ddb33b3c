import json
import logging
import os
import posixpath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbnc_jax.errors import UsageError
from cbnc_jax.io.collection import output_stems
from cbnc_jax.io.pixels import resize
from tests.helpers import contents, iou, load, rows, save


def test_the_tree_is_mirrored_with_the_masks_of_the_python_interface(segment, out, fast, photos):
    assert segment() == {"a/0.png", "a/1.png", "a/2.png", "b/3.png", "b/4.png", "b/5.png"}
    for number, result in enumerate(fast(photos[:3])):
        row = rows(out)[f"a/{number}.png"]
        assert (row["status"], row["presence"]) == ("ok", pytest.approx(result.presence, abs=1e-4))
        np.testing.assert_array_equal(load(out / row["mask"]), result.mask * 255)
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["complete"], manifest["settings"]["preset"]) == (2, True, "fast")
    assert [len(digest) for digest in manifest["weights"].values()] == [64]


def test_every_kind_of_file_gives_the_mask_of_a_clean_copy(segment, folder, out, photos):
    photo, exif = Image.fromarray(photos[0][:300]), Image.Exif()
    exif[0x0112] = 6
    same = {"clean.png": photo, "A B.BMP": photo, "猫.tif": photo, "alpha.png": photo.convert("RGBA")}
    lossy = dict.fromkeys(["j.JPG", "w.webp", "g.gif", "v.avif", "h.heic"], photo) | {"c.jpg": photo.convert("CMYK")}
    for name, image in (same | lossy).items():
        save(folder / "a" / name, image)
    save(folder / "a/turned.png", photo.rotate(90, expand=True), exif=exif)
    save(folder / "a/large.jpg", resize(photos[0][:300], (2400, 3072)))
    segment(folder / "a")
    masks = {name: load(out / row["mask"]) for name, row in rows(out).items()}
    assert min(iou(masks[name], masks["clean.png"]) for name in [*same, "turned.png"]) > 0.99
    assert min(iou(masks[name], masks["clean.png"]) for name in lossy) > 0.9
    assert masks["large.jpg"].shape == (2400, 3072)
    assert iou(masks["large.jpg"][4::8, 4::8], masks["clean.png"]) > 0.9


def test_bad_files_and_awkward_names_stop_nothing(segment, folder, out, photos):
    (folder / "a/empty.jpg").touch()
    (folder / "a/dangling.jpg").symlink_to("nowhere")
    (folder / "c").mkdir()
    (folder / "c/text.png").write_text("not a photo")
    long, undecodable = "x" * 251, os.fsdecode(b"a/caf\xe9.png")
    for name in ("a/0.jpg", undecodable, f"b/{long}.jpg", f"b/{long}.png"):
        save(folder / name, photos[0])
    assert {"a/0.jpg.png", "a/0.png.png", undecodable} < segment()
    failed = {path: row["error"] for path, row in rows(out).items() if row["status"] == "failed"}
    assert set(failed) == {"a/empty.jpg", "a/dangling.jpg", "c/text.png", f"b/{long}.jpg", f"b/{long}.png"}
    assert "not an image" in failed["c/text.png"]


NAMES = st.builds("".join, st.tuples(st.sampled_from("aA"), *[st.sampled_from(["", ".jpg", ".png"])] * 2))


@given(st.sets(NAMES.map(lambda name: name + ".png") | NAMES.map(lambda name: name + ".jpg"), min_size=1))
def test_no_two_photos_share_an_output_name(names):
    stems = output_stems(names)
    assert len(set(stems.values())) == len(names)
    assert all(stem in (path, posixpath.splitext(path)[0]) for path, stem in stems.items())


def test_group_depth_joins_folders(segment, folder, out):
    (folder / "b").rename(folder / "a/camera2")
    segment(group_depth=1)
    assert {row["group"] for row in rows(out).values()} == {"a"}
    segment()
    assert {row["group"] for row in rows(out).values()} == {"a", "a/camera2"}


def test_outputs_inside_the_input_are_not_read_back(segment, folder):
    for name in ("out", "out", "second", "a", "a"):
        segment(out=folder / name)
        assert len(rows(folder / name)) == 6


def test_outputs_may_not_be_mixed_with_the_photos(segment, folder, out):
    segment()
    for images, target in [(folder, folder), (out / "masks", out)]:
        with pytest.raises(UsageError, match="mixed with the photos"):
            segment(images, target)


def test_a_trial_estimates_the_run_and_never_passes_for_it(segment, out, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    assert len(segment(sample=2)) == 4
    assert "Estimate for all 6 photos: 0:00:0" in caplog.text
    assert len(segment()) == 6
    before = contents(out)
    with pytest.raises(UsageError, match="holds a full run"):
        segment(sample=2)
    assert contents(out) == before
