"""Other tools read the exported data set, and Ultralytics trains on it. Needs `ultralytics` and `supervision`."""

import argparse
import functools
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import measure
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.io.masks import read_instances
from cbnc_jax.report.tables import text_table


def overlaps(dataset: Iterable[tuple[str, Any, Any]], out: Path) -> list[float]:
    """The IoU of each instance as it was read with the one that was written. A photo's folder is its class."""
    found = []
    for path, _, detections in dataset:
        labels = read_instances(out / "instances" / Path(path).parent.name / f"{Path(path).stem}.png")
        if len(detections) != labels.max():
            raise SystemExit(f"{path}: {len(detections)} instances were read, of {labels.max()}")
        found += [iou(mask, labels == number) for number, mask in enumerate(detections.mask, 1)]
    return found


def read_back(images: Path, out: Path) -> None:
    import supervision
    from ultralytics.data.converter import convert_coco

    def yolo(folders: Iterable[tuple[Path, Path]]) -> list[float]:
        read, data = supervision.DetectionDataset.from_yolo, str(out / "yolo/data.yaml")
        return [x for photos, labels in folders for x in overlaps(read(str(photos), str(labels), data, True), out)]

    (out / "json").mkdir()
    shutil.copy(out / "coco.json", out / "json")
    convert_coco(str(out / "json"), str(out / "converted"), use_segments=True, cls91to80=False)
    coco = functools.partial(supervision.DetectionDataset.from_coco, str(images), str(out / "coco.json"), True)
    read = {
        "coco.json, filled by pycocotools": overlaps(coco(mask_rasterizer="pycocotools"), out),
        "coco.json, rounded": overlaps(coco(mask_rasterizer="supervision"), out),
        "yolo/": yolo((own, out / "yolo/labels" / own.parent.name / own.name) for own in out.glob("yolo/images/*/*")),
        "coco.json, converted": yolo((images / own.name, own) for own in out.glob("converted/labels/coco/*")),
    }
    rows = [[name, str(len(x)), f"{np.mean(x):.4f}", f"{min(x):.4f}"] for name, x in read.items()]
    print(text_table(["read by supervision", "instances", "mean IoU", "least"], rows), flush=True)


def train(out: Path) -> None:
    from ultralytics import YOLO

    quiet = {"pretrained": False, "amp": False, "plots": False, "workers": 0, "device": "cpu"}  # Nothing is fetched.
    model = YOLO("yolo11n-seg.yaml")
    model.train(data=str(out / "yolo/data.yaml"), epochs=1, imgsz=160, batch=8, project=str(out / "runs"), **quiet)
    sides = [len(loader.dataset) for loader in (model.trainer.train_loader, model.trainer.test_loader)]
    if sum(sides) != (written := len([*out.glob("yolo/labels/**/*.txt")])):
        raise SystemExit(f"Ultralytics took {sum(sides)} of {written} images")
    print("Ultralytics trained one epoch on {} images, and validated on {}.".format(*sides))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder for each class, and no photo in two")
    images = parser.parse_args().images.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        out, home = Path(scratch, "out"), Path(scratch, "Ultralytics")
        measure("-m", "cbnc_jax", "segment", images, "--out", out, "--export", "coco", "yolo")
        home.mkdir()
        for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # Or it would download these, which only its plots use.
            (home / font).touch()
        os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch}
        from ultralytics import settings

        settings.update({name: False for name, value in settings.items() if value is True})  # `sync`, and all loggers.
        read_back(images, out)
        train(out)


if __name__ == "__main__":
    main()
