import json

import cv2
import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from cbnc_jax import Matcher
from cbnc_jax.cli import main
from cbnc_jax.io.pixels import resize
from cbnc_jax.refine.bilateral import bilateral_solve
from cbnc_jax.segswap.fields import patch_centres
from cbnc_jax.segswap.matching.geometric import geometric_match
from cbnc_jax.segswap.settings import GeometricConfig
from cbnc_jax.segswap.synthesis.pasting import affine, random_thin_plate
from cbnc_jax.segswap.synthesis.segments import lost_mask
from tests.helpers import exported, iou, load, rows, save


def test_two_parts_that_move_apart_are_both_followed():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 24, 24, 64)).astype(np.float32)
    b[14:23, 13:22], b[1:10, 2:11] = a[1:10, 1:10], a[14:23, 14:23]
    a, b = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
    forth, back = jax.jit(geometric_match, static_argnums=2)(a, b, GeometricConfig())
    moves = (forth.field - patch_centres(24, 24)) * 24
    np.testing.assert_allclose(moves[2:9, 2:9], np.full((7, 7, 2), (12, 13)), atol=0.7)
    np.testing.assert_allclose(moves[15:22, 15:22], np.full((7, 7, 2), (-12, -13)), atol=0.7)
    assert min(forth.mask[2:9, 2:9].min(), back.mask[2:9, 3:10].min()) > 0.5
    assert max(forth.mask[:8, 16:].max(), forth.mask[16:, :8].max()) < 0.5


@pytest.mark.parametrize("seed", range(2))
def test_a_bent_image_is_followed(matcher, seed):
    warp = affine(cv2.getRotationMatrix2D((0.5, 0.5), 12, 0.85)).then(random_thin_plate(np.random.default_rng(seed)))
    match = matcher(data.astronaut(), warp.move(data.astronaut()) // 2)
    errors = 480 * np.linalg.norm(match.forth.field - warp.forth(patch_centres(32, 32)), axis=-1)
    assert np.mean(errors < 16) > 0.85
    assert match.masks[0].mean() > 0.85


def test_unrelated_or_blank_images_share_nothing(matcher):
    assert matcher(data.coffee(), data.coffee()).score > 0.9
    blank = np.full((50, 80), 200, np.uint8)
    for a, b in ((data.astronaut(), data.coffee()), (data.rocket(), data.chelsea()), (blank, data.coffee())):
        match = matcher(a, b)
        assert match.score < 0.02
        assert match.masks[0].mean() < 0.05


@pytest.mark.parametrize("other", [1, 2], ids=["mirrored", "upright"])
def test_the_default_masks_hold_the_shared_cup_and_no_stray_match(matcher, scenes, other):
    match, cups = matcher(scenes[0].pixels, scenes[other].pixels), (scenes[0].cup, scenes[other].cup)
    for mask, cup, points in zip(match.masks, cups, match.points.swapaxes(0, 1), strict=True):
        assert iou(mask, cup) > 0.75
        assert ndimage.label(mask)[1] == 1
        assert ndimage.distance_transform_edt(~cup)[tuple(points.T[::-1].astype(int))].max() < 36  # Three patches.


@pytest.mark.slow
def test_the_shipped_transformer_masks_the_shared_cup(scenes):
    transformer = Matcher("transformer")
    match = transformer(scenes[0].pixels, scenes[2].pixels)
    assert min(iou(match.masks[0], scenes[0].cup), iou(match.masks[1], scenes[2].cup)) > 0.6
    assert transformer(data.astronaut(), data.coffee()).forth.mask.mean() < 0.05


@pytest.mark.slow
def test_the_command_writes_masks_at_each_images_size_and_points_in_pixels(tmp_path, capsys):
    whole = data.chelsea()
    a, b = save(tmp_path / "a.png", whole), save(tmp_path / "b.jpg", resize(whole[40:280, 100:400], (480, 600)))
    out = tmp_path / "out"
    assert main(["match", str(a), str(b), "--out", str(out)]) == 0
    facts = json.loads((out / "match.json").read_text())
    assert float(capsys.readouterr().out) == pytest.approx(facts["score"], abs=1e-4)
    points = np.array(facts["correspondences"])
    assert np.median(np.abs(2 * (points[:, :2] - (100, 40)) - points[:, 2:])) < 8
    assert iou(load(out / "mask_a.png"), np.pad(np.ones((240, 300)), ((40, 20), (100, 51)))) > 0.8
    assert load(out / "mask_b.png").shape == (480, 600)
    assert load(out / "match.png").shape[1] == 1280

    assert main(["match", str(a), str(tmp_path / "gone.png"), "--out", str(out)]) == 1
    assert "gone.png" in capsys.readouterr().err
    assert (out / "match.json").exists()


def test_lost_takes_the_seeds_component_of_the_smaller_kind():
    keys = np.tile(np.float32([1, 0]), (12, 12, 1))
    keys[2:6, 2:6] = keys[9:11, 9:11] = (-1, 0.1)
    assert lost_mask(keys).nonzero()[0].tolist() == np.repeat(range(2, 6), 4).tolist()


def test_the_bilateral_solver_snaps_to_colours_and_keeps_a_constant():
    y, x = np.indices((160, 160))
    disc = np.hypot(y - 80, x - 80) < 45
    pixels = np.where(disc[..., None], (200, 40, 40), (30, 120, 200)).astype(np.uint8)
    square = (abs(y - 75) < 40) & (abs(x - 85) < 40)
    assert iou(square, disc) < 0.85
    assert iou(bilateral_solve(pixels, np.float32(square)) > 0.5, disc) > 0.99
    np.testing.assert_allclose(bilateral_solve(data.coffee(), np.full((400, 600), 0.7, np.float32)), 0.7, atol=1e-4)


@pytest.mark.slow
def test_lost_runs_alone(tmp_path, scenes):
    scene = scenes[0]
    assert main(["lost", str(save(tmp_path / "cup.png", scene.pixels)), "--out", str(tmp_path / "out")]) == 0
    mask = load(tmp_path / "out" / rows(tmp_path / "out")["cup.png"]["mask"])
    assert max(iou(mask, scene.cup), iou(mask, scene.distractor), iou(mask, scene.cup | scene.distractor)) > 0.7


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_matching_lowers_for_an_accelerator(matcher, platform):
    patches = np.zeros((32, 32, 384), "bfloat16")
    lowered = exported(matcher.program, (patches, patches, np.ones((32, 32), np.float32)), platform)
    assert [aval.shape for aval in lowered.out_avals[:2]] == [(1, 32, 32), (1, 32, 32, 2)]
