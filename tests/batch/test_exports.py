import json
import logging
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from cbnc_jax.exports import Export
from cbnc_jax.exports.datasets import run_lengths
from cbnc_jax.io.pixels import resize
from tests.helpers import load, rows, save

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2)))
def test_pycocotools_decodes_our_run_lengths(mask):
    encoded = coco_mask.frPyObjects({"size": list(mask.shape), "counts": run_lengths(mask)}, *mask.shape)
    np.testing.assert_array_equal(coco_mask.decode(encoded), mask)


def test_every_export_agrees_with_the_mask(segment, folder, out, photos, caplog):
    caplog.set_level(logging.INFO)
    photo = resize(photos[3], (900, 1200))
    save(folder / "b/3.png", photo)
    save(folder / "b/blank.png", 0 * photos[0])
    (folder / "b/bad.png").touch()
    segment()
    segment(exports=frozenset(get_args(Export)))
    assert "Exported 6 photos" in caplog.text
    assert "left out 1 absent, 1 failed" in caplog.text

    mask = load(out / "masks/b/3.png") > 0
    y, x = np.nonzero(mask)
    box = [x.min(), y.min(), x.max() + 1, y.max() + 1]
    np.testing.assert_array_equal(load(out / "cutouts/b/3.png"), np.dstack([photo * mask[..., None], mask * 255]))
    np.testing.assert_array_equal(load(out / "crops/b/3.png"), photo[box[1] : box[3], box[0] : box[2]])
    np.testing.assert_array_equal(load(out / "soft/b/3.png") > 127, mask)
    np.testing.assert_array_equal(load(out / "labels/b/3.png"), 2 * mask)
    assert load(out / "overlays/b/3.jpg")[~mask].mean() < photo[~mask].mean() / 2
    assert json.loads((out / "classes.json").read_text())[2] == {"id": 2, "name": "b"}
    boxes = [json.loads(line) for line in (out / "boxes.jsonl").read_text().splitlines()]
    assert (len(boxes), boxes[3]) == (6, {"path": "b/3.png", "group": "b", "box": box})
    for kind in ("cutouts", "crops", "labels"):
        assert sorted(path.name for path in (out / kind / "b").iterdir()) == ["3.png", "4.png", "5.png"]

    coco = COCO(out / "coco.json")
    assert len(coco.imgs) == 6
    for annotation in coco.anns.values():
        row = rows(out)[coco.imgs[annotation["image_id"]]["file_name"]]
        assert coco.cats[annotation["category_id"]]["name"] == row["group"]
        np.testing.assert_array_equal(coco.annToMask(annotation) * 255, load(out / row["mask"]))
        assert annotation["bbox"] == coco_mask.toBbox(coco.annToRLE(annotation)).tolist()


def test_a_new_group_does_not_renumber_the_classes(segment, folder, out, photos):
    segment(exports=frozenset({"labels"}))
    save(folder / "0 sorts first/x.png", photos[0])
    segment()
    assert [load(out / "labels" / name).max() for name in ("a/0.png", "b/3.png", "0 sorts first/x.png")] == [1, 2, 3]
