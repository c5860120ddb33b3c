import cv2
import numpy as np
from hypothesis import assume, given
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from cbnc_jax.exports.polygons import coco_polygons, instances_of, yolo_line
from tests.helpers import iou


def filled_by_coco(instance, shape):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(coco_polygons(instance), *shape)))


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_pycocotools_fills_a_small_mask_exactly(mask):
    assume(mask.any())
    (instance,) = instances_of(mask.view(np.uint8))
    np.testing.assert_array_equal(filled_by_coco(instance, mask.shape), mask)
    assert all(len(polygon) >= 6 for polygon in coco_polygons(instance))


def test_holes_and_parts_survive_in_few_points():
    labels = np.zeros((900, 1200), np.uint8)
    for centre, radius, number in [
        ((400, 400), 300, 2),
        ((350, 400), 120, 0),
        ((350, 400), 50, 2),
        ((1000, 700), 90, 2),
    ]:
        cv2.circle(labels, centre, radius, number, cv2.FILLED)
    (instance,) = instances_of(labels)
    assert (instance.box, instance.area, len(instance.rings)) == ((100, 100, 1091, 791), (labels > 0).sum(), 3)
    assert iou(filled_by_coco(instance, labels.shape), labels) > 0.99
    assert sum(map(len, instance.rings)) < 200

    label, *numbers = yolo_line(4, instance, labels.shape).split()
    points = np.array(numbers, float).reshape(-1, 2) * [1200, 900]
    for whole in (np.floor, np.rint):
        assert iou(cv2.fillPoly(np.zeros_like(labels), [whole(points).astype(np.int32)], 1), labels) > 0.99
    assert label == "4"
