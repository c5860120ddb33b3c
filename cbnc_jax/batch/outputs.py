"""The files and the record of one photo."""

import errno
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.batch.plan import Task
from cbnc_jax.coseg.executor import Outcome
from cbnc_jax.errors import ImageError
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.report import pictures
from cbnc_jax.store.folder import ForeignFileError, OutputFolder

_THUMBNAIL = 160

# These concern one name. Any other error of the disk, such as its being full, stops the run.
_BAD_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EEXIST, errno.EILSEQ)


def write_photo(folder: OutputFolder, outcome: Outcome, exports: frozenset[str], classes: Mapping[str, int]) -> None:
    task: Task = outcome.entry.tag
    facts = task._asdict() | {"exports": sorted(exports)}
    error = outcome.result.error
    if error is None:
        try:
            row, files = _render(task, outcome, exports, classes[task.group])
            folder.write(task.path, facts | {"row": row}, files)
        except (ForeignFileError, ImageError, OSError) as failure:
            if isinstance(failure, OSError) and failure.errno not in _BAD_NAME:
                raise
            error, facts["key"] = str(failure), None  # The cause lies outside the photo, so the next run tries again.
    if error is not None:
        row = {"path": task.path, "group": task.group, "mask": None, "status": "failed", "presence": 0.0}
        folder.write(task.path, facts | {"row": row | {"error": error}}, {})


def thumbnail_name(stem: str) -> str:
    return f"report/photos/{stem}.jpg"


def _render(
    task: Task, outcome: Outcome, exports: frozenset[str], class_index: int
) -> tuple[dict[str, Any], dict[str, bytes]]:
    assert outcome.photo is not None
    result = outcome.result
    grey = result.grey_mask()
    mask = cv2.threshold(grey, 127, 255, cv2.THRESH_BINARY)[1]
    left, top, width, height = cv2.boundingRect(mask)
    row = {
        "path": task.path,
        "group": task.group,
        "mask": f"masks/{task.stem}.png",
        "status": result.status,
        "presence": round(result.presence, 4),
        "certainty": round(result.certainty, 4),
        "width": result.shape[1],
        "height": result.shape[0],
        "area": cv2.countNonZero(mask),
        "box": [left, top, left + width, top + height] if width else None,
    }
    small = fit_inside(outcome.photo.pixels, _THUMBNAIL)
    strip = [small, pictures.heat_map(result.relevance, small.shape), pictures.overlay(small, result.refined)]
    images = {f"masks/{task.stem}.png": mask, thumbnail_name(task.stem): np.hstack(strip)}

    # What is meant for training leaves out photos without the object.
    kinds = exports if width else exports & {"soft", "overlays"}
    if "soft" in kinds:
        images[f"soft/{task.stem}.png"] = grey
    if "labels" in kinds:
        images[f"labels/{task.stem}.png"] = (mask > 0) * np.min_scalar_type(class_index).type(class_index)
    if kinds & {"cutouts", "crops", "overlays"}:
        pixels = _full_size(outcome)
        if "cutouts" in kinds:
            # The background is wiped, not just hidden: a cut-out that is shared must not carry it along.
            images[f"cutouts/{task.stem}.png"] = np.dstack([cv2.bitwise_and(pixels, pixels, mask=mask), mask])
        if "crops" in kinds:
            images[f"crops/{task.stem}.png"] = pixels[top : top + height, left : left + width]
        if "overlays" in kinds:
            images[f"overlays/{task.stem}.jpg"] = pictures.overlay(pixels, mask)
    return row, {name: encode(image, name[-4:]) for name, image in images.items()}


def _full_size(outcome: Outcome) -> UInt8[np.ndarray, "H W 3"]:
    assert outcome.photo is not None
    if outcome.photo.pixels.shape[:2] == outcome.photo.shape:
        return outcome.photo.pixels
    return read_photo(outcome.entry.source).pixels
