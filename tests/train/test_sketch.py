import json
import shutil
import sys
import time

import numpy as np
import pytest

from cbnc_jax import SketchClassifier
from cbnc_jax.cli import main
from cbnc_jax.errors import UsageError
from tests.helpers import CBNC, finish, load, save, start
from tests.sketch import drawings
from tests.train.commands import SKETCH, TRAIN

TRIANGLE = np.array([(50, 15), (88, 80), (12, 80), (50, 15)]) / 100


def scores(run):
    return json.loads((run / "scores.json").read_text())


@pytest.fixture(scope="module")
def classifier(demo_run):
    return SketchClassifier(demo_run)


def test_the_demo_learns_sketches_from_photos(demo_run):
    assert scores(demo_run)["photos"] == {"used": 64, "absent": 0, "failed": 0}
    assert scores(demo_run)["sketches"]["multi"]["full"]["top1"] >= 80
    assert load(demo_run / "preview.png").shape[0] == 7 * 172


def test_a_killed_run_resumes_to_the_same_classifier(demo_run, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(demo_run, run, ignore=shutil.ignore_patterns("training", "classifier.safetensors"))
    process, deadline = start(*SKETCH, "--out", run), time.monotonic() + 200
    while not any(path.name.isdigit() for path in run.glob("training/*/checkpoints/*")) and time.monotonic() < deadline:
        time.sleep(0.02)
    process.kill()
    process.communicate()
    assert not (run / "classifier.safetensors").exists()
    messages = finish(start(*SKETCH, "--out", run))[1]
    assert "Resuming at step" in messages
    assert messages.count("Up to date already") == 2
    assert (run / "classifier.safetensors").read_bytes() == (demo_run / "classifier.safetensors").read_bytes()


def test_a_frozen_vit_from_list_files_ready_made_edges_and_masks_of_another_tool(demo_run, tmp_path):
    shutil.copytree(demo_run / "demo", data := tmp_path / "data")
    shutil.copytree(demo_run / "edges/edges", data / "maps/photo")
    shutil.copytree(demo_run / "segmentation/masks", data / "cut/photo")
    save(data / "cut/photo/disc/0.png", np.zeros((9, 9), np.uint8))
    (data / "photo/disc/1.png").unlink()
    (data / "photo/disc/1.png").write_text("not an image")
    for name, pattern in (
        ("train", "photo/*/[0-5].png"),
        ("val", "photo/*/9.png"),
        ("test", "sketch/[dst]*/[0-3].png"),
    ):
        (data / f"{name}.csv").write_text(
            "".join(f"{p.relative_to(data)} {p.parent.name}\n" for p in data.glob(pattern))
        )
    options = [
        "--config",
        "sketchy_cpu",
        "--data",
        data,
        "--masks",
        "cut",
        "--edge_maps",
        "maps",
        "--out",
        tmp_path / "run",
    ]
    options += ["--photos", "[train.csv]", "--validation", "[val.csv]", "--sketches", "[test.csv]"]
    options += ["--network.size", 112, "--frozen_views", 4, "--loop.batch_size", 16]
    output, messages = finish(start(*TRAIN["sketch"], *options), status=1)
    assert "left out 1 whose object is absent, and 1 that failed" in messages
    assert "subset softmax" in output
    assert scores(tmp_path / "run")["sketches"]["multi"]["subset"]["top1"] > 80
    assert scores(tmp_path / "run")["validation"]["top1"] >= 75


def test_three_plain_class_folders_train_in_one_try(demo_run, tmp_path):
    for name in ("disc", "square", "triangle"):
        for number in range(6):
            save(tmp_path / f"data/{name}/{number}.png", load(demo_run / f"demo/photo/{name}/{number}.png"))
    options = ["--config", "sketchy_quick", "--data", tmp_path / "data", "--out", run := tmp_path / "run"]
    output = finish(start(*TRAIN["sketch"], *options, "--masks", "none", "--network.size", 112, "--edges.size", 192))[0]
    assert "edges of held-out photos" in output
    assert (scores(run)["photos"]["used"], scores(run).keys()) == (15, {"photos", "seed", "held_out_edges"})
    (seen,) = SketchClassifier(run)([~drawings.strokes(outline=TRIANGLE)])
    assert (seen.labels[0], seen.probabilities[0] > 0.7) == ("triangle", True)
    assert SketchClassifier(run / "head.safetensors")([~drawings.strokes(outline=TRIANGLE)]) == [seen]


def test_every_form_of_a_sketch_is_classified_alike(classifier):
    forms = drawings.forms(TRIANGLE)
    predictions = classifier(forms.values())
    assert {name: p.labels[0] for name, p in zip(forms, predictions, strict=True)} == dict.fromkeys(forms, "triangle")
    assert sum(predictions[0].probabilities) == pytest.approx(1)


def test_a_subset_is_ranked_alone(demo_run, classifier):
    sketch = ~drawings.strokes(outline=TRIANGLE)
    (full,), (subset,) = classifier([sketch]), SketchClassifier(demo_run, classes=["disc", "square"])([sketch])
    shares = {
        label: share for label, share in zip(full.labels, full.probabilities, strict=True) if label in subset.labels
    }
    assert subset.probabilities == pytest.approx([share / sum(shares.values()) for share in shares.values()], 1e-4)
    with pytest.raises(UsageError, match="has no class cat"):
        SketchClassifier(demo_run, classes=["cat"])


def test_the_command_reports_blank_and_bad_files_and_loads_no_tensorflow(demo_run, tmp_path):
    save(tmp_path / "a.png", ~drawings.strokes(outline=TRIANGLE))
    save(tmp_path / "b.jpg", np.full((99, 99), 250, np.uint8))
    (tmp_path / "c.png").touch()
    process = start(
        sys.executable, "-X", "importtime", *CBNC[1:], "classify", tmp_path, "--checkpoint", demo_run, "--json"
    )
    output, messages = finish(process, status=1)
    a, b, c = map(json.loads, output.splitlines())
    assert (a["path"], a["labels"][0], len(a["probabilities"])) == ("a.png", "triangle", 4)
    assert (b["status"], b["labels"], c["status"]) == ("blank", [], "failed")
    imported = {line.rpartition("|")[2].strip() for line in messages.splitlines()}
    assert "jax" in imported
    assert not imported & {"tensorflow", "torch"}


def test_an_unfinished_run_is_no_checkpoint(demo_run, tmp_path, capsys):
    assert main(["classify", str(demo_run / "demo/sketch"), "--checkpoint", str(tmp_path)]) == 2
    assert "let its training finish" in capsys.readouterr().err


def test_a_class_with_no_photos_is_refused_before_any_work(demo_run, tmp_path):
    shutil.copytree(demo_run / "demo", tmp_path / "data")
    (tmp_path / "data/sketch/disc").rename(tmp_path / "data/sketch/Disc")
    messages = finish(start(*SKETCH, "--data", tmp_path / "data", "--out", tmp_path / "run"), status=2)[1]
    assert "no photo has its class Disc" in messages
    assert not (tmp_path / "run/segmentation").exists()
