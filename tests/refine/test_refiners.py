import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from skimage import data

from cbnc_jax import crf_refine, grabcut_refiner, load_outline_network
from cbnc_jax.io.pixels import resize
from cbnc_jax.refine.tidy import tidied
from tests.helpers import FOUR_DEVICES, finish, iou, start

GRABCUT, NETWORK = grabcut_refiner(), load_outline_network()


def star(side):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].astype(np.float32)
    return np.hypot(x, y) < 0.55 + 0.1 * np.sin(9 * np.arctan2(y, x))


def star_photo(seed=0):
    noise = np.random.default_rng(seed).normal(0, 8, (256, 256, 3))
    image = np.where(star(256)[..., None], [200, 70, 50], [70, 130, 90]) + noise
    return image.astype(np.uint8), resize(star(256).astype(np.float32), (24, 24)).clip(0.05, 0.95)


@pytest.mark.parametrize("refiner", [GRABCUT, crf_refine, NETWORK.from_guess])
def test_refining_finds_the_outline_that_the_grid_blurs(refiner):
    image, soft = star_photo()
    refined = jax.jit(jax.vmap(refiner))(image[None], soft[None])[0]
    assert iou(refined > 0.5, star(256)) > 0.99 > 0.975 > iou(cv2.resize(soft, (256, 256)) > 0.5, star(256))


@pytest.mark.parametrize("refiner", [GRABCUT, crf_refine, NETWORK.from_guess])
@pytest.mark.parametrize("level", [0.0, 1.0])
@pytest.mark.parametrize("contrast", [0, 1])
def test_empty_and_full_masks_stay_so(refiner, level, contrast):
    refined = jax.jit(refiner)(star_photo()[0] * contrast, jnp.full((24, 24), level))
    np.testing.assert_allclose(refined, level, atol=0.01)


@pytest.mark.parametrize("shape", [(256, 256), (201, 263)])
def test_the_network_beats_bicubic_interpolation_of_a_true_mask(scenes, shape):
    refine = jax.jit(lambda image, soft: NETWORK(image, soft))
    for scene in scenes:
        truth, soft = (resize(np.float32(scene.cup), size) for size in (shape, (24, 24)))
        bicubic = cv2.resize(soft, shape[::-1], interpolation=cv2.INTER_CUBIC)
        assert iou(refine(resize(scene.pixels, shape), soft) > 0.5, truth > 0.5) > iou(bicubic > 0.5, truth > 0.5)


def test_a_white_car_keeps_its_dark_tyres_and_headlight():
    body, tyres = np.pad(np.ones((70, 190), np.uint8), [(80, 106), (33, 33)]), np.zeros((256, 256), np.uint8)
    for x in (70, 185):
        cv2.circle(tyres, (x, 150), 22, 1, -1)
    image = np.repeat(np.linspace(170, 70, 256), 256 * 3).reshape(256, 256, 3)
    image[body > 0], image[tyres > 0], image[95:110, 40:60] = 240, 25, 130
    image = np.uint8(image + np.random.default_rng(0).normal(0, 3, image.shape))
    mask = np.asarray(jax.jit(NETWORK.from_guess)(image, resize(np.float32(body | tyres), (24, 24))) > 0.5)
    assert min(mask[tyres > 0].mean(), mask[95:110, 40:60].mean(), iou(mask, body | tyres)) > 0.95


def test_specks_and_false_holes_go_and_small_objects_and_true_holes_stay():
    truth = np.pad(np.ones((150, 150), np.float32), 45)
    truth[60:100, 60:100], truth[150:156, 60:66], truth[10:30, 10:30] = 0, 0, 1
    refined = truth.copy()
    refined[120:140, 120:140], refined[170, 170], refined[215:225, 100:110] = 0, 0, 1
    np.testing.assert_array_equal(tidied(refined, resize(truth, (24, 24))), truth)
    for level in (0, 1):
        assert (tidied(np.full_like(truth, level), np.full((24, 24), 0.5, np.float32)) == level).all()


@pytest.mark.parametrize("side", [1, 2, 5, 250])
def test_grabcut_survives_tiny_and_nearly_full_masks(side):
    soft = np.zeros((256, 256), np.float32)
    soft[3 : 3 + side, 3 : 3 + side] = 1
    assert GRABCUT.function(star_photo()[0], soft).any()


def test_grabcut_does_not_depend_on_order_or_thread():
    image, soft = resize(data.astronaut(), (256, 256)), star_photo()[1]
    with ThreadPoolExecutor(3) as pool:
        masks = list(pool.map(GRABCUT.function, [image] * 6, [soft] * 6))
    assert len({mask.tobytes() for mask in masks}) == 1


CALLBACK = """
import os, sys
if sys.argv[1] == "one core" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np
from tests.refine.test_refiners import GRABCUT, star_photo
images, softs = map(np.stack, zip(*map(star_photo, range(16))))
mesh, split = jax.sharding.Mesh(jax.devices(), "n"), jax.P("n")
batched = jax.vmap(GRABCUT)
for function in (batched, jax.shard_map(batched, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)):
    for _ in range(2):
        masks = np.asarray(jax.jit(function)(images, softs))
    assert np.array_equal(masks[5], GRABCUT.function(images[5], softs[5]))
print(jax.device_count())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("machine", "env", "devices"), [("one core", {}, 1), ("four devices", FOUR_DEVICES, 4)])
def test_the_callback_does_not_hang(machine, env, devices):
    stdout, _ = finish(start(sys.executable, "-c", CALLBACK, machine, env=env | {"JAX_PLATFORMS": "cpu"}), timeout=120)
    assert int(stdout) == devices


def test_the_outline_on_twelve_megapixels_follows_the_object(default):
    truth = np.pad(star(3000), ((0, 0), (500, 500)))
    photo = resize(data.grass(), truth.shape)[..., None] // np.uint8([3, 2, 4]) + np.uint8([20, 60, 20])
    photo[truth] = resize(data.chelsea()[100:200, 180:280], truth.shape)[truth] // 2 + np.uint8([120, 30, 20])
    (result,) = default([photo])
    outline = cv2.morphologyEx(truth.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    errors = cv2.distanceTransform(1 - outline, cv2.DIST_L2, 5)[result.mask != truth]
    assert errors.max() < 6  # A pixel of the refiner is 12 by 16 pixels here.
