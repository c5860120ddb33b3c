"""What release 0.1.0 stored opens whole. `make.py` says how each thing was made."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from cbnc_jax import load_class_models
from tests.helpers import cbnc, contents, finish, iou, load, rows, save, start, visible
from tests.train import toy
from tests.train.commands import TRAIN

REWRITTEN = {"manifest.json", "results.jsonl", "coco.json"}


@pytest.fixture(autouse=True)
def inside(released, monkeypatch):
    monkeypatch.chdir(released)


def images(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.[pj][np]g")}


def lines(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


@pytest.mark.parametrize(
    "command",
    [
        "segment photos --out masks",
        "segment photos --out applied --class-model models.safetensors",
        "edges photos --out edges --masks masks",
        "lost photos --out lost",
    ],
)
def test_a_folder_keeps_its_settings_and_every_result(command, capsys):
    out = Path(command.split()[3])
    before, files, stamps = rows(out), visible(out), images(out)
    for _ in range(2):
        assert cbnc(*command.split()) == 0
        assert "Made 0, redid 0 and kept 6" in capsys.readouterr().err
    assert images(out) == stamps
    assert rows(out) == {path: row | {"source": "model"} for path, row in before.items()}
    assert visible(out).keys() == files.keys()
    assert {name for name in files if visible(out)[name] != files[name]} <= REWRITTEN
    assert not (out / ".cbnc/records").exists()


def test_its_coco_annotations_become_polygons_of_the_same_objects():
    before = COCO("masks/coco.json")
    assert cbnc("segment", "photos", "--out", "masks") == 0
    after = COCO("masks/coco.json")
    assert (after.imgs, after.cats) == (before.imgs, before.cats)
    assert len(before.anns) == 6
    for old, new in zip(before.anns.values(), after.anns.values(), strict=True):
        assert all(new[field] == old[field] for field in ("image_id", "category_id", "area", "bbox"))
        assert iou(after.annToMask(new), before.annToMask(old)) > 0.98


def test_its_results_are_still_told_from_the_users_edits():
    mask = np.pad(np.full((20, 20), 255, np.uint8), [(0, 44), (0, 60)])
    save(Path("masks/masks/a/0.png"), mask)
    Path("photos/b/5.png").unlink()
    assert cbnc("segment", "photos", "--out", "masks", "--prune") == 0
    np.testing.assert_array_equal(load("masks/cutouts/a/0.png")[..., 3], mask)
    assert [row["source"] for row in rows(Path("masks")).values()] == ["user", *["model"] * 4]
    assert not list(Path("masks").rglob("5.*"))


def test_edges_that_were_masked_are_not_redone_without_their_masks(capsys):
    before = contents(Path("edges"))
    assert cbnc("edges", "photos", "--out", "edges") == 2
    assert "give their folder as --masks" in capsys.readouterr().err
    assert contents(Path("edges")) == before


def test_class_models_give_their_masks_and_are_added_to():
    assert cbnc("segment", "photos", "--out", "again", "--class-model", "models.safetensors") == 0
    for row in rows(Path("applied")).values():
        assert iou(load(Path("again", row["mask"])), load(Path("applied", row["mask"]))) > 0.97
    before = load_class_models("models.safetensors")
    assert cbnc("fit", "photos/a/0.png", "--out", "models.safetensors") == 0
    after = load_class_models("models.safetensors")
    assert (after.preset, after.models["a"].images) == ("fast", 1)
    np.testing.assert_array_equal(after.models["b"].direction, before.models["b"].direction)


def test_a_search_and_a_discovery_are_run_again_on_their_features():
    features = {path: path.stat().st_mtime_ns for path in Path().glob("*/features/*/*.safetensors")}
    found, clusters, original = lines("found.jsonl"), lines("clusters/clusters.jsonl"), Path("found.jsonl").read_bytes()
    options = ["--features.backbone", "./vit", "--features.size", 64, "--features.precision", "float32"]
    assert cbnc("retrieve", "photos/a", "photos", "--out", "found.jsonl", *options) == 0
    assert cbnc("discover", "photos", "--out", "clusters") == 0
    assert {path: path.stat().st_mtime_ns for path in Path().glob("*/features/*/*.safetensors")} == features
    assert len(features) == 12
    for new, old in zip(lines("found.jsonl"), found, strict=True):
        assert [hit["score"] for hit in new["matches"]] == pytest.approx(
            [hit["score"] for hit in old["matches"]], abs=1e-3
        )
    assert len(lines("clusters/clusters.jsonl")) == len(clusters)
    assert Path("found_files/0.1.0-found.jsonl").read_bytes() == original


def test_a_search_that_was_edited_is_refused():
    Path("found.jsonl").write_text(Path("found.jsonl").read_text().replace('{"query"', '{"note": 1, "query"'))
    before = contents(Path())
    assert cbnc("retrieve", "photos/a", "photos", "--out", "found.jsonl") == 2
    assert contents(Path()) == before


def test_a_trained_matcher_gives_its_score(capsys):
    score = json.loads(Path("trained-match/match.json").read_text())["score"]
    assert cbnc("match", "photos/a/0.png", "photos/a/1.png", "--out", "trained-match") == 0
    assert float(capsys.readouterr().out) == pytest.approx(score, abs=1e-3)


def test_a_classifier_gives_its_answers(capsys):
    assert cbnc("classify", "photos", "--checkpoint", "sketch", "--json") == 0
    for new, old in zip(map(json.loads, capsys.readouterr().out.splitlines()), lines("classified.jsonl"), strict=True):
        assert (new["labels"], new["probabilities"]) == (old["labels"], pytest.approx(old["probabilities"], abs=0.01))


def test_a_checkpoint_resumes(tmp_path):
    resumed, unbroken = toy.trainer("toy"), toy.trainer(tmp_path / "unbroken")
    assert resumed.step == 15
    for trainer in (resumed, unbroken):
        trainer.run(toy.batches(trainer.step))
    np.testing.assert_allclose(toy.weights(resumed.model), toy.weights(unbroken.model), atol=0.02)


@pytest.mark.slow
def test_a_training_run_finds_its_masks_edges_and_checkpoint():
    classifier = Path("sketch/classifier.safetensors").read_bytes()
    messages = finish(start(*TRAIN["sketch"], "--out", "sketch"))[1]
    assert messages.count("Up to date already: 6 of 6") == 2
    assert "Resuming at step 9 of 9" in messages
    assert Path("sketch/classifier.safetensors").read_bytes() == classifier
