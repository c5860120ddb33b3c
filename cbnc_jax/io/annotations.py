"""The shapes in labelme's and COCO's files, as marks."""

import base64
import io
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from cbnc_jax.errors import UsageError
from cbnc_jax.io.marks import Mark, Region, Shape, decoded, numbers, parse_mark
from cbnc_jax.io.pixels import Mask

_NOT_THIS = re.compile(r"not([ _-].*)?|_*background_*", re.IGNORECASE)
_LINE_WIDTH = 10  # As labelme exports a line.


class Labelled(NamedTuple):
    """A mark, with its place for a message."""

    where: str
    label: str
    mark: Mark


def require_size(size: Any, shape: Shape, where: str) -> None:
    """`size` is the height and the width, which a file may leave out."""
    if None not in size and tuple(size) != shape:
        hint = "; mark the photo upright, as a viewer shows it" * (tuple(size) == shape[::-1])
        raise UsageError(f"{where}: is {size[1]} x {size[0]} pixels, and its photo {shape[1]} x {shape[0]}{hint}")


def labelme_marks(file: Path, content: Mapping[str, Any], shape: Shape) -> Iterator[Labelled]:
    require_size((content.get("imageHeight"), content.get("imageWidth")), shape, str(file))
    for number, drawn in enumerate(content["shapes"], 1):
        where, label, kind = f"{file}, shape {number}", str(drawn["label"]), drawn.get("shape_type") or "polygon"
        points, keep = numbers(drawn["points"], (-1, 2), where), not _NOT_THIS.fullmatch(label)
        if label == "__ignore__":
            continue
        if kind in ("point", "points"):
            for point, sign in zip(points, drawn.get("point_labels") or [1] * len(points), strict=True):
                yield Labelled(where, label, parse_mark({"point": point, "keep": keep and bool(sign)}, shape, where))
        elif kind == "rectangle":  # It is dragged from any corner.
            box = [*points.min(0), *points.max(0)]
            yield Labelled(where, label, parse_mark({"box": box, "keep": keep}, shape, where))
        else:
            yield Labelled(where, label, _region(_labelme_mask(kind, points, drawn, shape, where), keep, where))


def coco_marks(where: str, label: str, annotation: Mapping[str, Any], shape: Shape) -> Labelled:
    """Its segmentation, or without one its box."""
    outline, keep = annotation.get("segmentation"), not _NOT_THIS.fullmatch(label)
    if isinstance(outline, dict):
        require_size(outline["size"], shape, where)
        return Labelled(where, label, _region(decoded(outline["counts"], shape, where), keep, where))
    # Some tools write the outline of a box as an empty polygon, or as its two corners.
    if polygons := [numbers(polygon, (-1,), where) for polygon in outline or () if len(polygon) > 4]:
        _require_near(np.concatenate(polygons), shape, where)
        mask = rle.decode(rle.merge(rle.frPyObjects([polygon.tolist() for polygon in polygons], *shape)))
        return Labelled(where, label, _region(mask > 0, keep, where))
    left, top, width, height = numbers(annotation["bbox"], (4,), where)
    return Labelled(
        where, label, parse_mark({"box": [left, top, left + width, top + height], "keep": keep}, shape, where)
    )


def _labelme_mask(kind: str, points: np.ndarray, drawn: Mapping[str, Any], shape: Shape, where: str) -> Mask:
    _require_near(points, shape, where)
    canvas, corners = Image.new("1", shape[::-1]), [(x, y) for x, y in points.tolist()]
    draw = ImageDraw.Draw(canvas)
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        draw.polygon(corners, fill=1, outline=1)
    elif kind == "circle":
        draw.circle(corners[0], math.dist(*corners), fill=1, outline=1)
    elif kind in ("line", "linestrip"):
        draw.line(corners, fill=1, width=_LINE_WIDTH)
    elif kind == "mask":
        piece = np.asarray(Image.open(io.BytesIO(base64.b64decode(drawn["mask"])), formats=["PNG"]).convert("L"))
        draw.bitmap(points.min(0).astype(int).tolist(), Image.fromarray(piece > 0), fill=1)
    else:
        raise UsageError(f"{where}: is a {kind}, which is not read; draw a polygon, a rectangle or a point")
    return np.asarray(canvas.convert("L")) > 0


def _require_near(coordinates: np.ndarray, shape: Shape, where: str) -> None:
    """An outline may overhang. One that is absurdly large would take minutes to draw."""
    if np.abs(coordinates).max() > 2 * max(shape):
        raise UsageError(f"{where}: lies outside its photo, of {shape[1]} x {shape[0]} pixels as displayed")


def _region(mask: Mask, keep: bool, where: str) -> Region:
    if not mask.any():
        raise UsageError(f"{where}: is empty, or lies outside its photo, of {mask.shape[1]} x {len(mask)} pixels")
    return Region.of(mask, keep)
