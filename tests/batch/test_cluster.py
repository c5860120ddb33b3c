import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.runtime.processes import Processes
from tests.helpers import CBNC, FOUR_DEVICES, finish, iou, load, rows, start


def assert_same_masks(out, reference):
    assert list(rows(out)) == list(rows(reference))
    for row in rows(reference).values():
        assert iou(load(out / row["mask"]), load(reference / row["mask"])) >= 0.99


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=30), st.integers(1, 8))
def test_shares_cover_every_photo_once_and_are_balanced(sizes, processes):
    groups = {str(g): [f"{g}/{i}" for i in range(size)] for g, size in enumerate(sizes)}
    shares = [Processes(process, processes).share(groups, 10) for process in range(processes)]
    taken = [[path for paths in share.values() for path in paths] for share in shares]
    assert sorted(path for paths in taken for path in paths) == sorted(p for paths in groups.values() for p in paths)
    assert max(map(len, taken)) <= 1.25 * sum(sizes) / processes + 10


def test_four_devices_agree_with_one(segment, folder, out, tmp_path):
    segment()
    process = start(*CBNC, "segment", folder, "--preset", "fast", "--out", tmp_path / "four", env=FOUR_DEVICES)
    assert "4 x cpu" in finish(process)[1]
    assert_same_masks(tmp_path / "four", out)


def start_two(folder, out):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [*CBNC, "segment", folder, "--preset", "fast", "--out", out]
    command += ["--cluster.coordinator", address, "--cluster.processes", 2, "--cluster.process"]
    return [start(*command, number, env={"JAX_PLATFORMS": "cpu"}) for number in (0, 1)]


def test_two_processes_give_one_merged_result(segment, folder, out, tmp_path):
    segment()
    for process in start_two(folder, tmp_path / "two"):
        stdout, stderr = finish(process)
        assert "Segmenting 3/3" in stderr
        assert stdout == ""
    assert_same_masks(tmp_path / "two", out)


@pytest.mark.slow
def test_a_refusal_ends_both_processes_without_a_long_wait(folder, out):
    out.mkdir()
    (out / "manifest.json").write_text("mine")
    leader, follower = start_two(folder, out)
    try:
        assert "not written by cbnc" in finish(leader, status=2, timeout=60)[1]
        follower.communicate(timeout=60)
    finally:
        follower.kill()
    assert follower.returncode != 0
