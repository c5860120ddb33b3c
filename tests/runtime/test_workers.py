import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from cbnc_jax.batch import segment, segmenting
from cbnc_jax.runtime import workers
from tests import tiny
from tests.helpers import CBNC, cbnc, finish, rows, save, start, visible

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are for Linux")


@pytest.fixture
def heap(tmp_path):
    """One group that is cut into pieces, several that are packed into one, and a damaged photo."""
    for number in range(40):
        save(tmp_path / f"photos/{max(0, number // 4 - 6)}/{number}.png", tiny.photo(number))
    (tmp_path / "photos/1/bad.png").write_bytes(b"no image")
    return tmp_path / "photos"


def options(vit):
    return [*tiny.coseg_options(vit), "--relevance.sample", 3, "--refine.method", "none", "--export", "cutouts"]


def descendants(pid):
    children = [int(n) for file in Path(f"/proc/{pid}/task").glob("*/children") for n in file.read_text().split()]
    return [*children, *(below for child in children for below in descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def once(condition):
    deadline = time.monotonic() + 200
    while not (met := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return met


@pytest.mark.slow
def test_workers_write_what_one_process_does(heap, vit, tmp_path):
    assert cbnc("segment", heap, "--out", tmp_path / "one", *options(vit)) == 1
    _, said = finish(start(*CBNC, "segment", heap, "--out", tmp_path / "two", "--workers", 2, *options(vit)), 1)
    assert "Workers: 2." in said and "Warning" not in said
    one, two = (rows(tmp_path / name) for name in ("one", "two"))
    assert one == two and one["1/bad.png"]["status"] == "failed"
    assert visible(tmp_path / "one") == visible(tmp_path / "two")
    assert not any((tmp_path / "two/.cbnc/drafts").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["run", "worker"])
def test_no_worker_outlasts_a_killed_process_and_the_run_resumes(heap, vit, tmp_path, victim):
    call = ["segment", heap, "--out", tmp_path / "out", *options(vit)]
    process = start(*CBNC, *call, "--workers", 2)
    family = once(lambda: len(found := descendants(process.pid)) == 4 and found)  # With two of multiprocessing's own.
    os.kill(process.pid if victim == "run" else max(family), signal.SIGKILL)
    _, said = finish(process, -signal.SIGKILL if victim == "run" else 1)
    assert victim == "run" or "fewer --workers" in said
    once(lambda: not any(map(is_running, family)))
    assert cbnc(*call) == 1
    assert [row["status"] for row in rows(tmp_path / "out").values()].count("ok") == 40


def test_planning_groups_as_their_turn_comes_changes_nothing(heap, vit, tmp_path, monkeypatch):
    def twice(out):
        save(out / "masks/1/28.png", tiny.photo(1)[..., 0] > 200)  # Drawn before any run.
        cbnc("segment", heap, "--out", out, *options(vit))
        save(out / "masks/2/32.png", tiny.photo(0)[..., 0] > 200)
        (heap / "2").rename(heap / "new")
        cbnc("segment", heap, "--out", out)
        (heap / "new").rename(heap / "2")
        return visible(out)

    at_once = twice(tmp_path / "one")
    monkeypatch.setattr(segment, "_PLANNED_AT_ONCE", 2)
    assert twice(tmp_path / "two") == at_once
    assert rows(tmp_path / "two")["new/32.png"]["source"] == "user"


def test_a_large_run_makes_some_thumbnails_and_shows_the_other_masks(heap, vit, tmp_path, monkeypatch):
    monkeypatch.setattr(segmenting, "MOST_THUMBNAILS", 10)
    cbnc("segment", heap, "--out", tmp_path / "out", *options(vit))
    page, made = (tmp_path / "out/report.html").read_text(), len([*tmp_path.glob("out/report/photos/*/*")])
    assert 3 <= made <= 20
    assert (page.count('src="report/photos/'), page.count('src="masks/')) == (made, 40 - made)


@pytest.mark.parametrize(
    ("platform", "gigabytes", "photos", "expected"),
    [
        ("gpu", [60], 10**5, 15),
        ("gpu", [9], 10**5, 3),
        ("gpu", [5], 10**5, 0),
        ("gpu", [6, 6], 10**5, 4),
        ("gpu", [60], 500, 0),
        ("cpu", [0], 10**5, 8),
        ("tpu", [60], 10**5, 0),
    ],
)
def test_workers_fit_the_cores_and_the_memory(monkeypatch, platform, gigabytes, photos, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(os, "sysconf", lambda _: 10**6)
    devices = [
        SimpleNamespace(
            platform=platform, local_hardware_id=n, memory_stats=lambda size=size: {"bytes_limit": size * 1e9}
        )
        for n, size in enumerate(gigabytes)
    ]
    seats = workers.seats(devices, None, photos)
    assert len(seats) == expected
    if seats:
        assert sorted(core for seat in seats for core in seat.cores) == [*range(16)]
        assert {seat.gpu for seat in seats} == (set(range(len(devices))) if platform == "gpu" else {None})
