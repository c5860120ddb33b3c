import json

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data

from cbnc_jax.io.pixels import resize
from cbnc_jax.segswap.fields import patch_centres
from cbnc_jax.segswap.synthesis.pasting import Source, paste, prepare_source, random_thin_plate
from cbnc_jax.segswap.synthesis.restyle import repaint
from cbnc_jax.segswap.synthesis.segments import from_coco
from tests.helpers import iou

SIDE, PATCHES = 240, 30
seeds = st.integers(0, 2**32 - 1)
Y, X = np.indices((SIDE, SIDE))
SEGMENTS = [np.hypot(Y - 70, X - 80) < 55, (abs(Y - 190) < 35) & (abs(X - 170) < 50)]
# Each pixel's red and green say where in the source it came from, and its blue that it did.
RULER = np.dstack([X, Y, np.full_like(X, 255)]).astype(np.uint8)


def read(image, points):
    rows, columns = (points[..., axis] * image.shape[1 - axis] - 0.5 for axis in (1, 0))
    return np.stack(
        [ndimage.map_coordinates(c, [rows, columns], float, 1, "nearest") for c in image.transpose(2, 0, 1)], -1
    )


@given(seeds, st.integers(1, 2), st.booleans())
def test_the_truth_says_where_every_pixel_went(seed, objects, bend):
    pasted = paste(Source(RULER, SEGMENTS[:objects]), 0 * RULER, PATCHES, np.random.default_rng(seed), False, bend)
    assume(pasted)
    centres = patch_centres(PATCHES, PATCHES)
    for flow, in_target, in_source in [
        (pasted.source, pasted.source.field, centres),
        (pasted.target, centres, pasted.target.field),
    ]:
        seen = read(pasted.pixels, in_target)
        inside = (flow.mask > 0.99) & (seen[..., 2] > 254.9)
        assert inside.sum() > 0.6 * np.sum(flow.mask > 0.99) > 0
        np.testing.assert_allclose(seen[inside][:, :2], (in_source * SIDE - 0.5)[inside], atol=1.3)
    np.testing.assert_allclose(pasted.target.mask, resize(pasted.pixels[..., 2] / 255, (PATCHES, PATCHES)), atol=0.25)
    assert iou(pasted.source.mask > 0.5, resize(np.any(SEGMENTS[:objects], 0) * 1.0, (PATCHES, PATCHES)) > 0.5) > 0.85


def test_segments_rotate_both_ways():
    angles = []
    for seed in range(30):
        if pasted := paste(Source(RULER, SEGMENTS[:1]), RULER, PATCHES, np.random.default_rng(seed), poisson=False):
            dx, dy = pasted.source.field[8, 12] - pasted.source.field[8, 8]
            angles.append(np.degrees(np.arctan2(dy, dx)))
    assert -15 <= min(angles) < -8
    assert 8 < max(angles) <= 15


@pytest.mark.parametrize("seed", range(4))
def test_poisson_blending_keeps_the_gradients_in_place_and_takes_the_backgrounds_level(seed):
    source, background = Source(resize(data.astronaut(), (SIDE, SIDE)) // 3, SEGMENTS), np.full_like(RULER, 150)
    plain, blended = (
        paste(source, background, PATCHES, np.random.default_rng(seed), poisson) for poisson in (False, True)
    )
    inside = ndimage.binary_erosion(plain.pixels[..., 0] != 150, iterations=5)
    bends = (cv2.Laplacian(p.pixels[..., 0], cv2.CV_32F)[inside] for p in (plain, blended))
    assert np.corrcoef(*bends)[0, 1] > 0.95
    assert abs(blended.pixels[inside].mean() - 150) < 40 < abs(plain.pixels[inside].mean() - 150)


@given(seeds)
def test_a_thin_plate_warp_has_its_inverse(seed):
    warp, points = random_thin_plate(np.random.default_rng(seed)), patch_centres(20, 20)
    assert np.abs(warp.forth(points) - points).max() > 0.01
    np.testing.assert_allclose(warp.back(warp.forth(points)), points, atol=2e-3)


@given(seeds)
def test_a_source_keeps_its_segment_whatever_the_crop(seed):
    pixels = np.dstack([255 * SEGMENTS[0]] * 3).astype(np.uint8)
    source = prepare_source(pixels, [SEGMENTS[0], np.roll(SEGMENTS[0], 112, 1)], 128, np.random.default_rng(seed))
    (segment,) = source.segments  # The second one touches the first once both have grown.
    assert segment[source.pixels[..., 0] > 127].all()
    assert 1.1 < segment.sum() / np.sum(source.pixels[..., 0] > 127) < 1.4


def test_repainting_changes_the_look_and_not_the_layout():
    content = resize(data.astronaut(), (128, 128))
    painted = [repaint(content, data.coffee(), np.random.default_rng(seed)) for seed in range(8)]
    assert np.mean([np.abs(p - content.astype(int)).mean() for p in painted]) > 10
    assert min(np.corrcoef(p.mean(-1).ravel(), content.mean(-1).ravel())[0, 1] for p in painted) > 0.7


def test_coco_annotations_give_instances_but_not_crowds(tmp_path):
    (tmp_path / "a.jpg").touch()
    square = {"image_id": 1, "segmentation": [[10, 10, 30, 10, 30, 30, 10, 30]]}
    notes = [square | {"id": 1, "category_id": 7, "iscrowd": 0}, square | {"id": 2, "category_id": 9, "iscrowd": 1}]
    images = [{"id": n, "file_name": name, "height": 40, "width": 80} for n, name in ((1, "a.jpg"), (2, "gone.jpg"))]
    (tmp_path / "instances.json").write_text(json.dumps({"images": images, "annotations": notes}))
    (photo,) = from_coco(tmp_path, tmp_path / "instances.json")
    ((category, mask),) = photo.segments((20, 40))
    assert (photo.categories, category) == ({7, 9}, 7)
    assert mask[5:15, 5:15].all()
    assert mask.sum() == 100
