import inspect
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from cbnc_jax import load_config
from tests.helpers import CBNC, finish, iou, load, rows, start

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


def run_commands(page, folder, skip=()):
    """Those that need only photos, in order."""
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True) or ["pip"]
        if program in ("cbnc", "python") and line not in skip and "--cluster" not in line:
            finish(start(*{"cbnc": CBNC, "python": [sys.executable]}[program], *words, cwd=folder), timeout=600)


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
