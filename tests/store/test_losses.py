"""Ways to lose a result, each with what must happen instead."""

import errno
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cbnc_jax import load_class_models
from cbnc_jax.coseg import pipeline
from cbnc_jax.errors import ImageError
from cbnc_jax.exports import images as exports
from cbnc_jax.io.pixels import look_of, looks_alike
from cbnc_jax.segswap.matching.matcher import Program
from cbnc_jax.store.folder import OutputFolder
from cbnc_jax.store.manifest import Kind
from tests import tiny
from tests.helpers import cbnc, contents, finish, load, rows, save, start, visible
from tests.train.commands import TRAIN

OUT, MASK = Path("out"), np.pad(np.full((20, 30), 255, np.uint8), [(4, 40), (10, 40)])
shared_pipeline = functools.cache(pipeline.Pipeline)


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "Pipeline", shared_pipeline)
    for number in range(3):
        save(Path(f"inbox/{number}.png"), tiny.photo(number))


@pytest.fixture
def first(vit):
    assert segment(*tiny.coseg_options(vit), "--export", "cutouts", "coco") == 0
    return visible(OUT)


def segment(*options):
    return cbnc("segment", "inbox", "--out", OUT, *options)


def annotated():
    coco = json.loads((OUT / "coco.json").read_text())
    return {image["file_name"]: note["area"] for image, note in zip(coco["images"], coco["annotations"], strict=True)}


def pictures(files):
    return {name: content for name, content in files.items() if name.endswith((".png", ".jpg"))}


def test_a_refilled_inbox_keeps_the_earlier_results_until_they_are_pruned(first, capsys):
    shutil.rmtree("inbox")
    for number in (7, 8):
        save(Path(f"inbox/{number}.png"), tiny.photo(number))
    assert segment() == 0
    assert "Kept the results of 3 missing photos" in capsys.readouterr().err
    assert pictures(first).items() <= visible(OUT).items()
    assert [path for path, row in rows(OUT).items() if row.get("missing")] == ["0.png", "1.png", "2.png"]
    assert len(annotated()) == 5
    assert segment("--prune") == 0
    assert {Path(name).stem for name in pictures(visible(OUT))} == {"7", "8"}
    assert list(annotated()) == list(rows(OUT)) == ["7.png", "8.png"]


def test_a_new_photo_does_not_take_the_name_of_a_missing_ones_result(first):
    Path("inbox/0.png").unlink()
    save(Path("inbox/0.jpg"), tiny.photo(9))
    assert segment() == 0
    assert (rows(OUT)["0.jpg"]["mask"], visible(OUT)["masks/0.png"]) == ("masks/0.jpg.png", first["masks/0.png"])


def test_a_photo_out_of_reach_changes_nothing_even_when_pruning(first, capsys):
    Path("inbox/0.png").rename("away.png")
    Path("inbox/0.png").symlink_to("unmounted")
    assert segment("--prune") == 1
    assert (pictures(visible(OUT)), len(annotated())) == (pictures(first), 3)
    Path("away.png").replace("inbox/0.png")
    assert segment() == 0
    assert capsys.readouterr().err.count("Made 0, redid 0") == 2
    assert visible(OUT) == first


@pytest.mark.parametrize(
    "saved", [MASK, np.dstack([MASK] * 3), np.dstack([MASK] * 4), MASK > 0], ids=["L", "RGB", "RGBA", "1"]
)
def test_a_correction_is_followed_and_outlasts_other_settings(first, saved):
    correction = save(OUT / "masks/0.png", saved).read_bytes()
    for options in ([], ["--cut.gain", 5, "--export", "soft"], ["--prune"]):
        assert segment(*options) == 0
        assert (OUT / "masks/0.png").read_bytes() == correction
        row = rows(OUT)["0.png"]
        assert (row["status"], row["source"], row["box"], annotated()["0.png"]) == ("ok", "user", [10, 4, 40, 24], 600)
        np.testing.assert_array_equal(load(OUT / "cutouts/0.png")[..., 3], MASK)
    np.testing.assert_array_equal(load(OUT / "soft/0.png"), MASK)
    (OUT / "masks/0.png").unlink()
    segment()
    assert rows(OUT)["0.png"]["source"] == "model"


