import inspect
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import yaml

from cbnc_jax import load_config
from tests.helpers import CBNC, finish, iou, load, rows, save, start, views

ROOT = Path(__file__).parent.parent
RECIPES = "docs/recipes.md"
PAGES = [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language, section=None):
    text = (ROOT / page).read_text()
    text = text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def run_commands(page, folder, skip=(), section=None):
    """Those that need only photos, in order. Returns what the last one printed."""
    printed = ""
    for line in "".join(blocks(page, "sh", section)).splitlines():
        program, *words = shlex.split(line, comments=True) or ["pip"]
        if program in ("cbnc", "python") and line not in skip and "--cluster" not in line:
            command = {"cbnc": CBNC, "python": [sys.executable]}[program]
            printed, _ = finish(start(*command, *words, cwd=folder), timeout=600)
    return printed


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A folder in which the README's commands have run."""
    run_commands("README.md", folder := tmp_path_factory.mktemp("reader"))
    return folder


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_readmes_commands_and_snippet_run(reader, monkeypatch):
    monkeypatch.chdir(reader)
    exec("\n".join(blocks("README.md", "python")), names := {})
    assert iou(names["masks"][0], load(reader / "out/masks/scene1.png")) > 0.95
    assert len(json.loads((reader / "found.jsonl").read_text())["matches"]) == 5
    assert len(json.loads((reader / "clusters/clusters.jsonl").read_text().splitlines()[0])["images"]) == 6


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("release", ["this", "0.1.0"])
def test_the_python_page_runs(reader, released, monkeypatch, release):
    monkeypatch.chdir(reader)
    exec("\n".join(blocks("docs/api.md" if release == "this" else released / "manual/api.md", "python")), names := {})
    assert (reader / "cup.safetensors").exists()
    assert names["prediction"].labels[0] == "flower"


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_rest_of_the_released_manual_runs(reader, released, monkeypatch):
    from cbnc_jax.runtime.tuning import keep_freed_memory
    from train.loop import Trainer

    assert list(inspect.signature(Trainer).parameters)[:6] == ["model", "loss", "config", "steps", "out", "inputs"]
    inspect.signature(keep_freed_memory).bind()
    manual = released / "manual"
    run_commands(manual / "README.md", reader, skip="".join(blocks("README.md", "sh")).splitlines())
    shutil.copytree(released / "photos", released / "new")
    shutil.copytree(released / "masks/masks", released / "dataset/gt")
    (released / "models.safetensors").unlink()
    for page in ("segmenting.md", "scale.md"):
        run_commands(manual / page, released)
    assert len(rows(released / "new-out")) == 6
    (manual / "settings.yaml").write_text(blocks(manual / "segmenting.md", "yaml")[0])
    assert load_config(file=manual / "settings.yaml").close_up
    monkeypatch.chdir(reader)
    exec("\n".join(blocks(manual / "README.md", "python")), names := {})
    assert len(names["masks"]) == 6


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_recipe_for_a_training_set(folder):
    run_commands(RECIPES, folder.parent, section="A training set from folders")
    out = folder.parent / "dataset"
    data = yaml.safe_load((out / "yolo/data.yaml").read_text())
    assert data["names"] == {0: "a", 1: "b"}
    assert sorted(len([*(out / "yolo" / data[side]).rglob("*.png")]) for side in ("train", "val")) in ([2, 4], [3, 3])
    assert len(json.loads((out / "coco.json").read_text())["annotations"]) == 6


@pytest.mark.slow
def test_the_recipe_for_a_shop(folder):
    run_commands(RECIPES, folder.rename(folder.with_name("products")).parent, section="Cut-outs for a shop")
    cutouts = [load(file) for file in folder.parent.glob("shop/cutouts/*/*.webp")]
    assert len(cutouts) == 6
    assert all(cutout[:5].min() > 245 > cutout.mean() for cutout in cutouts)


@pytest.mark.slow
def test_the_recipe_for_a_heap(tmp_path, photos):
    for number, pixels in enumerate([*photos[1:], *views(skimage.data.chelsea(), 4)]):
        save(tmp_path / f"heap/{number}.png", pixels)
    run_commands(RECIPES, tmp_path, section="An unsorted heap")
    assert [row["group"] for _, row in sorted(rows(tmp_path / "sorted").items())] == ["group-1"] * 5 + ["group-2"] * 4
    assert len([*tmp_path.glob("sorted/crops/*.png")]) == 9


@pytest.mark.slow
def test_the_recipe_for_table_1(tmp_path, scenes):
    for number, scene in enumerate(scenes):
        save(tmp_path / f"pascal/image/cup/{number}.jpg", scene.pixels)
        save(tmp_path / f"pascal/gt/cup/{number}.png", scene.cup * np.uint8(255))
    header, *_, overall = map(str.split, run_commands(RECIPES, tmp_path, section="The paper's Table 1").splitlines())
    assert overall[0] == "overall"
    assert float(overall[header.index("J")]) > 50


def test_the_settings_example_loads(tmp_path):
    (tmp_path / "settings.yaml").write_text(blocks("docs/segmenting.md", "yaml")[0])
    assert load_config(file=tmp_path / "settings.yaml").close_up


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
