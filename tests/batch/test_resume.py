import errno
import json
import os
import shutil
import signal
import time

import pytest

from cbnc_jax import Cosegmenter, load_config
from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.store.folder import OutputFolder
from cbnc_jax.store.manifest import Kind
from tests.helpers import CBNC, contents, finish, save, start, visible

GROUP_A = {"a/0.png", "a/1.png", "a/2.png"}


def test_nothing_is_redone_even_if_the_photos_move(segment, folder, tmp_path):
    segment()
    assert segment() == set()
    assert segment(shutil.copytree(folder, tmp_path / "moved")) == set()


def test_a_changed_photo_redoes_its_group_though_size_and_date_are_kept(segment, folder, photos):
    before = save(folder / "a/x.bmp", photos[3]).stat()
    segment()
    os.utime(save(folder / "a/x.bmp", photos[4]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert segment() == GROUP_A | {"a/x.png"}


def test_pruning_leaves_what_a_fresh_run_would(segment, folder, out, photos, tmp_path):
    segment(exports=frozenset({"soft", "coco"}))
    (folder / "a/1.png").unlink()
    save(folder / "a/new.jpg", photos[1])
    assert segment(prune=True) == {"a/0.png", "a/2.png", "a/new.png"}
    segment(out=tmp_path / "fresh", exports=frozenset({"soft", "coco"}))
    assert visible(out) == visible(tmp_path / "fresh")


def test_settings_redo_everything_and_a_photo_outside_the_sample_only_itself(segment, folder, out, photos, tmp_path):
    segment()
    sampled = Cosegmenter(load_config("fast", {"relevance.sample": 2}))
    assert len(segment(cosegmenter=sampled)) == 6
    save(folder / "a/0.png", photos[5])
    first = segment(cosegmenter=sampled)
    save(folder / "a/2.png", photos[4])
    assert (first, segment(cosegmenter=sampled)) == (GROUP_A, {"a/2.png"})


def test_a_deleted_or_emptied_output_is_redone_alike(segment, out):
    segment()
    before = visible(out)
    (out / "masks/a/1.png").unlink()
    (out / "masks/b/4.png").write_bytes(b"")
    assert segment() == {"a/1.png", "b/4.png"}
    assert visible(out) == before


@pytest.mark.parametrize("name", ["manifest.json", "results.jsonl", "report.html", "coco.json"])
def test_a_foreign_summary_is_refused_before_any_work(segment, out, name):
    out.mkdir()
    (out / name).write_text("[1]")
    with pytest.raises(CbncError, match="not written by cbnc"):
        segment(exports=frozenset({"coco"}))
    assert contents(out) == {name: b"[1]"}


def test_other_photos_do_not_clear_a_finished_folder(segment, folder, out):
    segment(folder / "a")
    before = visible(out)
    for other in (folder, folder / "b", folder / "a/0.png"):
        with pytest.raises(UsageError, match="masks of other photos"):
            segment(other)
    assert visible(out) == before


def test_a_newer_format_is_refused(segment, out):
    out.mkdir()
    (out / "manifest.json").write_text(json.dumps({"kind": "masks", "format_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        segment()


@pytest.mark.parametrize("holder", [0, 3])
def test_a_second_run_is_turned_away(segment, out, holder):
    with OutputFolder(out, Kind.MASKS, holder).writing({"sample": None}), pytest.raises(CbncError, match="another run"):
        segment()


def test_a_disk_that_fills_at_any_point_is_resumed(segment, out, tmp_path, monkeypatch):
    segment(out=tmp_path / "unbroken")
    replace = os.replace
    for allowed in (0, 1, 2, 3, 9, 14, 15, 16, 17):
        shutil.rmtree(out, ignore_errors=True)
        budget = iter(range(allowed))

        def scarce(draft, target, budget=budget):
            if next(budget, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(draft, target)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "replace", scarce)
            segment()
        segment()
        assert visible(out) == visible(tmp_path / "unbroken")


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 1)])
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_files(folder, out, tmp_path, signal_number, status):
    for copy in range(12):
        shutil.copytree(folder / "a", folder / f"copy{copy}")
    command = [*CBNC, "segment", folder, "--preset", "fast", "--out"]
    process = start(*command, out)
    while process.poll() is None and not any(out.glob("masks/b/*.png")):
        time.sleep(0.01)
    process.send_signal(signal_number)
    assert "Traceback" not in finish(process, status)[1]
    assert not (out / "results.jsonl").exists()
    runs = start(*command, out), start(*command, tmp_path / "unbroken")
    assert "Up to date already" in finish(runs[0])[1]
    finish(runs[1])
    assert visible(out) == visible(tmp_path / "unbroken")
