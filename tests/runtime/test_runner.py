import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.errors import ImageError
from cbnc_jax.runtime.programs import Devices, Program, local_devices
from cbnc_jax.runtime.runner import Job, Ready, cached, in_batches, on_host, reopen, run
from cbnc_jax.store.cache import Cache
from tests.helpers import FOUR_DEVICES, finish, start


def sort_out(number):
    if number % 5 == 0:
        raise ImageError("bad")
    return Ready(-number) if number % 5 == 1 else number


@given(st.lists(st.integers(0, 99), max_size=24), st.integers(3, 8))
def test_jobs_keep_their_order_fail_alone_and_fill_their_batches(numbers, size):
    sizes = []
    double = in_batches(lambda batch: sizes.append(len(batch)) or [2 * n for n in batch], size, 1)
    jobs = list(run(map(Job, numbers), on_host(sort_out), double, reopen, on_host(str)))
    expected = [None if n % 5 == 0 else str(-n if n % 5 == 1 else 2 * n) for n in numbers]
    assert [None if job.error else job.value for job in jobs] == expected
    assert set(sizes[:-1]) <= {size}


def test_a_cached_job_skips_its_stages_and_one_with_no_key_is_not_kept(tmp_path):
    computed = []
    stages = cached(Cache(tmp_path), "squares", on_host(lambda n: computed.append(n) or {"square": np.array(n * n)}, 1))
    for _ in range(2):
        assert [job.value["square"] for job in run([Job(2, key="two"), Job(3)], *stages)] == [4, 9]
    assert computed == [2, 3, 3]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert Cache(tmp_path).get("two") is None


def check_rows_on_devices():
    devices = local_devices(each=3)
    double, rows = Program(lambda _, x: 2 * x, (), devices), np.arange(2 * devices.batch_size, dtype=np.float32)
    kept = [row for half in np.split(rows, 2) for row in double.on_device(list(half))]
    whole = devices.gather(kept[: devices.batch_size]).addressable_shards[0].data
    assert whole.unsafe_buffer_pointer() == kept[0].shard.unsafe_buffer_pointer()
    for chosen in ([0, 1], [2, 0], np.random.default_rng(0).permutation(len(rows))[: devices.batch_size]):
        assert double([kept[index] for index in chosen]) == [4 * index for index in chosen]
    assert Devices(devices.all[:1], 2).gather(kept[-2:]).tolist() == (2 * rows[-2:]).tolist()


def test_rows_that_stay_on_a_device_are_gathered_in_any_order_and_a_whole_batch_is_not_copied():
    check_rows_on_devices()


@pytest.mark.slow
def test_the_same_on_four_devices():
    script = "from tests.runtime.test_runner import *; assert len(local_devices().all) == 4; check_rows_on_devices()"
    finish(start(sys.executable, "-c", script, env=FOUR_DEVICES))
