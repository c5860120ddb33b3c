import json
import shutil

import pytest
import skimage.data

from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.errors import UsageError
from tests.helpers import iou, load, rows, save, views


@pytest.fixture
def heap(tmp_path, photos):
    kinds = {"cup": photos[1:], "cat": views(skimage.data.chelsea(), 4), "coins": [skimage.data.coins()]}
    for kind, images in kinds.items():
        for number, pixels in enumerate(images):
            save(tmp_path / "heap" / f"{kind}{number}.png", pixels)
    (tmp_path / "heap/bad.png").touch()
    return tmp_path / "heap"


def groups(out):
    found = {}
    for path, row in rows(out).items():
        found.setdefault(row["group"], set()).add(path.rstrip("0123456789.pgn"))
    return found


def test_a_heap_is_sorted_with_one_pass_of_the_backbone(segment, heap, out, scenes, monkeypatch):
    described, describe = [], Pipeline.describe

    def counting(self, members):
        described.extend(member.source for member in members if not member.features)
        return describe(self, members)

    monkeypatch.setattr(Pipeline, "describe", counting)
    segment(heap, groups="auto", exports=frozenset({"coco"}))
    assert groups(out) == {"group-1": {"cu"}, "group-2": {"cat"}, "ungrouped": {"coins", "bad"}}
    assert len(described) == len({*described}) == 10
    assert (rows(out)["coins0.png"]["status"], rows(out)["bad.png"]["status"]) == ("absent", "failed")
    assert iou(load(out / "masks/cup0.png"), scenes[1].cup) > 0.8
    assert [one["name"] for one in json.loads((out / "coco.json").read_text())["categories"]] == ["group-1", "group-2"]
    assert not (out / ".cbnc/features").exists()
    assert segment(heap, groups="auto") == set()

    for number, pixels in enumerate(views(skimage.data.astronaut(), 8)):
        save(heap / f"astronaut{number}.png", pixels)
    shutil.move(heap / "cat0.png", heap / "cat9.png")
    assert not {"cup0.png"} & segment(heap, groups="auto", prune=True)
    assert [groups(out)[f"group-{n}"] for n in (1, 2, 3)] == [{"cu"}, {"cat"}, {"astronaut"}]


def test_a_mixed_group_is_named(segment, heap, caplog):
    segment(heap)
    assert "heap: These photos seem to show several kinds" in caplog.text


def test_options_for_folders_are_refused(segment, heap, out):
    with pytest.raises(UsageError, match="--group-depth"):
        segment(heap, groups="auto", group_depth=1)
    assert not out.exists()
