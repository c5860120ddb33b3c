"""What a user marks on a photo: clicks, boxes, strokes and regions, in pixels of the photo as displayed."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt8
from pycocotools import mask as rle

from cbnc_jax.errors import UsageError
from cbnc_jax.io.pixels import Mask, resize

Canvas = UInt8[np.ndarray, "H W"]
Shape = tuple[int, int]

_OVERHANG = 2  # Pixels by which a tool's rounding may put a box outside its photo.
_DOT = 0.004  # The radius of a click that the mask would not obey, as a share of the diagonal.


@dataclasses.dataclass(frozen=True)
class Point:
    """One that `adds` mends the mask that the photo has. Any other says what the object is."""

    point: tuple[float, float]
    keep: bool = True
    adds: bool = False

    def pixel(self, shape: Shape, size: Shape) -> tuple[int, int]:
        """Its row and column on a canvas of that size."""
        row, column = (min(int(at * n / of), n - 1) for at, n, of in zip(self.point[::-1], size, shape, strict=True))
        return row, column

    def drawn(self, shape: Shape, size: Shape) -> Canvas:
        radius = round(_DOT * math.hypot(*size))
        return cv2.circle(np.zeros(size, np.uint8), self.pixel(shape, size)[::-1], radius, 255, cv2.FILLED)


@dataclasses.dataclass(frozen=True)
class Box:
    box: tuple[float, float, float, float]
    keep: bool = True

    def window(self, shape: Shape, size: Shape) -> tuple[slice, slice]:
        rows, columns = (
            slice(min(int(start * n / of), n - 1), math.ceil(stop * n / of))
            for (start, stop), n, of in zip((self.box[1::2], self.box[::2]), size, shape, strict=True)
        )
        return rows, columns

    def drawn(self, shape: Shape, size: Shape) -> Canvas:
        canvas = np.zeros(size, np.uint8)
        canvas[self.window(shape, size)] = 255
        return canvas


@dataclasses.dataclass(frozen=True)
class Stroke:
    stroke: tuple[tuple[float, float], ...]
    radius: float
    keep: bool = True

    def drawn(self, shape: Shape, size: Shape) -> Canvas:
        scale = min(1.0, math.sqrt(size[0] * size[1] / (shape[0] * shape[1])) * 2)
        canvas = np.zeros([max(1, round(scale * side)) for side in shape], np.uint8)
        points = (scale * np.array([self.stroke[0], *self.stroke])).astype(np.int32)
        return resize(cv2.polylines(canvas, [points], False, 255, max(1, round(2 * scale * self.radius))), size)


@dataclasses.dataclass(frozen=True)
class Region:
    """A mask, as COCO's compressed run lengths."""

    region: str
    keep: bool = True

    @classmethod
    def of(cls, mask: Mask, keep: bool = True) -> "Region":
        return cls(rle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode(), keep)

    def area(self, shape: Shape) -> int:
        return int(rle.area({"size": shape, "counts": self.region}))

    def drawn(self, shape: Shape, size: Shape) -> Canvas:
        # Run lengths go down the columns, and OpenCV transposes faster than NumPy.
        return cv2.transpose(resize(rle.decode({"size": shape, "counts": self.region}).T * np.uint8(255), size[::-1]))


Mark = Point | Box | Stroke | Region


@dataclasses.dataclass(frozen=True)
class Marks:
    """Those of one photo. A later mark overrules an earlier one."""

    shape: Shape
    marks: tuple[Mark, ...]

    @property
    def defining(self) -> list[Mark]:
        """Those that say what the object is. The others only mend a mask."""
        kept = (mark for mark in self.marks if mark.keep and not isinstance(mark, Stroke))
        return [mark for mark in kept if not (isinstance(mark, Point) and mark.adds)]

    @property
    def is_whole(self) -> bool:
        """Whether all that is not marked is background."""
        return {*map(type, self.defining)} == {Region} and not any(isinstance(m, Point) and m.keep for m in self.marks)

    @property
    def boxes(self) -> list[Box]:
        return [mark for mark in self.defining if isinstance(mark, Box)]

    def known(self, size: Shape) -> tuple[Canvas, Canvas]:
        """Where the object surely is, and where it surely is not. Clicks are too small to count."""
        kept, dropped = np.zeros(size, np.uint8), np.full(size, 255 * self.is_whole, np.uint8)
        for mark in self.marks:
            if not (isinstance(mark, Point) or mark in self.boxes):
                own, other, drawn = *((kept, dropped) if mark.keep else (dropped, kept)), mark.drawn(self.shape, size)
                np.maximum(own, drawn, out=own)
                np.minimum(other, ~drawn, out=other)
        return kept, dropped

    def imposed(self, grey: Canvas) -> Canvas:
        """A soft mask of any size, changed as little as the marks allow."""
        size = grey.shape[0], grey.shape[1]
        grey = np.zeros_like(grey) if self.is_whole else self._boxed(grey.copy())
        clicks = set[tuple[int, int]]()
        for mark in self.marks:
            pixel = mark.pixel(self.shape, size) if isinstance(mark, Point) else None
            if not (mark in self.boxes or (pixel and (grey[pixel] > 127) == mark.keep)):
                before, drawn = grey, mark.drawn(self.shape, size)
                grey = cv2.max(grey, drawn) if mark.keep else cv2.min(grey, ~drawn)
                for other in clicks - {pixel} if pixel else ():  # A click's dot spares the other clicks.
                    grey[other] = before[other]
            clicks |= {pixel} if pixel else set()
        return grey

    def _boxed(self, grey: Canvas) -> Canvas:
        """What reaches into a box ends at it, unless it was clicked outside. Parts that lie apart are other objects."""
        if not self.boxes:
            return grey
        size, inside = (grey.shape[0], grey.shape[1]), np.zeros(grey.shape, bool)
        for box in self.boxes:
            inside[window := box.window(self.shape, size)] = True
            if grey[window].max() <= 127:
                grey[window] = 255 * cv2.getStructuringElement(cv2.MORPH_ELLIPSE, grey[window].shape[::-1])
        count, parts = cv2.connectedComponents((grey > 127).view(np.uint8))
        is_boxed = np.bincount(parts[inside], minlength=count) > 0
        clicks = (mark.pixel(self.shape, size) for mark in self.marks if isinstance(mark, Point) and mark.keep)
        is_boxed[[parts[pixel] for pixel in clicks if not inside[pixel]]] = False
        is_boxed[0] = True  # Or a soft rim would be left where a part was.
        grey[is_boxed.take(parts) & ~inside] = 0
        return grey


