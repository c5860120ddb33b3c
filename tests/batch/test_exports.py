import json
import logging
import shutil
from typing import get_args

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from cbnc_jax.exports import CutoutConfig, Export
from cbnc_jax.io.pixels import resize
from tests.helpers import iou, load, rows, save

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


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
    cutout = load(out / "cutouts/b/3.png")
    assert iou(cutout[..., 3] > 127, mask) > 0.95
    assert (cutout[..., :3] == photo).all(-1)[mask].mean() > 0.9
    assert not cutout[cutout[..., 3] == 0].any()
    np.testing.assert_array_equal(load(out / "instances/b/3.png"), mask)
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
        mask = load(out / row["mask"])
        assert iou(coco.annToMask(annotation), mask) > 0.99
        assert annotation["bbox"] == coco_mask.toBbox(coco_mask.encode(np.asfortranarray(mask // 255))).tolist()


def test_a_new_group_does_not_renumber_the_classes(segment, folder, out, photos):
    segment(exports=frozenset({"labels"}))
    save(folder / "0 sorts first/x.png", photos[0])
    segment()
    assert [load(out / "labels" / name).max() for name in ("a/0.png", "b/3.png", "0 sorts first/x.png")] == [1, 2, 3]


def yolo_set(out):
    """By stem: the side, and the class of each object."""
    found = {}
    for file in (out / "yolo/labels").rglob("*.txt"):
        side, stem = file.relative_to(out / "yolo/labels").with_suffix("").as_posix().split("/", 1)
        assert len([*(out / "yolo/images" / side).glob(f"{stem}.*")]) == 1
        found[stem] = side, [int(line.split()[0]) for line in file.read_text().splitlines()]
    assert len(found) == len([*(out / "yolo/images").rglob("*.*")])
    return found


def test_a_data_set_has_each_instance_and_each_photo_once(segment, folder, out, photos, scenes):
    shutil.copy(folder / "a/0.png", folder / "b/also.png")
    (exif := Image.Exif())[0x0112] = 6
    save(folder / "b/turned.jpg", np.rot90(photos[4][40:340]), exif=exif)
    segment(exports=frozenset({"yolo", "coco", "boxes"}))
    two = scenes[1].cup * np.uint8(255)  # A correction teaches its group, so most of it must be right.
    left, top, width, height = cv2.boundingRect(two)
    two[350:380, 350:380] = 255
    save(out / "masks/a/1.png", two)
    segment()

    before = yolo_set(out)
    assert yaml.safe_load((out / "yolo/data.yaml").read_text())["names"] == {0: "a", 1: "b"}
    assert (before["a/0"][1], before["a/1"][1], "b/also" in before) == ([0, 1], [0, 0], False)
    assert {side for side, _ in before.values()} == {"train", "val"}
    assert load(next(out.glob("yolo/images/*/b/turned.jpg"))).shape == (300, 384, 3)
    boxes = [json.loads(line) for line in (out / "boxes.jsonl").read_text().splitlines()]
    corrected = [one["box"] for one in boxes if one["path"] == "a/1.png"]
    assert corrected == [[left, top, left + width, top + height], [350, 350, 380, 380]]
    coco = COCO(out / "coco.json")
    classes = {coco.imgs[n]["file_name"]: [one["category_id"] for one in own] for n, own in coco.imgToAnns.items()}
    assert (classes["a/0.png"], classes["a/1.png"], len(classes), len(coco.anns)) == ([1, 2], [1, 1], 7, 9)

    save(folder / "a/new.png", photos[2][::-1])
    (folder / "b/5.png").unlink()
    segment()
    assert {stem: yolo_set(out)[stem][0] for stem in before} == {stem: side for stem, (side, _) in before.items()}
    segment(prune=True)
    assert yolo_set(out).keys() == before.keys() - {"b/5"} | {"a/new"}


def test_new_options_redo_the_cut_outs(segment, out):
    segment(exports=frozenset({"cutouts"}))
    segment(cutouts=CutoutConfig("white", 0.1, "webp"))
    assert [path.name for path in sorted((out / "cutouts/a").iterdir())] == ["0.webp", "1.webp", "2.webp"]
    assert load(out / "cutouts/a/0.webp")[:5].min() > 250
