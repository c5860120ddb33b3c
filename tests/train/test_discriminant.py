import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from train.sketch.discriminant import discriminant

RNG = np.random.default_rng(0)
LABELS = np.repeat(range(4), 30)
POINTS = (RNG.normal(size=(4, 6))[LABELS] + RNG.normal(size=(120, 6))) @ RNG.normal(size=(6, 6))


def test_the_directions_are_scikit_learns():
    kernel, bias = discriminant([POINTS], LABELS, 4, POINTS.mean(0))
    oracle = LinearDiscriminantAnalysis("lsqr", shrinkage=0.5).fit(POINTS - POINTS.mean(0), LABELS).coef_.T
    np.testing.assert_allclose(*(each / np.linalg.norm(each, axis=0) for each in (kernel, oracle)), atol=1e-5)
    np.testing.assert_allclose(POINTS.mean(0) @ kernel + bias, 0, atol=1e-5)


def test_a_views_style_changes_nothing_and_a_class_with_no_photos_scores_zero():
    plain, styled = (discriminant([POINTS, POINTS + shift], LABELS, 5, POINTS.mean(0)) for shift in (0, 50))
    np.testing.assert_allclose(plain[0], styled[0], atol=1e-5)
    assert not plain[0][:, 4].any()
