import cv2
import numpy as np
import pytest
from scipy import ndimage

from cbnc_jax.cli import main
from tests.helpers import contents, load, rows, save

QUICK = ["--detectors", "[gradient,regions,lines]", "--size", "96"]


def edges(folder, out, *options):
    return main(["edges", str(folder), "--out", str(out), *map(str, options)])


def times(out):
    return {path.stem: path.stat().st_mtime_ns for path in (out / "edges").rglob("*.png")}


@pytest.mark.slow
def test_the_shipped_detector_finds_outlines_and_ignores_texture(tmp_path, scenes):
    scene = scenes[0]
    assert edges(save(tmp_path / "cup.png", scene.pixels[:360]), tmp_path / "out") == 0
    found = load(tmp_path / "out/edges/cup.png")
    assert found.shape == (360, 384, 3)
    objects = (scene.cup | scene.distractor)[:360]
    outline, grass = objects & ~ndimage.binary_erosion(objects), ~ndimage.binary_dilation(objects, iterations=8)
    contrasts = found[outline].mean(0) / found[grass].mean(0)
    assert contrasts[1] > 5
    assert contrasts[1] > max(contrasts[0], contrasts[2]) > 1


def test_only_what_has_changed_is_redone(folder, out, tmp_path, scenes):
    masks = tmp_path / "masks"
    for number, scene in enumerate(scenes):
        save(masks / "ab"[number // 3] / f"{number}.png", scene.cup)
    assert edges(folder, out, "--masks", masks, *QUICK) == 0
    before = times(out)
    found = load(out / "edges/a/0.png").any(-1)
    assert found[scenes[0].cup].mean() > 0.5
    assert not found[~ndimage.binary_dilation(scenes[0].cup, iterations=10)].any()

    save(folder / "a/0.png", scenes[0].pixels[::-1])
    save(masks / "a/1.png", np.zeros((20, 20), np.uint8))
    (out / "edges/a/2.png").unlink()
    (folder / "b/5.png").unlink()
    assert edges(folder, out, "--prune") == 0
    assert {name for name in before if times(out).get(name) == before[name]} == {"3", "4"}
    assert [row["status"] for row in rows(out).values()] == ["ok", "absent", "ok", "ok", "ok"]
    assert "5" not in times(out)

    assert edges(folder, out, "--masks", "null") == 0
    assert times(out)["3"] != before["3"]


def test_bad_photos_and_missing_masks_fail_alone(folder, out, tmp_path, scenes):
    (folder / "a/0.png").write_bytes(b"not an image")
    for name in ("a/0.png", "a/1.bmp", "a/2.png.png"):
        save(tmp_path / "masks" / name, scenes[0].cup.astype(np.uint8))
    assert edges(folder, out, "--masks", tmp_path / "masks", *QUICK) == 1
    found = rows(out)
    assert [row["status"] for row in found.values()] == ["failed", "ok", "ok", "failed", "failed", "failed"]
    assert found["b/3.png"]["error"] == "has no mask"


def test_a_refused_run_loses_nothing(folder, out, tmp_path, capsys):
    edges(folder, out, *QUICK)
    before = contents(out)
    save(tmp_path / "other/x.png", np.zeros((9, 9), np.uint8))
    for images, options, cause in [
        (folder, ["--detectors", "[hed,hed,hed]"], "needs its published weights"),
        (folder, ["--detectors", "[hed,hed,hed]", "--hed", "nowhere.pth"], "no such file"),
        (folder, ["--masks", tmp_path / "other"], "none of the photos"),
        (tmp_path / "other", QUICK, "other photos"),
    ]:
        assert edges(images, out, *options) == 2
        assert cause in capsys.readouterr().err
        assert contents(out) == before


@pytest.mark.skipif(hasattr(cv2, "ximgproc"), reason="ximgproc is installed")
def test_structured_forests_name_the_package_that_they_need(folder, out, capsys):
    assert edges(folder, out, "--detectors", "[forests,lines,lines]", "--forests", "model.yml.gz") == 1
    assert "opencv-contrib-python-headless" in capsys.readouterr().err