def parse_mark(fields: Mapping[str, Any], shape: Shape, where: str) -> Mark:
    """The reverse of `vars`, for a mark that comes from outside. An error starts with `where`."""
    kinds = [kind for kind in ("point", "box", "stroke", "region") if kind in fields]
    if len(kinds) != 1:
        raise UsageError(f'{where}: needs either "point": [x, y] or "box": [left, top, right, bottom]')
    kind, value, keep, (height, width) = kinds[0], fields[kinds[0]], fields.get("keep", True), shape
    if unknown := fields.keys() - {kind, "keep", {"point": "adds", "stroke": "radius"}.get(kind)}:
        raise UsageError(f"{where}: has {', '.join(sorted(map(str, unknown)))}, which an example does not; remove it")
    if not isinstance(keep, bool | np.bool_):
        raise UsageError(f"{where}: keep is {keep!r}; it must be true or false")
    outside = UsageError(f"{where}: lies outside its photo, of {width} x {height} pixels as displayed")
    if kind == "region":
        return Region.of(decoded(value, shape, where), bool(keep))
    if kind == "stroke":
        points, radius = numbers(value, (-1, 2), where), float(numbers(fields.get("radius"), (), where))
        if not (0 < radius <= max(shape) and np.abs(points).max() <= 4 * max(shape)):
            raise outside
        return Stroke(tuple((x, y) for x, y in points.tolist()), radius, bool(keep))
    if kind == "point":
        x, y = numbers(value, (2,), where).tolist()
        if not (0 <= x < width and 0 <= y < height):
            raise outside
        return Point((x, y), bool(keep), fields.get("adds") is True)
    corners = numbers(value, (4,), where)
    left, top, right, bottom = clipped = corners.clip(0, [width, height] * 2).tolist()
    if (corners[:2] >= corners[2:]).any():
        raise UsageError(f"{where}: its box is empty; give [left, top, right, bottom], and not a width and a height")
    if np.abs(corners - clipped).max() > _OVERHANG or left == right or top == bottom:
        raise outside
    if corners.max() <= 1 < min(shape) / 16 and (corners % 1).any():
        raise UsageError(f"{where}: its box lies within one pixel; give pixels, and not shares of the photo")
    return Box((left, top, right, bottom), bool(keep))


def numbers(value: Any, shape: tuple[int, ...], where: str) -> np.ndarray:
    """Finite ones, in that shape. A length of -1 is any but 0."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    fits = array.ndim == len(shape) and all(want in (-1, got) for want, got in zip(shape, array.shape, strict=True))
    if not (fits and array.size and array.dtype.kind in "iuf" and np.isfinite(array).all()):
        wanted = "a list of [x, y]" if len(shape) > 1 else f"{shape[0]} numbers" if shape else "a number"
        raise UsageError(f"{where}: has {str(value)[:60]} in place of {wanted.replace('-1', 'a list of')}")
    return array.astype(float)


def decoded(counts: Any, shape: Shape, where: str) -> Mask:
    """COCO's run lengths, as a list or compressed."""
    try:
        coded = {"size": shape, "counts": counts}
        coded = coded if isinstance(counts, str) else rle.frPyObjects(coded, *shape)
        mask = rle.decode(coded)  # It refuses runs that are too long, and leaves rubbish after ones too short.
        if rle.area(rle.encode(mask)) == rle.area(coded) and (isinstance(counts, str) or sum(counts) == mask.size):
            return mask > 0
    except ValueError, TypeError, OverflowError:
        pass
    raise UsageError(f"{where}: its run lengths do not fill a photo of {shape[1]} x {shape[0]} pixels")


def consistent(shape: Shape, placed: Sequence[tuple[str, Mark]]) -> Marks:
    """Marks in no order, each after its place. "Not this" may cut a piece out of an example, but not deny it."""
    kept, dropped = ([(where, mark) for where, mark in placed if mark.keep == keep] for keep in (True, False))

    def covered(mark: Mark) -> Canvas:
        if not isinstance(mark, Point):
            return mark.drawn(shape, shape)
        canvas = np.zeros(shape, np.uint8)
        canvas[mark.pixel(shape, shape)] = 255
        return canvas

    for where, mark in kept if dropped else ():
        left = covered(mark)
        for other_place, other in dropped if left.any() else ():
            denied = covered(other)
            is_in_mask = isinstance(other, Point) and isinstance(mark, Region) and (left & denied).any()
            if is_in_mask or not (left := left & ~denied).any():
                raise UsageError(f"{where}: contradicts {other_place}; remove one of them")
    return Marks(shape, tuple(mark for _, mark in [*kept, *dropped]))
