"""From a sketch as people have it, drawn on a screen or photographed, to the ink alone."""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from cbnc_jax.io.images import ImageSource, read_photo
from cbnc_jax.io.pixels import at_most, fit_inside, resize
from cbnc_jax.sketch.fills import FAINTEST, line_drawing, strongest
from cbnc_jax.sketch.rbte import remove_specks

Ink = UInt8[np.ndarray, "H W"]

FRAME = 3  # Pixels round a page that the views leave out, since scans often have a dark rim.

_MOST_PIXELS = 1024 * 1024
_TINY, _ENLARGED, _COLOURS = 64, 256, 6
_SMALL = 128  # The side at which the paper and its lighting are estimated.

_SIDE = 512
_FAINT = 16, 0.65  # A printed line is darker than the first, of 255, and below this share of the darkest stroke.
_SHORTEST, _IN_ALL = 0.4, 4.0  # Of each line, and of all together, as shares of the page's shorter side.
_MARGIN = 1.25


def read_ink(source: ImageSource) -> Ink | None:
    """Strokes bright on black, at full contrast; `None` for a blank page."""
    ink = find_ink(read_photo(source, _MOST_PIXELS).pixels)
    # White strokes on a transparent background show only against black.
    return ink if ink is not None else find_ink(read_photo(source, _MOST_PIXELS, "black").pixels)


def find_ink(pixels: UInt8[np.ndarray, "H W 3"]) -> Ink | None:
    if max(pixels.shape[:2]) < _TINY:  # No photo of a page, and its strokes run together where a fill would be.
        ink = strongest(cv2.absdiff(pixels, (*_paper(pixels), 0)))
        return _at_full_contrast(fit_inside(ink, _ENLARGED)) if ink.max() >= FAINTEST else None
    marks = _digital_marks(pixels)
    ink = _photographed_ink(pixels) if marks is None else strongest(marks)
    if ink.max() < FAINTEST:
        return None
    kept = without_ruling(ink)
    if marks is None:
        return cv2.convertScaleAbs(kept, alpha=255 / ink.max())
    return _at_full_contrast(line_drawing(marks if kept is ink else marks * (kept > 0)[..., None]))


def _at_full_contrast(ink: Ink) -> Ink:
    is_cropped = all(side.any() for side in (ink[:FRAME], ink[-FRAME:], ink[:, :FRAME], ink[:, -FRAME:]))
    return cv2.convertScaleAbs(np.pad(ink, FRAME * is_cropped), alpha=255 / max(1, ink.max()))


def _paper(pixels: UInt8[np.ndarray, "H W 3"]) -> list[int]:
    """White if the rim is, however much is coloured in."""
    is_on_white = np.mean(_rim(pixels).min(1) >= 253) >= 0.5
    return [255] * 3 if is_on_white else np.median(pixels[::3, ::3], axis=(0, 1)).astype(np.uint8).tolist()


