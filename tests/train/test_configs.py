import json
import re

import pytest

from cbnc_jax.errors import UsageError
from cbnc_jax.store.manifest import Kind
from train.command import CONFIGS, parse
from train.coseg.settings import CosegTraining
from train.edges.settings import EdgeTraining
from train.segswap.settings import SegSwapTraining
from train.sketch.settings import SketchTraining

SETTINGS = {"sketch": SketchTraining, "edges": EdgeTraining, "segswap": SegSwapTraining, "coseg": CosegTraining}
TEXT = "masks: none\nepochs: 3\nloop:\n  learning_rate: 1.0e-3\n"


def read(tmp_path, text, *flags):
    (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return parse("sketch", "", SketchTraining, [*flags, "--config", str(tmp_path / "my.yaml")])[0]


@pytest.mark.parametrize("file", sorted(CONFIGS.iterdir()), ids=lambda file: file.stem)
def test_each_shipped_file_loads_by_the_command_that_it_names(file):
    trainer, name = re.search(r"# python -m train\.(\w+) --config (\w+)", file.read_text()).groups()
    config, given = parse(trainer, "", SETTINGS[trainer], ["--config", name])
    assert given.out.name == name == file.stem
    assert (config == SETTINGS[trainer]()) == (name in ("edges", "coseg"))


def test_a_file_changes_only_what_it_names():
    config = parse("segswap", "", SegSwapTraining, ["--config", "segswap_stage2"])[0]
    assert (config.loop.batch_size, config.loop.learning_rate, config.pairs.count) == (5, 1e-5, 200_000)


def test_a_flag_wins_even_before_the_file(tmp_path):
    config = read(tmp_path, TEXT, "--epochs", "9", "--loop.seed", "2")
    assert (config.epochs, config.loop.seed, config.loop.learning_rate, config.masks) == (9, 2, 1e-3, "none")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("1.0e-3", "1e-3"),
        "---\n" + TEXT,
        TEXT + "loop:\n  seed: 0\n",
        TEXT.replace("learning_", "learning-"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, TEXT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch: 3", "epoch"),
        ("loop: {sead: 1}", "sead"),
        ("masks: none\nepochs:\n", "epochs"),
        ("loop: {seed: 1}\nloop.seed: 2", "line 2: loop.seed is given twice"),
        ("epochs: many", "my.yaml, line 1"),
        ("- epochs", "is not `setting: value`"),
        ("epochs: -1", "epochs"),
        ("masks: None", "write it as none"),
        ("loop:\n\tseed: 1", "my.yaml"),
        ("edge_maps: listed", "give --masks"),
        (TEXT.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("name", ["photo", "2024", "007", "no", "my photos, 1.5"])
def test_names_stay_text_and_one_source_needs_no_brackets(tmp_path, name):
    typed = read(tmp_path, "# Nothing yet.", "--photos", name, f"--data={name}")
    assert (typed.photos, typed.data) == ((name,), name)
    assert read(tmp_path, f"photos: {name}\ndata: {name}") == typed


def test_a_folder_of_the_same_name_does_not_hide_a_shipped_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    assert parse("sketch", "", SketchTraining, ["--config", "demo"])[0].demo


@pytest.mark.parametrize(("flags", "precision"), [([], "bfloat16"), (["--network.precision", "float32"], "float32")])
def test_a_run_of_the_first_release_keeps_its_precision_under_a_recipe(tmp_path, flags, precision):
    manifest = {"kind": Kind.SKETCH_RUN, "format_version": 1, "settings": {"network": {"precision": "bfloat16"}}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    config, _ = parse("sketch", None, SketchTraining, ["--config", "demo", "--out", str(tmp_path), *flags])
    assert config.network.precision == precision
