import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from cbnc_jax import load_config
from tests.helpers import CBNC, finish, iou, load, start

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A folder in which the README's commands have run, in order."""
    folder = tmp_path_factory.mktemp("reader")
    for line in "".join(blocks("README.md", "sh")).splitlines():
        program, *words = shlex.split(line, comments=True) or ["pip"]
        if program != "pip":
            finish(start(*{"cbnc": CBNC, "python": [sys.executable]}[program], *words, cwd=folder), timeout=400)
    return folder


@pytest.mark.timeout(900)
def test_the_readmes_commands_and_snippet_run(reader, monkeypatch):
    monkeypatch.chdir(reader)
    exec("\n".join(blocks("README.md", "python")), names := {})
    assert iou(names["masks"][0], load(reader / "out/masks/scene1.png")) > 0.95
    assert len(json.loads((reader / "found.jsonl").read_text())["matches"]) == 5
    assert len(json.loads((reader / "clusters/clusters.jsonl").read_text().splitlines()[0])["images"]) == 6


@pytest.mark.timeout(900)
def test_the_python_page_runs(reader, monkeypatch):
    monkeypatch.chdir(reader)
    exec("\n".join(blocks("docs/api.md", "python")), names := {})
    assert (reader / "cup.safetensors").exists()
    assert names["prediction"].labels[0] == "flower"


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
