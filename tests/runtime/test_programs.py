import sys

import pytest

from tests.helpers import FOUR_DEVICES, finish, start

COMPILE = """
import jax, numpy as np
from cbnc_jax.runtime.programs import Program, local_devices
assert Program(lambda _, x: 2 * x, (), local_devices())([np.float32(1)]) == [2]
print(jax.config.jax_compilation_cache_dir, jax.config.jax_persistent_cache_enable_xla_caches)
"""


def compile_with(cache):
    return finish(start(sys.executable, "-W", "error::UserWarning", "-c", COMPILE, env={"XDG_CACHE_HOME": str(cache)}))[
        0
    ]


def test_a_truncated_compiled_program_is_replaced(tmp_path):
    compile_with(tmp_path)
    (entry,) = tmp_path.rglob("*on_one_device*")
    entry.write_bytes(entry.read_bytes()[:100])
    compile_with(tmp_path)
    assert entry.stat().st_size > 100


def test_a_cache_that_cannot_be_written_is_not_used(tmp_path):
    (tmp_path / "file").touch()
    assert compile_with(tmp_path / "file").split() == ["None", "none"]


@pytest.mark.slow
def test_matching_keeps_to_its_devices_and_pads_no_single_image(vit):
    script = """
import sys, jax, numpy as np
from cbnc_jax import Matcher, MatchConfig
from cbnc_jax.features.settings import DescriptorConfig
from cbnc_jax.runtime.programs import Devices
from cbnc_jax.segswap.matching import matcher

sizes, gather = set(), Devices.gather
Devices.gather = lambda self, rows: sizes.add(self.batch_size) or gather(self, rows)
matcher.local_devices = lambda kind: Devices(jax.devices()[2:], 32)
chosen = Matcher(MatchConfig(features=DescriptorConfig(sys.argv[1], 64)))
chosen(*np.random.default_rng(0).random((2, 64, 64, 3)))
assert sizes == {1}
assert {device.id for array in jax.live_arrays() for device in array.devices()} == {2, 3}
"""
    finish(start(sys.executable, "-c", script, vit, env=FOUR_DEVICES))
