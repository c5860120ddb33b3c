import json
import re
import sys

import pytest

from cbnc_jax.cli import COMMANDS, main
from tests import tiny
from tests.helpers import CBNC, finish, load, save, start


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_loads_no_heavy_library(command):
    process = start(sys.executable, "-X", "importtime", "-m", "cbnc_jax", *command.split(), "--help")
    stdout, imports = finish(process)
    assert "usage: cbnc" in stdout
    assert stdout.count("\n") <= 24
    assert "example: cbnc" in stdout or command in ("", "train")
    assert not re.search(r"\| +(jax|numpy|cv2)$", imports, re.MULTILINE)


@pytest.mark.slow
def test_segmenting_loads_neither_tensorflow_nor_pytorch(folder, tmp_path):
    command = ["-m", "cbnc_jax", "segment", folder, "--out", tmp_path / "out", "--preset", "fast"]
    stdout, stderr = finish(start(sys.executable, "-X", "importtime", *command))
    assert stdout == ""
    assert set(re.findall(r"\| +(jax|tensorflow|torch)$", stderr, re.MULTILINE)) == {"jax"}


@pytest.mark.slow
def test_the_demo_finds_the_cup(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert float(re.search(r"IoU (\d\.\d+)", capsys.readouterr().out)[1]) > 0.95
    assert load(tmp_path / "demo.png").shape[2] == 3


@pytest.mark.slow
def test_a_flag_beats_the_file_and_a_failed_photo_exits_1(folder, tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("preset: fast\nrelevance:\n  sample: 7\n  rounds: 2\n")
    (folder / "a/bad\x1b[2J.jpg").touch()
    flags = ["--config", str(tmp_path / "c.yaml"), "--relevance.sample", "8"]
    assert main(["segment", str(folder), "--out", str(tmp_path / "out"), *flags]) == 1
    settings = json.loads((tmp_path / "out/manifest.json").read_text())["settings"]
    assert [settings["relevance"]["sample"], settings["relevance"]["rounds"]] == [8, 2]
    assert settings["class_features"]["size"] == 224
    assert "a/bad\\x1b[2J.jpg: empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("empty", "holds no images"),
        ("missing", "No such file"),
        ("photos --device tpu", "--device tpu"),
        ("photos --preset bset", "bset"),
        ("photos --cut.tua 1", "cut.tua"),
        ("photos --cut.ta 1", "cut.ta"),
        ("photos --cut.steps 0", "steps is 0"),
        ("photos --config none.yaml", "none.yaml"),
        ("photos --class-model none", "none: no such file"),
        ("photos --class_features.model ./none", "model.safetensors"),
        ("photos --class_features.size 100", "multiple of 14"),
        ("photos --export everything", "everything"),
        ("photos --sample 0", "--sample"),
        ("photos --group-depth -1", "--group-depth"),
        ("photos --cluster.processes 2", "--cluster.coordinator"),
    ],
)
def test_a_wrong_call_gets_one_line_and_writes_nothing(folder, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(folder.parent)
    (folder.parent / "empty").mkdir()
    assert main(["segment", *arguments.split(), "--out", "out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (folder.parent / "out").exists()


def test_all_settings_are_shown_on_request(capsys):
    with pytest.raises(SystemExit):
        main(["segment", "--help-all"])
    assert "--cut.gamma" in capsys.readouterr().out


def test_a_train_py_of_the_users_hides_no_trainer(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit('mine')")
    assert "example: cbnc train edges" in finish(start(*CBNC, "train", "edges", "--help", cwd=tmp_path))[0]


def test_asking_for_the_cpu_starts_no_other_platform(vit, tmp_path):
    """With no GPU, JAX fails as soon as anything reaches for the platform that the environment names."""
    photo = save(tmp_path / "a.png", tiny.photo(0))
    command = [*CBNC, "match", photo, photo, "--out", tmp_path / "out", *tiny.match_options(vit), "--device", "cpu"]
    finish(start(*command, env={"JAX_PLATFORMS": "cuda,cpu,none"}))
