import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from cbnc_jax import Cosegmenter, Result
from cbnc_jax.coseg.instances import split_instances
from cbnc_jax.io.pixels import resize
from tests.helpers import iou

ALIKE = np.ones((8, 8, 4), np.float32)


def discs(*centres):
    labels = np.zeros((200, 300), np.uint8)
    for number, centre in enumerate(centres, 1):
        cv2.circle(labels, centre, 45, number, cv2.FILLED)
    return labels, np.uint8([[0, 0, 0], [220, 40, 40], [40, 40, 220], [220, 220, 40]])[labels]


def test_touching_objects_are_told_apart():
    truth, pixels = discs((70, 100), (145, 100), (215, 70))
    found = split_instances(truth > 0, pixels, ALIKE)
    assert found.max() == 3
    assert min(max(iou(found == a, truth == b) for a in (1, 2, 3)) for b in (1, 2, 3)) > 0.9


def test_a_bunch_with_no_necks_is_cut_into_its_things_and_stripes_are_not():
    truth, pixels = discs((150, 85), (104, 115), (196, 115))
    found = split_instances(truth > 0, pixels, ALIKE)
    assert found.max() == 3
    assert min(max(iou(found == a, truth == b) for a in (1, 2, 3)) for b in (1, 2, 3)) > 0.9
    flag = np.zeros((200, 300), np.uint8)
    flag[50:150, 30:270] = np.repeat([1, 2, 3], 80)[None]
    assert split_instances(flag > 0, 80 * flag[..., None] * np.uint8([[[1, 0, 1]]]), ALIKE).max() == 1


def test_unlike_parts_are_one_object():
    truth, pixels = discs((110, 100), (190, 100))
    looks = np.zeros((8, 8, 2), np.float32)
    looks[:, :4, 0] = looks[:, 4:, 1] = 1
    assert split_instances(truth > 0, pixels, looks).max() == 1


def test_an_object_cut_in_two_stays_one():
    truth, pixels = discs((150, 100))
    truth[:, 144:156], pixels[:, 144:156] = 0, 90
    looks = ALIKE + np.random.default_rng(0).normal(size=ALIKE.shape)
    assert split_instances(truth > 0, pixels, looks).max() == 1


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=24)))
def test_instances_cover_the_mask_and_come_largest_first(mask):
    square = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    instances = Result("ok", mask.shape, refined=mask.astype(np.float32), looks=ALIKE, square=square).instances
    np.testing.assert_array_equal(instances > 0, mask)
    areas = np.bincount(instances.ravel())[1:].tolist()
    assert areas == sorted(filter(None, areas), reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "sam"])
def test_one_cup_is_one_and_two_are_two(default, scenes, photos, preset):
    cosegmenter = default if preset == "default" else Cosegmenter(preset)
    pair, cups = np.hstack([photos[0]] * 2), np.hstack([scenes[0].cup, 2 * scenes[0].cup])
    *singles, double = cosegmenter([*photos, resize(pair, (600, 1200))])
    assert [result.instances.max() for result in singles] == [1] * 6
    assert np.mean([iou(result.mask, scene.cup) for result, scene in zip(singles, scenes, strict=True)]) > 0.9
    found = cv2.resize(double.instances, cups.shape[::-1], interpolation=cv2.INTER_NEAREST)
    assert found.max() == 2
    assert min(max(iou(found == a, cups == b) for a in (1, 2)) for b in (1, 2)) > 0.8
