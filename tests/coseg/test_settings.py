import pytest

from cbnc_jax import PRESETS, load_config
from cbnc_jax.errors import UsageError


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_comes_through_unchanged(preset):
    assert load_config(preset) == PRESETS[preset]


def test_a_file_names_its_preset_and_overrides_win(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_bytes(b"\xef\xbb\xbfpreset: paper\r\ncut:\r\n  gamma: 1e-3\r\n  tau: 0.1\r\n")
    config = load_config(file=file, overrides={"cut.tau": 0.3})
    assert (config.cut.gamma, config.cut.tau, config.cut.graph) == (1e-3, 0.3, "binary")
    assert config.graph_features == PRESETS["paper"].graph_features


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cut.tua", 0.3),
        ("cut.tau", 7),
        ("cut.tau", None),
        ("preset", None),
        ("cut.tau", "high"),
        ("refine.method", "magic"),
    ],
)
def test_wrong_settings_are_named(name, value):
    with pytest.raises(UsageError, match=name.rpartition(".")[2]):
        load_config("fast", {name: value})
