import json

import cv2
import numpy as np
import pytest
from skimage import data

from cbnc_jax.evaluation.metrics import box_iou
from cbnc_jax.io.pixels import box_of, resize
from cbnc_jax.segswap.copies.alignment import carried
from cbnc_jax.segswap.copies.expansion import expanded
from cbnc_jax.segswap.copies.finding import copies_between, copies_in
from cbnc_jax.segswap.copies.index import Index
from cbnc_jax.segswap.copies.outlines import outline
from cbnc_jax.segswap.copies.texture import information, mirrored, texture_of
from tests.helpers import cbnc, iou, load, save, visible

SIDE = 320
GROUNDS = [
    resize(pixels, (SIDE, SIDE))
    for pixels in (data.rocket(), data.coffee(), data.immunohistochemistry(), data.hubble_deep_field(), data.retina())
]
CAT, PILOT = data.chelsea()[40:280, 130:370], data.astronaut()[40:200, 145:305]


def pasted(ground, detail, width, angle, centre, mirror=False):
    """A disc of `detail` on the ground, its mask, and where the detail's top lies, from 0 to 1."""
    disc = cv2.circle(np.zeros((width, width), np.uint8), (width // 2,) * 2, width // 2 - 1, 255, cv2.FILLED)
    layer = np.dstack([resize(detail, (width, width))[:, :: -1 if mirror else 1], disc])
    matrix = cv2.getRotationMatrix2D((width / 2, width / 2), angle, 1)
    matrix[:, 2] += np.subtract(centre, width / 2)
    layer = cv2.warpAffine(layer, matrix, (SIDE, SIDE))
    mask = layer[..., 3] > 127
    return np.where(mask[..., None], layer[..., :3], ground), mask, matrix @ (width / 2, width / 4, 1) / SIDE


def framed(pixels, colour, shape):
    page = np.full((384, 384, 3), colour, np.uint8)
    top, left = ((384 - side) // 2 for side in shape)
    page[top : top + shape[0], left : left + shape[1]] = resize(pixels, shape)
    return page


FRAMES = [(0, (216, 384)), (255, (128, 128)), (200, (300, 240))]


def test_mirrored_codes_are_those_of_the_mirror_image():
    one, other = texture_of(GROUNDS[1]), texture_of(GROUNDS[1][:, ::-1])
    apart = np.abs(np.subtract.outer(SIDE - 1 - one.places.conj(), other.places))
    turned = np.abs(np.subtract.outer(-one.axes.conj(), other.axes))
    own, twin = np.nonzero((apart < 0.1) & (turned < 0.05))
    assert len(own) > 100
    assert np.abs(mirrored(one.codes)[own].astype(int) - other.codes[twin]).mean() < 1


@pytest.mark.parametrize("seed", range(6))
def test_a_small_copy_is_found_and_outlined_at_any_angle_size_and_tone(seed):
    rng = np.random.default_rng(seed)
    toned = (255 * (CAT / 255) ** rng.uniform(0.6, 1.5) * rng.uniform(0.6, 1, 3)).astype(np.uint8)
    (a, mask_a, top_a), (b, mask_b, top_b) = (
        pasted(ground, detail, rng.integers(56, 130), rng.uniform(0, 360), rng.uniform(70, 250, 2), mirror)
        for ground, detail, mirror in ((GROUNDS[0], CAT, False), (GROUNDS[1], toned, seed % 2))
    )
    copies = copies_between(texture_of(a), texture_of(b))
    np.testing.assert_allclose(carried(top_a[None], copies[0].matrix)[0], top_b, atol=3 / SIDE)
    assert iou(outline(a, b, copies), mask_a) > 0.75
    assert iou(outline(b, a, [copy.reversed for copy in copies]), mask_b) > 0.75


def test_frames_fences_and_blank_images_are_no_copies():
    rows, columns = np.indices((SIDE, SIDE))
    wires = np.minimum(rows % 12, columns % 12) < 3
    fences = wires & (np.hypot(rows - 160, columns - 160) < 40), wires & (rows < 70) & (columns > 200)
    pairs = [[framed(pixels, *frame) for pixels in GROUNDS[:2]] for frame in FRAMES]
    pairs += [[np.where(fence[..., None], np.uint8(255), GROUNDS[2 + n] // 2) for n, fence in enumerate(fences)]]
    pairs += [[np.full((*shape, 3), 9, np.uint8), other] for shape in ((1, 1), (50, 900)) for other in (CAT, CAT[:1])]
    for a, b in pairs:
        assert copies_between(texture_of(a), texture_of(b)) + copies_between(texture_of(b), texture_of(a)) == []


def test_margins_carry_no_information_even_on_grainy_paper():
    page = cv2.subtract(
        framed(data.gravel()[..., None].repeat(3, 2), 240, (192, 192))[..., 0],
        np.random.default_rng(0).integers(4, size=(384, 384), dtype=np.uint8),
    )
    shown = information(page, 32)
    assert shown[10:22, 10:22].min() == 1
    assert shown.sum() == shown[8:24, 8:24].sum()


def test_the_compressed_index_finds_what_the_exact_one_does():
    crops = [ground[y : y + 200, x : x + 200] for ground in GROUNDS for y, x in ((0, 0), (120, 120))]
    images = [*crops, pasted(GROUNDS[4], CAT, 90, 100, (150, 150), mirror=True)[0]]
    textures = [*map(texture_of, images)]
    exact = [number for number, texture in enumerate(textures) if copies_between(texture_of(CAT), texture)]
    assert [*copies_in(Index(textures.__getitem__, len(textures)), texture_of(CAT), 8, 8)] == exact == [10]


def test_a_crowd_of_identical_images_does_not_hide_itself():
    texture = texture_of(resize(CAT, (100, 100)))
    assert len(copies_in(Index(lambda _: texture, 8), texture, neighbours=4, tries=4, but=0)) >= 4


def test_a_copy_that_the_query_missed_is_reached_through_another():
    plans = (130, 30, (150, 150)), (70, 250, (200, 120))
    images, masks, tops = zip(*(pasted(GROUNDS[n], CAT, *plan) for n, plan in enumerate(plans)), strict=True)
    textures = [*map(texture_of, (*images, GROUNDS[2]))]
    found = expanded(Index(textures.__getitem__, 3), {0: copies_between(texture_of(CAT), textures[0])})
    assert found.keys() == {0, 1}
    np.testing.assert_allclose(carried(np.array([(0.5, 0.25)]), found[1][0].matrix)[0], tops[1], atol=3 / SIDE)
    assert iou(outline(images[1], CAT, [found[1][0].reversed]), masks[1]) > 0.7


@pytest.mark.parametrize("frame", FRAMES)
def test_margins_count_for_nothing(matcher, frame):
    match = matcher(framed(data.chelsea(), *frame), framed(data.rocket(), *frame))
    assert match.score < 0.02
    assert match.masks[0].mean() < 0.05


def test_a_small_turned_copy_scores_above_a_large_likeness(matcher):
    (a, mask, top_a), (b, _, top_b) = (
        pasted(GROUNDS[0], CAT, 70, 0, (90, 90)),
        pasted(GROUNDS[1], CAT, 110, 140, (200, 180), True),
    )
    copy, alike = matcher(a, b), matcher(data.astronaut(), 255 - data.astronaut())
    assert copy.score > 0.5 > alike.score > 0.1
    assert iou(copy.masks[0], mask) > 0.75
    column, row = (32 * top_a).astype(int)
    np.testing.assert_allclose(copy.forth.field[row, column], top_b, atol=0.04)


@pytest.fixture
def collection(tmp_path):
    """A cat in three images, a pilot in two, and products on white of which two are the same."""
    plans = [(CAT, 60, 20), (CAT, 120, 200), (CAT, 80, 290), (PILOT, 70, 100), (PILOT, 100, 0)]
    masks = {}
    for number, (ground, plan) in enumerate(zip(GROUNDS, plans, strict=True)):
        pixels, masks[f"{number}.png"], _ = pasted(ground, *plan, (100 + 25 * number, 200), mirror=number == 1)
        save(tmp_path / f"images/{number}.png", pixels)
    for name, pixels in {"camera": data.camera(), "camera again": data.camera(), "coins": data.coins()}.items():
        save(tmp_path / f"images/{name}.jpg", framed(np.dstack([pixels] * 3), 255, (160 + len(name), 160)))
    return masks


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_discovery_lists_the_planted_details_alone_and_a_rerun_does_nothing(collection, tmp_path, capsys):
    out = tmp_path / "out"
    assert cbnc("discover", tmp_path / "images", "--out", out) == 0
    clusters = [cluster["images"] for cluster in lines(out / "clusters.jsonl")]
    assert sorted(sorted(image["path"][0] for image in cluster) for cluster in clusters) == [
        ["0", "1", "2"],
        ["3", "4"],
    ]
    for image in (image for cluster in clusters for image in cluster):
        assert iou(load(out / image["mask"]), collection[image["path"]]) > 0.7
        assert box_iou(image["box"], box_of(collection[image["path"]])) > 0.7
    assert [sorted(group["paths"]) for group in lines(out / "duplicates.jsonl")] == [["camera again.jpg", "camera.jpg"]]

    before, stamp = visible(out), (out / "masks/0.png").stat().st_mtime_ns
    capsys.readouterr()
    assert cbnc("discover", tmp_path / "images", "--out", out) == 0
    assert "8 of 8 searches" in capsys.readouterr().err
    assert (visible(out), (out / "masks/0.png").stat().st_mtime_ns) == (before, stamp)


@pytest.mark.slow
def test_a_crop_finds_its_copies_beyond_the_shortlist_with_boxes(collection, tmp_path):
    query, out = save(tmp_path / "cat.png", CAT), tmp_path / "found.jsonl"
    assert cbnc("retrieve", query, tmp_path / "images", "--out", out, "--features.size", 224, "--candidates", 4) == 0
    *copies, other = lines(out)[0]["matches"]
    assert sorted(hit["path"] for hit in copies) == ["0.png", "1.png", "2.png"]
    assert min(hit["score"] for hit in copies) > 0.5 > other["score"]
    assert min(box_iou(hit["box"], box_of(collection[hit["path"]])) for hit in copies) > 0.7
