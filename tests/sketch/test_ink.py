import numpy as np
import pytest
from scipy import ndimage

from cbnc_jax.io.pixels import resize
from cbnc_jax.sketch.geometry import bounding_box
from cbnc_jax.sketch.ink import FRAME, read_ink
from cbnc_jax.sketch.views import scaled_views, single_view
from tests.sketch import drawings

FORMS = drawings.forms()
EMPTY = np.zeros((700, 700), np.uint8)
BLANKS = {
    "white": ~EMPTY,
    "black": EMPTY,
    "one pixel": EMPTY[:1, :1],
    "transparent": drawings.transparent(EMPTY, 0),
    "photographed": drawings.photographed(EMPTY),
    "photographed in shadow": drawings.photographed(EMPTY, shadow=True),
    "photographed on a table": drawings.photographed(EMPTY, table=np.array([110, 70, 40])),
}


def share_near(strokes, others, distance=5):
    return np.mean(ndimage.distance_transform_edt(~others)[strokes] <= distance)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_strokes(form):
    clean, other = (scaled_views(read_ink(FORMS[name]), 224)[0] for name in ("dark on light", form))
    assert share_near(clean, other) > 0.95
    assert share_near(other, clean) > 0.95
    assert 0.8 < other.sum() / clean.sum() < 1.2


@pytest.mark.parametrize("form", BLANKS)
def test_a_blank_page_has_no_ink(form):
    assert read_ink(BLANKS[form]) is None


def test_the_three_views_have_the_papers_sizes_and_are_centred():
    for view, side in zip(scaled_views(read_ink(FORMS["dark on light"]), 224), (201, 145, 100), strict=True):
        rows, columns = bounding_box(view)
        assert side - 5 <= rows.stop - rows.start <= side
        assert abs(rows.start + rows.stop - 224) <= 2
        assert abs(columns.start + columns.stop - 224) <= 2


def test_a_dense_or_tightly_cropped_drawing_keeps_its_strokes():
    frame = np.pad(np.full((60, 60), 255, np.uint8), 4)
    frame[30:34] = 0
    ink = read_ink(frame)
    assert ink[FRAME, FRAME] == ink[FRAME + 31, 30] == 255
    assert ink[FRAME + 15, 30] == 0
    assert single_view(ink, 64).any()


def test_long_parallel_strokes_of_the_pen_are_no_ruling():
    fence = np.full((300, 300), 255, np.uint8)
    fence[10:290, 10:290:20] = 90
    np.testing.assert_array_equal(read_ink(fence) == 255, fence == 90)


def test_a_single_straight_line_survives():
    page = np.full((200, 200), 255, np.uint8)
    page[100, 20:180] = 0
    assert all(view.sum() > 20 for view in scaled_views(read_ink(page), 96))


@pytest.mark.parametrize("colour", [(0, 0, 0), (240, 180, 190)])
def test_a_silhouette_gives_its_outline(colour):
    square = np.array([(20, 20), (80, 20), (80, 80), (20, 80), (20, 20)]) / 100
    sketches = ~drawings.strokes(outline=square), drawings.filled(square, colour, colour)
    clean, other = (scaled_views(read_ink(sketch), 224)[0] for sketch in sketches)
    assert min(share_near(clean, other), share_near(other, clean)) > 0.95


@pytest.mark.parametrize("side", [28, 40, 300])
def test_a_tiny_bitmap_or_a_thick_marker_keeps_the_strokes_at_its_edges(side):
    clean, tiny = drawings.strokes(), resize(drawings.cropped(drawings.strokes(width=12)), (side, side * 11 // 13))
    clean, tiny = (scaled_views(read_ink(sketch), 224)[0] for sketch in (clean, tiny))
    assert 0.8 < tiny.sum() / clean.sum() < 1.2
    assert min(share_near(clean, tiny, 12), share_near(tiny, clean, 12)) > 0.95


def test_a_plain_drawing_is_read_exactly():
    np.testing.assert_array_equal(read_ink(~drawings.strokes()), drawings.strokes())
