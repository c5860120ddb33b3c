import json

import numpy as np
import pytest

from cbnc_jax import load_class_models
from tests.helpers import cbnc, contents, iou, load, rows, save


def inner(mask):
    return np.argwhere(mask).mean(0)[::-1].round().tolist()


def lines(file, *examples):
    file.write_text("".join(json.dumps(example) + "\n" for example in examples))
    return file


def test_an_example_redoes_its_own_group_alone_and_is_obeyed(segment, out, tmp_path, scenes):
    segment()
    before, (x, y) = contents(out / "masks/b"), inner(scenes[0].distractor)
    file = lines(tmp_path / "e.jsonl", {"path": "a/0.png", "point": [x, y]})
    assert segment(examples=file) == {"a/0.png", "a/1.png", "a/2.png"}
    assert contents(out / "masks/b") == before
    assert iou(mask := load(out / "masks/a/0.png"), scenes[0].distractor) > 0.7
    assert mask[int(y), int(x)]
    assert [row["source"] for row in rows(out).values()] == ["example", *["model"] * 5]
    assert segment(examples=file) == set()
    segment(out=tmp_path / "fresh", examples=file)
    assert contents(tmp_path / "fresh/masks") == contents(out / "masks")


def test_a_corrected_mask_teaches_as_an_example_does(segment, out, tmp_path, scenes):
    saucer = scenes[0].cup & (scenes[0].pixels[..., 1] < 110)
    segment()
    before = contents(out / "masks")
    save(out / "masks/a/0.png", saucer)
    assert segment() == {"a/1.png", "a/2.png"}
    segment(out=tmp_path / "other", examples=save(tmp_path / "e/a/0.png", saucer).parents[1])
    np.testing.assert_array_equal(load(tmp_path / "other/masks/a/0.png") > 0, saucer)
    for name in ("a/1.png", "a/2.png"):
        np.testing.assert_array_equal(load(out / "masks" / name), load(tmp_path / "other/masks" / name))
        assert (out / "masks" / name).read_bytes() != before[name]
    (out / "masks/a/0.png").unlink()
    segment()
    assert contents(out / "masks") == before


@pytest.mark.slow
def test_examples_go_into_the_class_model_and_the_folder_remembers_them(folder, out, tmp_path, scenes, capsys):
    file = lines(tmp_path / "e.jsonl", {"path": "a/0.png", "point": inner(scenes[0].distractor)})
    models, wrong = tmp_path / "m.safetensors", lines(tmp_path / "wrong.jsonl", {"path": "a/0.png", "point": [999, 0]})
    assert cbnc("segment", folder, "--out", out, "--preset", "fast", "--examples", wrong) == 2
    assert "wrong.jsonl, line 1: lies outside" in capsys.readouterr().err
    assert not out.exists()
    assert cbnc("segment", folder, "--out", out, "--preset", "fast", "--examples", file) == 0
    assert cbnc("segment", folder, "--out", out) == 0
    assert "kept 6" in capsys.readouterr().err
    assert cbnc("fit", folder, "--out", models, "--preset", "fast", "--examples", out) == 0
    assert {name: model.examples for name, model in load_class_models(models).models.items()} == {"a": 1, "b": 0}
    assert cbnc("segment", folder, "--out", tmp_path / "applied", "--class-model", models) == 0
    for name in ("a/1.png", "b/3.png"):
        np.testing.assert_array_equal(load(tmp_path / "applied/masks" / name), load(out / "masks" / name))
    assert iou(load(tmp_path / "applied/masks/a/0.png"), scenes[0].distractor) > 0.7
    assert cbnc("segment", folder, "--out", out, "--examples", "null") == 0
    assert iou(load(out / "masks/a/0.png"), scenes[0].cup) > 0.7