def _digital_marks(pixels: UInt8[np.ndarray, "H W 3"]) -> UInt8[np.ndarray, "H W 3"] | None:
    """Each channel's distance from the paper, if a few flat colours cover half of it and no table lies round that."""
    few, paper = pixels[:: 1 + len(pixels) // _SMALL, :: 1 + pixels.shape[1] // _SMALL], _paper(pixels)
    marks, ink = cv2.absdiff(pixels, (*paper, 0)), strongest(cv2.absdiff(few, (*paper, 0)))
    counts = np.unique(few[ink > 2] @ [1, 1 << 8, 1 << 16], return_counts=True)[1]
    is_flat = np.count_nonzero(ink <= 2) + np.sort(counts)[-_COLOURS:].sum() >= ink.size / 2
    # A stroke may run along the rim of a drawing that was cropped, and a table is wider.
    reach = np.ones((max(ink.shape) // 16 | 1,) * 2, np.uint8)
    rim = _rim(cv2.morphologyEx(ink, cv2.MORPH_OPEN, reach, borderValue=0))
    return marks if is_flat and np.mean((rim <= 2) | (rim >= 250)) >= 0.5 else None


def _rim(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _photographed_ink(pixels: UInt8[np.ndarray, "H W 3"]) -> Ink:
    pixels = cv2.GaussianBlur(~pixels if _is_chalk(pixels) else pixels, (3, 3), 0)
    # A closing wipes out the strokes, and leaves shadows and the paper's edge where they are.
    reach = max(pixels.shape[:2]) // 16 | 1
    padded = cv2.copyMakeBorder(pixels, *[reach] * 4, cv2.BORDER_REPLICATE)
    paper = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((reach, reach), np.uint8))[reach:-reach, reach:-reach]
    ink = strongest(cv2.divide(cv2.subtract(paper, pixels), cv2.max(paper, (64,) * 4), scale=255))
    page = _page(paper)
    grain = np.percentile(ink[page], 75)
    ink = cv2.subtract(ink, 2 * float(grain)) * page
    marks = remove_specks(ink > max(FAINTEST, ink.max() // 4), smallest=reach)
    return ink * cv2.dilate(marks.view(np.uint8), np.ones((3, 3), np.uint8)) * (marks.sum() >= reach)


def _is_chalk(pixels: UInt8[np.ndarray, "H W 3"]) -> bool:
    """Strokes are the rare, large departures from the local median: chalk lies above it, and pen below."""
    small = fit_inside(pixels, 3 * _SMALL)
    ground = cv2.medianBlur(small, 25)
    page = _page(ground)
    return bool(np.median(small[page]) < 140 and np.mean((small.astype(np.float32) - ground)[page] ** 3) > 0)


def _page(paper: UInt8[np.ndarray, "H W 3"]) -> Bool[np.ndarray, "H W"]:
    """The hull of what is smoothly joined to the middle, which leaves out the table that the sheet lies on."""
    small = cv2.GaussianBlur(fit_inside(paper, _SMALL), (3, 3), 0)
    steps = strongest(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
    _, labels = cv2.connectedComponents((steps < 20).view(np.uint8), connectivity=4)
    rows, columns = (slice(side // 4, side - side // 4) for side in labels.shape)
    shares = np.bincount(labels[rows, columns].ravel(), minlength=2)[1:] / labels[rows, columns].size
    # A hard shadow cuts the sheet in parts, so each part that holds some of the middle counts.
    joined = np.isin(labels, 1 + np.flatnonzero(shares > 0.05)).view(np.uint8)
    if not joined.any():
        return np.ones(paper.shape[:2], bool)
    cv2.fillConvexPoly(joined, cv2.convexHull(cv2.findNonZero(joined)), 1)
    return resize(joined, paper.shape[:2]) > 0


def without_ruling(ink: UInt8[np.ndarray, "H W"]) -> UInt8[np.ndarray, "H W"]:
    """Many long, thin, straight lines that are fainter than the pen are a ruling. All that is as faint then goes."""
    # Shrinking would fade thin lines, so each pixel first takes the darkest ink near it.
    reach = 1 + 2 * (max(ink.shape) // _SIDE)
    small = at_most(cv2.dilate(ink, np.ones((reach, reach), np.uint8)), _SIDE)
    darkest_near = cv2.dilate(small, np.ones((5, 5), np.uint8))
    thin = cv2.morphologyEx(small, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8)) > _FAINT[0]
    faint = thin & (darkest_near < _FAINT[1] * small.max())
    side = min(small.shape)
    found = cv2.HoughLinesP(faint.view(np.uint8), 1, np.pi / 360, side // 4 + 1, None, _SHORTEST * side, side / 16)
    ends = np.zeros((0, 2, 2), np.int32) if found is None else found.reshape(-1, 2, 2)
    lines = cv2.polylines(np.zeros_like(small), ends, False, (1,), 3).view(bool) & faint
    if lines.sum() < 3 * _IN_ALL * side:
        return ink
    return ink * (ink > _MARGIN * np.percentile(darkest_near[lines], 85))
