"""What the exports say of a photo: its class, its number, its colours and its size in print."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import tiny
from tests.helpers import adobe_rgb, cbnc, load, save


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        save(Path(f"inbox/day{number // 2}/{number}.png"), tiny.photo(number))


def test_one_model_names_the_category_and_image_ids_outlast_new_photos(vit, capsys):
    def coco():
        assert (
            cbnc(
                "segment",
                "inbox",
                "--out",
                "out",
                "--class-model",
                "m",
                *tiny.coseg_options(vit),
                "--export",
                "coco",
                "labels",
            )
            == 0
        )
        return json.loads(Path("out/coco.json").read_text())

    save(Path("disc/0.png"), tiny.photo(9))
    assert cbnc("fit", "disc", "--out", "m", *tiny.coseg_options(vit)) == 0
    before = coco()
    assert "disc for day0, disc for day1" in capsys.readouterr().err
    assert before["categories"] == [{"id": 1, "name": "disc"}]
    assert {note["category_id"] for note in before["annotations"]} == {load("out/labels/day1/3.png").max()} == {1}
    save(Path("inbox/a new day/7.png"), tiny.photo(7))
    after = coco()
    assert (after["images"][1:], after["annotations"][1:]) == (before["images"], before["annotations"])


def test_a_cutout_keeps_the_pixels_profile_and_resolution_of_its_photo(vit):
    stored, profile = adobe_rgb(tiny.photo(0))
    save(Path("inbox/day0/0.png"), stored, icc_profile=profile, dpi=(300, 300))
    assert (
        cbnc("segment", "inbox", "--out", "out", *tiny.coseg_options(vit), "--export", "cutouts", "crops", "overlays")
        == 0
    )
    for file in ("cutouts/day0/0.png", "crops/day0/0.png", "overlays/day0/0.jpg"):
        with Image.open(Path("out", file)) as image:
            assert (image.info["icc_profile"], image.info["dpi"]) == (profile, pytest.approx((300, 300), abs=0.1))
    cutout = load("out/cutouts/day0/0.png")
    solid, clear = cutout[..., 3] == 255, cutout[..., 3] == 0  # Between them, the background's colour is taken out.
    assert solid.sum() > 500 and not cutout[clear].any()
    np.testing.assert_array_equal(cutout[solid, :3], stored[solid])
