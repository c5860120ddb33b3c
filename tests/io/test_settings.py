import pytest

from cbnc_jax import PRESETS, CosegConfig
from cbnc_jax.errors import UsageError
from cbnc_jax.io.settings import Parser

REMEMBERED = {"preset": "fast", "cut": {"gain": 2.0}, "class_features": {"size": 224}, "batch_size": 64, "other": 1}


@pytest.mark.parametrize(
    ("arguments", "preset", "gain"),
    [
        ("", "fast", 2),
        ("--preset fast", "fast", 2),
        ("--preset best", "best", 8),
        ("--preset default", "default", 8),
        ("--config three.yaml", "fast", 3),
        ("--config three.yaml --config=paper.yaml", "paper", 4),
        ("--config paper.yaml --config three.yaml", "paper", 3),
        ("--cut.gain 5 --preset best --config paper.yaml", "best", 5),
    ],
)
def test_flags_beat_files_which_beat_what_is_remembered(tmp_path, monkeypatch, arguments, preset, gain):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "three.yaml").write_text("cut: {gain: 3}")
    (tmp_path / "paper.yaml").write_text("preset: paper\ncut: {gain: 4}")
    config, _ = Parser(settings=CosegConfig, presets=PRESETS).read(arguments.split(), lambda given: REMEMBERED)
    assert (config.preset, config.cut.gain, config.batch_size) == (preset, gain, None)
    assert config.class_features == PRESETS[preset].class_features


def test_a_wrong_value_names_its_line_once(tmp_path):
    (file := tmp_path / "a.yaml").write_text("close_up: true\npreset: Fast")
    with pytest.raises(UsageError) as raised:
        Parser(settings=CosegConfig).read(["--config", str(file)])
    assert str(raised.value).count("a.yaml, line 2") == 1


def test_dashes_and_underscores_are_alike():
    flags = ["--batch-size", "2", "--class-features.size=56", "--cut.threshold-per_mean=-1e-1"]
    config, _ = Parser(settings=CosegConfig).read(flags)
    assert (config.batch_size, config.class_features.size, config.cut.threshold_per_mean) == (2, 56, -0.1)
