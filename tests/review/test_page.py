import json
from pathlib import Path

import numpy as np
import pytest

from cbnc_jax.batch.segment import SegmentOptions, segment_folder
from cbnc_jax.runtime.folder_run import Destination
from tests.helpers import cbnc, contents, iou, load, rows, save

HOSTILE = "<img src=x onerror=\"document.title='pwned'\"> & 50%#?"


def settle(page):
    page.get_by_text("All saved").wait_for()


def on_screen(page, x, y, side=384):
    box = page.locator("#editor").bounding_box()
    scale = min(box["width"], box["height"]) / side
    return box["x"] + box["width"] / 2 + (x - side / 2) * scale, box["y"] + box["height"] / 2 + (y - side / 2) * scale


def drag(page, *places):
    page.mouse.move(*on_screen(page, *places[0]))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *places[1]), steps=4)
    page.mouse.up()
    settle(page)


def test_a_person_puts_a_group_right(reviewing, page, tmp_path, out, scenes, fast):
    for number, scene in enumerate(scenes):
        save(tmp_path / "photos" / HOSTILE / f"{number}.png", scene.pixels)
    segment_folder(tmp_path / "photos", Destination(out), fast.pipeline, SegmentOptions(frozenset({"cutouts"})))
    order, before = sorted(rows(out), key=lambda path: rows(out)[path]["certainty"]), contents(out / "masks")
    scene, file, asked, errors = scenes[int(Path(order[0]).stem)], out / "masks" / order[0], [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", errors.append)
    with reviewing(out) as (address, process):
        page.goto(address)
        page.locator("#offers .pick").first.wait_for()
        assert [button.get_attribute("title") for button in page.locator("#photos button").all()] == order
        assert (page.title(), page.locator("#groups span").inner_text()) == ("Review: photos", HOSTILE)
        for width, height in ((820, 1100), (1366, 768)):
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [width, height]

        page.locator("#offers .pick").first.click()
        settle(page)
        assert iou(load(file), scene.cup) < 0.6
        page.keyboard.press("z")
        settle(page)
        assert contents(out / "masks") == before

        page.locator("#photos button").first.click()
        page.wait_for_function("document.getElementById('editor').dataset.photo === '0'")
        y, x = np.argwhere(scene.distractor).mean(0)
        page.mouse.click(*on_screen(page, x, y))
        settle(page)
        assert load(file)[scene.distractor].mean() > 127 < load(file)[scene.cup].mean()
        page.keyboard.press("e")
        drag(page, (x - 30, y), (x + 30, y))
        assert not load(file)[int(y), int(x) - 30 : int(x) + 30].any()
        page.keyboard.press("d")
        drag(page, (1, 1), (383, 100))
        assert not load(file)[2:99, 2:382].any()

        for key in "ax":
            page.keyboard.press(key)
            settle(page)
        assert page.locator("#count").inner_text() == "2 of 6 reviewed"
        process.kill()
        process.wait()
    assert not errors
    assert all(url.startswith(address) for url in asked)
    shown = contents(out / "masks")
    assert cbnc("segment", tmp_path / "photos", "--out", out) == 0
    assert contents(out / "masks") == shown
    assert [rows(out)[path].get("review") for path in order[:3]] == ["approved", "rejected", None]
    assert [(out / "cutouts" / path).exists() for path in order[:2]] == [True, False]


@pytest.mark.slow
def test_a_folder_of_the_first_release_opens(reviewing, page, released):
    out, before = released / "masks", contents(released / "masks/masks")
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"images": str(released / "photos")}))
    with reviewing(out) as (address, _):
        page.goto(address)
        page.locator("#editor[data-mask]").wait_for()
        settle(page)
        assert contents(out / "masks") == before
        page.keyboard.press("a")
        page.get_by_text("1 of 6 reviewed").wait_for()
        settle(page)
        name = page.locator("#name").inner_text()
        page.keyboard.press("b")
        page.locator("#editor").click()
        settle(page)
    assert rows(out)[name]["source"] == "example"
    assert [row.get("review") for row in rows(out).values()].count("approved") == 1