def test_a_correction_stays_with_its_photo_and_passes_to_no_other(first):
    save(OUT / "masks/0.png", MASK)
    segment()
    save(Path("inbox/0.png"), tiny.photo(0) // 2)
    assert (segment(), rows(OUT)["0.png"]["source"]) == (0, "user")
    Path("inbox/0.png").rename("inbox/renamed.png")
    assert (segment("--prune"), rows(OUT)["renamed.png"]["source"], annotated()["renamed.png"]) == (0, "user", 600)
    save(Path("inbox/0.png"), tiny.photo(5))
    assert segment() == 1
    assert "your correction for another photo" in rows(OUT)["0.png"]["error"]
    np.testing.assert_array_equal(load(OUT / "masks/0.png"), MASK)


def test_a_correction_that_no_run_has_seen_passes_to_no_other_photo_or_command(first, capsys):
    save(OUT / "masks/0.png", MASK)
    Path("inbox/0.png").rename("inbox/keep.png")
    save(Path("inbox/0.png"), tiny.photo(5))
    assert segment() == segment() == 1
    assert (rows(OUT)["0.png"]["status"], annotated()["keep.png"]) == ("failed", 600)
    assert cbnc("edges", "inbox", "--out", "edges", "--masks", OUT, *tiny.EDGE_OPTIONS) == 1
    assert rows(Path("edges"))["0.png"]["error"] == "has no mask"
    save(OUT / "masks/0.png", MASK[::-1])
    assert (segment(), rows(OUT)["0.png"]["source"]) == (0, "user")


def test_photos_on_a_plain_ground_are_told_apart():
    left = np.dstack([~MASK] * 3)
    assert looks_alike(look_of(left), look_of(left // 2 + 20))
    assert not looks_alike(look_of(left), look_of(left[:, ::-1]))


def test_the_latest_correction_follows_its_photo_through_a_renumbering(first):
    save(OUT / "masks/0.png", np.pad(MASK[:14], [(0, 50), (0, 0)]))
    Path("inbox/0.png").rename("inbox/z.png")
    segment()
    Path("inbox/z.png").rename("inbox/a.png")
    segment()
    save(OUT / "masks/a.png", MASK)
    segment("--prune")
    Path("inbox/a.png").replace("inbox/1.png")
    assert (segment(), annotated()["1.png"]) == (0, 600)
    (OUT / "masks/1.png").unlink()
    assert (segment(), rows(OUT)["1.png"]["source"]) == (0, "model")


def test_pruning_spares_the_photos_behind_a_dead_link_and_follows_their_corrections(vit):
    shutil.copytree("inbox", "share")
    Path("inbox/linked").symlink_to("../share")
    segment(*tiny.coseg_options(vit))
    before = pictures(visible(OUT))
    Path("share").rename("away")
    assert (segment("--prune"), pictures(visible(OUT))) == (1, before)
    Path("inbox/0.png").unlink()
    Path("inbox/0.png").symlink_to("unmounted")
    for path in ("0.png", "linked/0.png"):
        save(OUT / "masks" / path, MASK)
        assert (segment(), rows(OUT)[path]["area"], "error" in rows(OUT)[path]) == (1, 600, True)


def test_naming_one_photo_prunes_no_other():
    assert cbnc("edges", "inbox", "--out", OUT, *tiny.EDGE_OPTIONS) == 0
    before = pictures(visible(OUT))
    assert (cbnc("edges", "inbox/0.png", "--out", OUT, "--prune"), pictures(visible(OUT))) == (0, before)


def test_a_folder_outlasts_its_manifest_and_a_copy_needs_its_journal(first, capsys):
    (OUT / "manifest.json").unlink()
    assert cbnc("edges", "inbox", "--out", OUT) == 2
    assert (segment(), visible(OUT)) == (0, first)
    shutil.rmtree(OUT / ".cbnc")
    assert segment() == 2
    assert "lacks .cbnc" in capsys.readouterr().err


def test_class_models_bring_their_settings_only_where_the_folders_do_not_suit(vit, first, capsys):
    assert cbnc("fit", "inbox", "--out", "models", *tiny.coseg_options(vit)) == segment("--cut.gain", 5) == 0
    assert segment("--class-model", "models") == 0
    assert "--cut.gain 5.0" in capsys.readouterr().err
    assert cbnc("segment", "inbox", "--out", "other", "--class-model", "models") == 0


def test_the_mask_of_a_missing_photo_can_be_corrected(first):
    Path("inbox/0.png").rename("away.png")
    save(OUT / "masks/0.png", MASK)
    assert (segment(), rows(OUT)["0.png"]["area"], annotated()["0.png"]) == (0, 600, 600)
    Path("away.png").rename("inbox/0.png")
    segment()
    np.testing.assert_array_equal(load(OUT / "cutouts/0.png")[..., 3], MASK)


def test_a_correction_of_another_size_names_the_cause(first):
    save(OUT / "masks/0.png", MASK[::2, ::2])
    assert segment() == 1
    assert "save it at 80 x 64" in rows(OUT)["0.png"]["error"]
    assert visible(OUT)["cutouts/0.png"] == first["cutouts/0.png"]


def test_a_photo_that_could_not_be_read_once_is_tried_again_with_its_group(vit, monkeypatch, capsys):
    def hiccup(source, *arguments, read=pipeline.read_photo):
        if source.endswith("1.png"):
            raise ImageError("cannot be read: Input/output error")
        return read(source, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "read_photo", hiccup)
        assert segment(*tiny.coseg_options(vit)) == 1
    assert segment() == 0
    assert "Made 1, redid 2" in capsys.readouterr().err


def test_a_damaged_photo_does_not_have_its_group_redone_each_time(vit, capsys):
    Path("inbox/bad.png").write_text("damaged")
    assert segment(*tiny.coseg_options(vit)) == segment() == 1
    assert "Made 0, redid 0 and kept 3" in capsys.readouterr().err


def test_an_export_that_fails_fails_one_photo(first, monkeypatch):
    save(Path("inbox/wide.png"), np.tile(tiny.photo(0)[30:34], (1, 900, 1)))
    assert segment("--export", "overlays") == 1
    assert [row["status"] for row in rows(OUT).values()] == ["ok", "ok", "ok", "failed"]
    before = pictures(visible(OUT))
    monkeypatch.setattr(exports, "encode", lambda *_: 1 / 0)
    assert segment("--export", "soft") == 1
    assert pictures(visible(OUT)) == before


def test_a_refused_run_leaves_no_trace_and_hides_no_photos(vit):
    save(Path("inbox/mine/crops/3.png"), tiny.photo(3))
    Path("inbox/mine/results.jsonl").write_text("mine")
    before = sorted(Path().rglob("*"))
    assert cbnc("segment", "inbox", "--out", "inbox/mine", *tiny.coseg_options(vit)) == 2
    assert sorted(Path().rglob("*")) == before
    Path("inbox/mine/results.jsonl").unlink()
    for _ in range(2):
        assert cbnc("segment", "inbox", "--out", "inbox/mine", *tiny.coseg_options(vit)) == 0
        assert list(rows(Path("inbox/mine"))) == ["0.png", "1.png", "2.png", "mine/crops/3.png"]
    assert cbnc("segment", "inbox", "--out", "inbox/mine", "--export", "crops") == 2


def test_fit_adds_to_its_file_under_the_files_settings(vit):
    shutil.copytree("inbox", "other")
    assert (
        cbnc("fit", "inbox", "--out", "models", *tiny.coseg_options(vit))
        == cbnc("fit", "other", "--out", "models")
        == 0
    )
    assert list(load_class_models("models").models) == ["inbox", "other"]
    assert cbnc("fit", "other", "--out", "models", "--class_features.size", 32) == 2
    assert cbnc("fit", "other", "--out", "models", "--class_features.size", 32, "--prune") == 0
    assert list(load_class_models("models").models) == ["other"]


def test_retrieve_replaces_neither_an_edited_file_nor_its_shortlist(vit):
    search = functools.partial(cbnc, "retrieve", "inbox", "inbox", "--out", "found.jsonl", *tiny.match_options(vit))
    assert search() == search() == 0
    before = contents(Path())
    assert (search("--shortlist", "./found.jsonl"), contents(Path())) == (2, before)
    for options in (["--out", "found.json"], ["--out", "."], ["--cache", "found.jsonl"]):
        assert (search(*options), contents(Path())) == (2, before)
    Path("found.jsonl").write_text(Path("found.jsonl").read_text().partition("\n")[2])
    before = contents(Path())
    assert (search(), contents(Path())) == (2, before)


def test_discover_resumes_its_matching_and_keeps_its_results_through_a_failure(vit, monkeypatch):
    discover = functools.partial(cbnc, "discover", "inbox", "--out", OUT, "--copies", "false")
    Path("inbox/gone.png").symlink_to("nowhere")
    assert discover(*tiny.match_options(vit)) == 1
    assert not list(OUT.rglob("None*"))
    save(OUT / "masks/0.png", MASK)
    save(Path("inbox/3.png"), tiny.photo(3))
    before, compared = visible(OUT), []

    def count(program, rows, call=Program.__call__):
        compared.extend(row for row in rows if isinstance(row, tuple))
        return call(program, rows)

    def draft(folder, name, *arguments, draft=OutputFolder.draft):
        if name.startswith("/"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return draft(folder, name, *arguments)

    monkeypatch.setattr(Program, "__call__", count)
    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "draft", draft)
        discover()
    assert [name for name in before if visible(OUT)[name] != before[name]] == ["manifest.json"]
    discover()
    assert len(compared) == 3  # The new image with each of the others, once.
    assert visible(OUT)["masks/0.png"] == before["masks/0.png"]
    assert "masks/3.png" in visible(OUT)


@pytest.mark.slow
def test_a_foreign_classifier_is_refused_before_training():
    save(Path("run/x.png"), MASK).rename("run/classifier.safetensors")
    assert "not written by cbnc" in finish(start(*TRAIN["sketch"], "--config", "demo", "--out", "run"), status=2)[1]
    assert [path.name for path in Path("run").iterdir()] == ["classifier.safetensors"]


def test_a_journal_from_elsewhere_deletes_nothing_outside_its_folder():
    with (folder := OutputFolder(OUT, Kind.LOST, beside="../mine")).writing({}):
        folder.write("result", {}, {"../mine": b"mine"})
    with (folder := OutputFolder(OUT, Kind.LOST)).writing({}):
        folder.write("result", {}, {})
    assert Path("mine").read_bytes() == b"mine"
