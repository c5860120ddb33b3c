"""The rules round SAM, with a stand-in that draws whichever known object is clicked."""

import numpy as np

from cbnc_jax.coseg.drawing import objects_in, outlined
from cbnc_jax.models.sam import Role

ALIKE = np.ones((8, 8, 4), np.float32)


def knowing(truth):
    def ask(prompt):
        x, y, _ = [point for point in prompt if point[2] == Role.KEEP][-1]
        return [np.where(truth == truth[y, x], 5, -5).astype(np.float32)] * 4, np.full(4, 0.9)

    return ask


def boxes(*corners):
    labels = np.zeros((100, 160), np.uint8)
    for number, (left, top, right, bottom) in enumerate(corners, 1):
        labels[top:bottom, left:right] = number
    return labels


def test_neighbours_are_cut_apart_and_halves_are_joined():
    two = boxes((10, 20, 80, 80), (80, 20, 140, 80))
    np.testing.assert_array_equal(objects_in(one := two.clip(0, 1), ALIKE, knowing(two)), two)
    np.testing.assert_array_equal(objects_in(two, ALIKE, knowing(one)), one)


def test_a_label_is_part_of_its_bottle():
    parts = boxes((10, 20, 140, 80), (50, 25, 100, 75))
    assert objects_in(parts.clip(0, 1), ALIKE, knowing(parts)).max() == 1


def test_a_tiny_fragment_grows_and_a_large_object_is_not_taken_for_another():
    whole, part = boxes((10, 20, 70, 80)), boxes((10, 20, 30, 80))
    for patch, expected in ((1000, whole), (100, part)):
        np.testing.assert_array_equal(outlined(part, np.float32(part), knowing(whole), patch)[1], expected)
