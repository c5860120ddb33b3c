import numpy as np
import pytest
import scipy.io
from scipy import ndimage

from cbnc_jax.cli import main
from tests.helpers import finish, load, save, start
from tests.train.commands import TRAIN

pytestmark = pytest.mark.slow


def test_a_detector_is_trained_from_bsds_files_and_used(tmp_path, scenes):
    outlines = [ndimage.morphological_gradient(np.uint8(s.cup | s.distractor), 3)[::3, ::3] for s in scenes]
    (tmp_path / "groundTruth/train").mkdir(parents=True)
    for number, scene in enumerate(scenes):
        save(tmp_path / f"images/train/{number}.jpg", scene.pixels[::3, ::3])
        people = np.array([[{"Boundaries": outlines[number]}] * 2], object)
        scipy.io.savemat(tmp_path / f"groundTruth/train/{number}.mat", {"groundTruth": people})
    options = ["--splits", "[train]", "--crop", 64, "--steps", 120, "--loop.warm_up", 5, "--loop.batch_size", 4]
    finish(start(*TRAIN["edges"], "--data", tmp_path, "--out", tmp_path / "run", *options))
    options = ["--size", "128", "--learned", str(tmp_path / "run/edges.safetensors")]
    assert main(["edges", str(tmp_path / "images/train/0.jpg"), "--out", str(tmp_path / "out"), *options]) == 0
    found = load(tmp_path / "out/edges/0.png")[..., 1]
    assert found[outlines[0] > 0].mean() > 3 * found[outlines[0] == 0].mean()
