import numpy as np

from cbnc_jax.refine.tidy import speckles, tidied


def test_a_speck_with_a_hole_leaves_no_dot():
    clean = np.zeros((128, 128), np.float32)
    clean[10:70, 10:70] = 1
    soft = clean.copy()
    soft[100:103, 100:103], soft[101, 101] = 1, 0
    np.testing.assert_array_equal(tidied(soft, clean[::16, ::16]), clean)


def test_speckles_are_pinpricks_and_crumbs_only():
    clean = np.zeros((128, 128), bool)
    clean[10:70, 10:70], clean[30:40, 30:40], clean[90:110, 10:30] = True, False, True
    mask = clean.copy()
    mask[50:52, 50:52], mask[100:103, 100:103] = False, True
    np.testing.assert_array_equal(mask ^ speckles(mask, 256), clean)
