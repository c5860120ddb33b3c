import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cbnc_jax.linalg.moments import Moments
from cbnc_jax.runtime import programs, tuning
from cbnc_jax.runtime.compiled import Kept
from tests import tiny
from tests.helpers import cbnc, finish, save, start, visible


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """Makes functions as separate processes would, and lists the shapes that have been traced."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tuning, "keeps_traces", True)
    shapes = []

    def make(factor):
        def scaled(x):
            shapes.append(x.shape)
            return Moments(x.sum(), factor * x, None)

        return Kept(scaled, factor)

    return make, shapes


def test_a_trace_is_reused_only_for_the_same_settings_and_shapes(traced):
    make, shapes = traced
    for factor, size in [(2, 3), (2, 3), (5, 3), (2, 4), (5, 3)]:
        result = make(factor)(np.ones(size, np.float32))
        assert (result.weight, result.mean.tolist(), result.scatter) == (size, [factor] * size, None)
    assert shapes == [(3,), (3,), (4,)]


def test_a_kept_function_has_its_gradient(traced):
    assert jax.grad(lambda x: traced[0](3)(x).mean.sum())(jnp.ones(2)).tolist() == [3, 3]


def test_a_damaged_trace_is_replaced(traced, tmp_path):
    make, shapes = traced
    make(2)(np.ones(3, np.float32))
    (file,) = (file for file in tmp_path.glob("cbnc-jax/traced/*") if not file.suffix)
    file.write_bytes(file.read_bytes()[:-200])
    assert [make(2)(np.ones(3, np.float32)).weight for _ in range(2)] == [3, 3]
    assert len(shapes) == 2


def test_a_folder_that_cannot_be_written_keeps_nothing(traced, tmp_path):
    (tmp_path / "cbnc-jax").touch()
    assert traced[0](2)(np.ones(3, np.float32)).weight == 3


@pytest.fixture
def made(tmp_path, vit):
    for number in range(3):
        save(tmp_path / f"photos/{number}.png", tiny.photo(number))
    call = ["segment", tmp_path / "photos", "--out", tmp_path / "out"]
    assert cbnc(*call, *tiny.coseg_options(vit), "--precision", "auto", "--refine.method", "none") == 0
    return call


def test_a_run_with_nothing_to_do_does_not_import_jax(made):
    script = "import sys; from cbnc_jax.cli import main; assert main() == 0 and 'jax' not in sys.modules"
    assert "kept 3" in finish(start(sys.executable, "-c", script, *made))[1]


def test_another_kind_of_processor_redoes_nothing(made, tmp_path, monkeypatch, capsys):
    before, here = visible(tmp_path / "out"), programs.local_devices().dtype("auto")
    monkeypatch.setattr(programs, "has_bfloat16", lambda _: here == jnp.float32)
    assert programs.local_devices().dtype("auto") != here
    assert cbnc(*made, "--device", "cpu") == 0
    assert "redid 0 and kept 3" in capsys.readouterr().err
    assert visible(tmp_path / "out") == before
