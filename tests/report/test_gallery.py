import os
import re
import shutil
import subprocess

import pytest

from cbnc_jax.batch.segment import segment_folder
from cbnc_jax.report.gallery import CARDS_A_PAGE, Card, Section, gallery
from cbnc_jax.runtime.folder_run import Destination
from tests.helpers import rows, save

HOSTILE = "<img src=x onerror=\"document.title='pwned'\"> & 50%#?.png"

# Appended to a copy of the page: once all has loaded, it writes what a reader would see into the DOM.
PROBE = """<script>
for (const image of document.images) image.loading = "eager";
onload = () => document.body.dataset.loaded = [...document.images].map(image => image.naturalWidth);
</script>"""


def rendered(page, profile):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text() + PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --dump-dom"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={profile}", probed.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=100).stdout


def test_a_browser_shows_every_picture_in_order_and_names_as_text(folder, tmp_path, fast, photos):
    save(folder / "a" / HOSTILE, photos[4])
    save(folder / "b/blank.png", 0 * photos[0])
    (folder / "b/bad.jpg").touch()
    segment_folder(folder, Destination(tmp_path / "out"), fast.pipeline)
    dom = rendered(tmp_path / "out/report.html", tmp_path / "profile")
    assert f'data-loaded="{",".join(["480"] * 8)}"' in dom
    assert "<title>photos</title>" in dom
    assert "a/&lt;img src=x" in dom
    assert re.findall(r"<h2[^>]*>(\w+)", dom) == ["a", "b", "Absent", "Failed"]
    certainty = [rows(tmp_path / "out")[name]["certainty"] for name in re.findall(r"<figcaption>(b/\d.png)", dom)]
    assert len(certainty) == 3
    assert certainty == sorted(certainty)
    assert "http" not in dom


def test_a_hundred_thousand_photos_make_small_pages_that_hold_each_once():
    sections = [Section(f"g{g}", [Card(f"{g}/{i}", "", "p.jpg", "m.png") for i in range(125)]) for g in range(800)]
    pages = {name: b"".join(content).decode() for name, content in gallery("many", [], sections).items()}
    assert max(map(len, pages.values())) < 200_000
    assert pages["report.html"].count("<figure>") == CARDS_A_PAGE
    assert len({title for page in pages.values() for title in re.findall(r"<figcaption>(\S+)", page)}) == 100_000
    links = re.findall(r'href="([^"]+)#(s\d+)"', pages["report.html"])
    assert len(links) == 800
    assert all(f'id="{anchor}"' in pages[page] for page, anchor in links)
