import os
import signal
import socket
import sys
import time
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.runtime.processes import DistributedConfig, Processes, joined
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


@pytest.mark.slow
@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 1)])
def test_a_process_that_waits_for_another_answers_a_signal(signal_number, status):
    script = """
import sys, time
from cbnc_jax.cli import run_command
from cbnc_jax.runtime.processes import DistributedConfig, joined

def wait(_):
    with joined(DistributedConfig(False, sys.argv[1], 2, int(sys.argv[2]))) as processes:
        processes.wait_for_all()
        print("joined", flush=True)
        time.sleep(100 * processes.leads)
        processes.wait_for_all()

sys.exit(run_command(wait, []))
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    leader, follower = (start(sys.executable, "-c", script, address, n, env={"JAX_PLATFORMS": "cpu"}) for n in (0, 1))
    try:
        while follower.stdout.readline() not in ("joined\n", ""):
            pass
        time.sleep(1)
        follower.send_signal(signal_number)
        finish(follower, status, timeout=20)
    finally:
        leader.kill()
        leader.communicate()


def initialised(config, environment=(), resolved="10.0.0.1"):
    """What JAX is told. Nothing listens or connects."""
    with (
        mock.patch("jax.distributed.initialize") as initialize,
        mock.patch("socket.gethostbyname", return_value=resolved),
        mock.patch.dict(os.environ, environment),
        joined(config),
    ):
        return initialize.call_args


@pytest.mark.parametrize(
    ("host", "resolved", "is_bound"),
    [
        ("node0", "10.0.0.1", True),
        ("node0", "127.0.1.1", False),
        ("localhost", "127.0.0.1", True),
        ("127.0.0.1",) * 2 + (True,),
    ],
)
def test_the_coordinator_listens_where_other_machines_can_reach_it(host, resolved, is_bound):
    told = initialised(DistributedConfig(False, f"{host}:7777", 2, 0), resolved=resolved)
    assert told.kwargs["coordinator_bind_address"] == (f"{host}:7777" if is_bound else None)
    assert told.args[4] == "deactivate"


@pytest.mark.parametrize(
    ("visible", "tasks", "number", "own"),
    [("0,1,2,3", 2, 0, [0, 1, 2, 3]), ("0,1,2,3", 4, 1, [1, 3]), ("5", 8, 3, [0])],
)
def test_the_processes_of_a_slurm_node_share_all_of_its_gpus(visible, tasks, number, own):
    environment = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_NUM_NODES": "2"}
    environment |= {"SLURM_NTASKS": str(tasks), "SLURM_LOCALID": str(number)}
    assert initialised(DistributedConfig(detect=True), environment).args[3] == own
