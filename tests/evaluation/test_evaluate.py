import json

import numpy as np
import py_sod_metrics as sod
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from sklearn.metrics import accuracy_score, jaccard_score

from cbnc_jax.cli import main
from cbnc_jax.evaluation.metrics import score_image
from tests.helpers import cbnc, save

TRUTH = np.pad(np.full((8, 10), 255, np.uint8), ((4, 8), (5, 9)))


@given(arrays(np.uint8, (5, 6)), arrays(bool, (5, 6)))
def test_scores_match_scikit_learn_and_stay_finite(predicted, truth):
    scores = score_image(predicted, truth)
    assert scores.jaccard == pytest.approx(jaccard_score(truth.ravel(), predicted.ravel() > 127, zero_division=1))
    assert scores.accuracy == pytest.approx(accuracy_score(truth.ravel(), predicted.ravel() > 127))
    assert all(np.all((value >= 0) & (value <= 1 + 1e-9)) for value in scores)


@pytest.mark.filterwarnings("ignore:This class will be removed")
@pytest.mark.parametrize("share", [0, 0.1, 0.6, 1])
@pytest.mark.parametrize("levels", [[0], [255], [0, 255], [40, 41, 200], range(256)], ids=len)
def test_saliency_scores_match_pysodmetrics(share, levels):
    rng = np.random.default_rng(0)
    for height, width in rng.integers(20, 60, (5, 2)):
        truth = np.arange(height * width).reshape(height, width) < share * height * width
        truth ^= (rng.random(truth.shape) < 0.02) & (0 < share < 1)
        predicted = np.sort(rng.choice(np.uint8(levels), truth.shape), 0)[::-1].copy()
        mae, f, s = oracles = sod.MAE(), sod.Fmeasure(), sod.Smeasure()
        for oracle in oracles:
            oracle.step(predicted, truth * np.uint8(255))
        scores = score_image(predicted, truth)
        assert [scores.mae, scores.s_measure] == pytest.approx([mae.maes[0], s.sms[0]], abs=1e-9)
        np.testing.assert_allclose(scores.f_curve, f.changeable_fms[0], atol=1e-12)


@given(st.integers(0, 999))
def test_boundary_iou_matches_erosion_by_scipy(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(30, 200, 2)
    field = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (1, 12, 12)) > 0
    width = round(0.02 * np.hypot(*shape))
    bands = [mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), width) for mask in field]
    expected = jaccard_score(bands[0].ravel(), bands[1].ravel(), zero_division=1)
    assert score_image(field[0] * np.uint8(255), field[1]).boundary_iou == pytest.approx(expected)


def test_one_pixel_in_the_last_corner_scores_perfectly():
    truth = np.pad([[True]], ((5, 0), (5, 0)))
    assert score_image(truth * np.uint8(255), truth).s_measure == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:This class will be removed")
@pytest.mark.parametrize(("photos", "truths"), [("image", "gt"), ("image", "binary"), ("Image", "GroundTruth")])
def test_published_layouts_score_as_pysodmetrics_does(tmp_path, capsys, photos, truths):
    soft = (TRUTH // 3 + np.random.default_rng(0).integers(20, 110, TRUTH.shape)).astype(np.uint8)
    predictions = {"cat/1": np.roll(TRUTH, 5, 1), "dog/1": TRUTH, "dog/2": 0 * TRUTH, "dog/3": soft}
    oracles = sod.MAE(), sod.Fmeasure(), sod.Smeasure()
    for name, predicted in predictions.items():
        save(tmp_path / f"out/masks/{name}.png", predicted)
        save(tmp_path / f"set/{truths}/{name}.png", TRUTH)
        save(tmp_path / f"set/{photos}/{name}.jpg", soft)
        for oracle in oracles:
            oracle.step(predicted, TRUTH)
    assert main(["evaluate", str(tmp_path / "out"), str(tmp_path / "set"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    overall, (mae, f, s) = scores["overall"], (oracle.get_results() for oracle in oracles)
    assert overall["images"] == 4
    assert scores["classes"]["cat"]["J"] == pytest.approx(100 / 3)
    assert overall["J"] == pytest.approx((100 / 3 + scores["classes"]["dog"]["J"]) / 2)
    assert 0 < scores["classes"]["cat"]["boundary_IoU"] < scores["classes"]["cat"]["J"]
    expected = [mae["mae"], f["fm"]["curve"].max(), s["sm"]]
    assert [overall["MAE"], overall["max_F"], overall["S"]] == pytest.approx(expected)


def test_a_missing_prediction_is_an_error(tmp_path, capsys):
    for name in ("masks/a/1", "gt/a/1", "gt/a/2"):
        save(tmp_path / f"{name}.png", TRUTH)
    assert main(["evaluate", str(tmp_path / "masks"), str(tmp_path / "gt")]) == 1
    assert "a/2.png: no such prediction" in capsys.readouterr().err
    assert main(["evaluate", str(tmp_path / "masks"), str(tmp_path / "gt"), "--subset", "--json"]) == 0
    output, messages = capsys.readouterr()
    assert (json.loads(output)["overall"]["images"], "Left out 1 true masks" in messages) == (1, True)


def test_void_pixels_are_left_out_of_the_scores():
    rng = np.random.default_rng(0)
    predicted, truth, void = rng.integers(256, size=(20, 24), dtype=np.uint8), TRUTH > 0, np.roll(TRUTH > 0, 6, 1)
    scores, known = score_image(predicted, truth & ~void, void), (truth[~void], predicted[~void] > 127)
    assert (scores.jaccard, scores.accuracy) == pytest.approx((jaccard_score(*known), accuracy_score(*known)))
    assert np.isfinite(score_image(predicted, truth & False, np.arange(480).reshape(20, 24) < 400).s_measure)


def test_instances_are_scored_where_the_truth_has_them(tmp_path, capsys):
    truth, found = np.zeros((2, 10, 40), np.uint8)
    truth[:, :10], truth[:, 10:20], truth[:, 30:] = 1, 2, 3
    found[:, :8], found[:, 8:13], found[:, 30:] = 2, 3, 1
    colours = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [0, 0, 128]])
    for name, image in {"set/gt": truth > 0, "set/instances": colours[truth], "out/masks": found > 0}.items():
        save(tmp_path / name / "a/1.png", image)
        save(tmp_path / name / "a/absent.png", image * (name != "out/masks"))
    save(tmp_path / "out/instances/a/1.png", found)
    assert cbnc("evaluate", tmp_path / "out", tmp_path / "set", "--json") == 0
    # Two matches, one object found wrongly, and four missed.
    assert json.loads(capsys.readouterr().out)["overall"]["PQ"] == pytest.approx(100 * (0.8 + 1) / (2 + 0.5 + 2))
