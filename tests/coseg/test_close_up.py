import numpy as np
import pytest

from cbnc_jax import PRESETS, Result
from cbnc_jax.coseg import close_up
from cbnc_jax.io.images import Photo

PHOTO = Photo(np.zeros((240, 480, 3), np.uint8), (240, 480))


def result(*boxes):
    refined = np.zeros((240, 240), np.float32)
    for top, left, height, width in boxes:
        refined[top : top + height, left : left + width] = 1
    return Result("ok", PHOTO.shape, coarse=np.zeros((24, 24), np.float32), refined=refined)


def test_a_strips_thickness_is_its_width_in_patches():
    assert close_up.thickness(result((100, 0, 20, 240))) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("boxes", "preset", "count"),
    [
        ([], "best", 0),
        ([(50, 50, 80, 80)], "default", 0),
        ([(50, 50, 80, 80)], "best", 1),
        ([(10, 10, 220, 220)], "best", 0),
        ([(50, 50, 15, 15)], "default", 1),
        ([(50, 50, 15, 15)], "fast", 0),
        ([(20, 20, 15, 15), (200, 200, 15, 15)], "default", 2),
    ],
)
def test_small_objects_get_a_closer_look_that_loses_none_of_them(boxes, preset, count):
    first = result(*boxes)
    windows = close_up.windows(PHOTO, first, PRESETS[preset])
    assert len(windows) == count
    if windows:
        unseen = [(window, Result("absent")) for window in windows]
        np.testing.assert_array_equal(close_up.pasted_back(PHOTO, first, unseen).mask, first.mask)
