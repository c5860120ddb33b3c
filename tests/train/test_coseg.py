import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from tests.helpers import cbnc, finish, iou, load, save, start
from tests.train.commands import TRAIN
from train.coseg import scenes


@given(st.integers(0, 9999))
def test_a_mosaics_mask_is_where_its_objects_are(seed):
    disc = tiny.photo(seed)[:, :64]
    tile = np.dstack([disc, (disc[..., 0] > 200) * np.uint8(255)])
    pixels, alpha = scenes.mosaic([tile], [np.zeros_like(disc)], 128, np.random.default_rng(seed))
    assert iou(alpha > 0.5, pixels[..., 0] > 135) > 0.93


def test_a_pasted_scenes_mask_is_where_the_object_shows():
    disc, overlaps = tiny.photo(0)[..., 0] > 200, []
    white, black = np.full((*disc.shape, 3), 255, np.uint8), np.zeros((64, 64, 3), np.uint8)
    for seed in range(40):
        pixels, alpha = scenes.compose([scenes.CutOut(white, disc)], [black], 96, np.random.default_rng(seed))
        overlaps.append(iou(alpha > 0.5, pixels.mean(2) > (int(pixels.min()) + int(pixels.max())) / 2))
    # In the others, the same cut-out is also the ground, or the thing that is not wanted.
    assert np.mean(np.array(overlaps) > 0.9) > 0.4


@pytest.mark.slow
def test_both_networks_are_trained_from_bare_photos_and_used(tmp_path, vit):
    for seed in range(8):
        save(tmp_path / "things" / "ab"[seed % 2] / f"{seed}.png", tiny.photo(seed))
        save(tmp_path / "grounds" / f"{seed // 4}.png", tiny.photo(seed)[:, :, [1, 2, 1]])
    options = ["--photos", "things", "--scenes", "grounds", "--backbone", vit, "--made", 4, "--out", tmp_path / "run"]
    options += ["--head_steps", 40, "--steps", 40, "--loop.warm_up", 5, "--loop.batch_size", 2]
    finish(start(*TRAIN["coseg"], "--data", tmp_path, *options))
    options = [*tiny.coseg_options(vit), "--refine.size", 96, "--weights", tmp_path / "run"]
    assert cbnc("segment", tmp_path / "things/a", "--out", tmp_path / "out", *options) == 0
    assert iou(load(tmp_path / "out/masks/0.png") > 0, tiny.photo(0)[..., 0] > 200) > 0.8
    assert json.loads((tmp_path / "out/manifest.json").read_text())["settings"]["weights"] == str(tmp_path / "run")
