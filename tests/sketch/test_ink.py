import numpy as np
import pytest
from scipy import ndimage

from cbnc_jax.sketch.geometry import bounding_box
from cbnc_jax.sketch.ink import read_ink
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
    assert ink[0, 0] == ink[31, 30] == 255
    assert ink[15, 30] == 0
    assert single_view(ink, 64).any()


def test_long_parallel_strokes_of_the_pen_are_no_ruling():
    fence = np.full((300, 300), 255, np.uint8)
    fence[10:290, 10:290:20] = 90
    np.testing.assert_array_equal(read_ink(fence) == 255, fence == 90)


def test_a_single_straight_line_survives():
    page = np.full((200, 200), 255, np.uint8)
    page[100, 20:180] = 0
    assert all(view.sum() > 20 for view in scaled_views(read_ink(page), 96))
