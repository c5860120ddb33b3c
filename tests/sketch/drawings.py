"""One drawing, in the forms in which people have it."""

import cv2
import numpy as np
from PIL import Image

from cbnc_jax.io.pixels import encode

HOUSE = np.array([(25, 80), (25, 45), (50, 20), (75, 45), (75, 80), (25, 80), (75, 45), (25, 45)]) / 100


def strokes(side=300, width=2, outline=HOUSE):
    points = np.rint(outline * side).astype(np.int32)
    return cv2.polylines(np.zeros((side, side), np.uint8), [points], False, 255, width, cv2.LINE_AA)


def transparent(ink, colour):
    return Image.fromarray(np.dstack([np.full((*ink.shape, 3), colour, np.uint8), ink]))


def coloured(ink, pen, paper):
    return np.rint(paper + ink[..., None] / 255 * np.subtract(pen, paper)).astype(np.uint8)


def filled(outline, fill, pen=(0, 0, 0), paper=(255, 255, 255), side=300):
    page = cv2.fillPoly(np.full((side, side, 3), paper, np.uint8), [cv2.convexHull(np.int32(outline * side))], fill)
    return coloured(strokes(side, 3, outline), pen, page)


def cropped(ink):
    return ink[np.ix_(ink.any(1), ink.any(0))]


def ruled(side, squared=False, paper=(225, 215, 190)):
    page, width = np.full((side, side, 3), paper, float), side // 300
    for start in range(side // 40, side, side // 24):
        page[start : start + width] = np.multiply(paper, (0.62, 0.74, 0.92))
        if squared:
            page[:, start : start + width] = page[start, 0]
    return page


def photographed(ink, table=None, shadow=False, pen=(60, 60, 110), paper=(225, 215, 190)):
    """Unevenly lit, grainy and compressed; perhaps a little askew on a table, or under the phone's shadow."""
    side, rng = len(ink), np.random.default_rng(0)
    pixels = coloured(ink, pen, paper)
    if table is not None:
        wood = table + 14 * np.sin(np.arange(side) / 3)[:, None, None] + np.zeros_like(pixels)
        turn = cv2.getRotationMatrix2D((side / 2, side / 2), 1, 0.8)
        pixels = cv2.warpAffine(pixels, turn, (side, side), wood.astype(np.uint8), borderMode=cv2.BORDER_TRANSPARENT)
    y, x = np.indices((side, side)) / side
    light = (1 - 0.35 * x - 0.15 * y) * (1 - 0.4 * shadow / (1 + np.exp(-80 * (x + y - 1.2))))
    return encode((pixels * light[..., None] + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8), ".jpg")


def forms(outline=HOUSE):
    def drawn(side=300, width=2):
        return strokes(side, width, outline)

    return {
        "dark on light": ~drawn(),
        "light on dark": drawn(),
        "thick": ~drawn(width=8),
        "a hairline on a large page": ~drawn(3000, 1),
        "faint pencil": coloured(drawn(), (205, 205, 205), (255, 255, 255)),
        "red pen": coloured(drawn(), (255, 0, 0), (255, 255, 255)),
        "yellow on blue": coloured(drawn(), (255, 255, 0), (20, 40, 160)),
        "two pens": np.hstack(
            [
                coloured(half, pen, (255,) * 3)
                for half, pen in zip(np.hsplit(drawn(), 2), ((0, 0, 0), (255, 190, 200)), strict=True)
            ]
        ),
        "cropped to its strokes": ~cropped(drawn(width=4)),
        "filled with yellow": filled(outline, (255, 200, 0)),
        "filled with dark blue": filled(outline, (20, 40, 140)),
        "filled with grey, on blue": filled(outline, (150, 150, 150), paper=(170, 210, 250)),
        "filled and cropped": filled(outline, (250, 220, 200))[np.ix_(drawn(width=9).any(1), drawn(width=9).any(0))],
        "filled, as a JPEG": encode(filled(outline, (220, 30, 30), side=700), ".jpg"),
        "black on transparent": transparent(drawn(), 0),
        "white on transparent": transparent(drawn(), 255),
        "photographed": photographed(drawn(1400, 5)),
        "photographed in shadow": photographed(drawn(900, 4), shadow=True),
        "photographed on a table": photographed(drawn(900, 4), table=np.array([110, 70, 40])),
        "on a tablet's ruled page": coloured(drawn(900, 4), (0, 0, 0), ruled(900, paper=(255, 255, 255))),
        "photographed on ruled paper": photographed(drawn(1400, 5), paper=ruled(1400)),
        "photographed on squared paper": photographed(drawn(1400, 5), np.array([110, 70, 40]), paper=ruled(1400, True)),
        "chalk": photographed(drawn(900, 6), pen=(235, 235, 235), paper=(40, 70, 55)),
    }
