import base64
import json

import hypothesis
import numpy as np
import pytest
import skimage.draw
from hypothesis import strategies as st
from pycocotools import mask as rle

from cbnc_jax.errors import UsageError
from cbnc_jax.io.collection import collect
from cbnc_jax.io.examples import marks_of, read_examples
from cbnc_jax.io.marks import Box, Marks, Point, Region, Stroke, parse_mark
from cbnc_jax.io.pixels import encode
from tests import tiny
from tests.helpers import iou, save

SHAPE = 64, 80
TRIANGLE = [[10, 8], [70, 12], [30, 56]]
INSIDE = skimage.draw.polygon2mask(SHAPE, np.fliplr(TRIANGLE))


@pytest.fixture
def read(tmp_path):
    """Writes files, which are text, JSON or pixels, and reads the examples at `given`."""
    for number, name in enumerate(["cats/1.jpg", "cats/café.jpg", "dogs/1.jpg", "dogs/2.png"]):
        save(tmp_path / "photos" / name, tiny.photo(number))

    def run(files, given=None):
        for name, content in files.items():
            (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, np.ndarray):
                save(file, content)
            else:
                file.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return read_examples(tmp_path / (given or next(iter(files))), collect(tmp_path / "photos"))

    return run


def mask_of(marks):
    return marks.imposed(np.zeros(SHAPE, np.uint8)) > 127


def labelme(*shapes, **more):
    shapes = [{"label": "cat", "group_id": None, "flags": {}, "mask": None} | shape for shape in shapes]
    return {"version": "5.5.0", "shapes": shapes, "imagePath": "1.jpg", "imageHeight": 64, "imageWidth": 80} | more


def coco(name="cats/1.jpg", width=80, **annotation):
    images = [{"id": 7, "file_name": name, "width": width, "height": 64}, {"id": 8, "file_name": "elsewhere.jpg"}]
    annotations = [{"id": 3, "image_id": 7, "category_id": 1, "bbox": [10, 8, 60, 48]} | annotation]
    return {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}


def test_lines_are_read_as_editors_save_them(read):
    text = '\ufeff{"path": "dogs\\\\2.png", "box": [1, 2, 30.5, 65]}\r\n\r\n'
    text += '{"path": "./cats/cafe\u0301.jpg", "point": [79, 0], "keep": false}'
    assert read({"e.jsonl": text}) == {
        "dogs/2.png": Marks(SHAPE, (Box((1, 2, 30.5, 64)),)),
        "cats/café.jpg": Marks(SHAPE, (Point((79, 0), False),)),
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"path": "cats/9.jpg", "point": [1, 1]}', "names no photo"),
        ('{"path": "birds/2.png", "point": [1, 1]}', "names no photo"),
        ('{"path": "1.jpg", "point": [1, 1]}', "may mean any of cats/1.jpg, dogs/1.jpg"),
        ('{"point": [1, 1]}', "names no photo"),
        ('{"path": "cats/1.jpg", "point": [80, 1]}', "outside its photo, of 80 x 64"),
        ('{"path": "cats/1.jpg", "box": [0, 0, 90, 20]}', "outside its photo"),
        ('{"path": "cats/1.jpg", "box": [30, 30, 10, 10]}', "not a width and a height"),
        ('{"path": "cats/1.jpg", "box": [0.1, 0.1, 0.6, 0.9]}', "give pixels"),
        ('{"path": "cats/1.jpg", "point": [NaN, 1]}', "in place of 2 numbers"),
        ('{"path": "cats/1.jpg", "point": [1, 1], "box": [0, 0, 9, 9]}', "either"),
        ('{"path": "cats/1.jpg", "point": [1, 1], "keep": "false"}', "true or false"),
        ('{"path": "cats/1.jpg", "point": [1, 1], "kepe": false}', "kepe"),
        ("{'path': 'cats/1.jpg'}", "not valid JSON"),
        ('{"path": "dogs/1.jpg", "point": [5, 5]}', "contradicts .*line 1"),
        ('{"path": "dogs/1.jpg", "box": [2, 2, 8, 8]}', "contradicts .*line 1"),
    ],
)
def test_a_wrong_line_is_refused_by_its_number(read, line, cause):
    with pytest.raises(UsageError, match=rf"e\.jsonl, line 2: .*{cause}"):
        read({"e.jsonl": '{"path": "dogs/1.jpg", "box": [0, 0, 9, 9], "keep": false}\n' + line})


def test_a_mask_is_the_whole_truth_of_its_photo(read):
    (marks,) = read({"e/cats/1.png": INSIDE * np.uint8(1)}, "e").values()
    np.testing.assert_array_equal(marks.imposed(np.full(SHAPE, 255, np.uint8)), 255 * INSIDE)
    with pytest.raises(UsageError, match=r"2\.png: is 64 x 80 pixels, and its photo 80 x 64; mark the photo upright"):
        read({"e/dogs/2.png": INSIDE.T * np.uint8(255)}, "e")


def test_labelme_files_may_lie_beside_their_photos(read):
    hole = {"label": "_background_", "shape_type": "circle", "points": [[34, 24], [34, 30]]}
    other = {"label": "chair", "shape_type": "rectangle", "points": [[0, 0], [80, 64]]}
    examples = read({"photos/cats/1.json": labelme({"label": "Cat-1", "points": TRIANGLE}, hole, other)}, "photos")
    expected = INSIDE.copy()
    expected[skimage.draw.disk((24, 34), 6.5)] = False
    assert list(examples) == ["cats/1.jpg"]
    assert iou(mask_of(examples["cats/1.jpg"]), expected) > 0.93
    with pytest.raises(UsageError, match="shape 2: the examples of dogs have several labels, cat, chair"):
        read({"e/dogs/1.json": labelme({"points": TRIANGLE}, other)}, "e")


def test_labelmes_other_shapes(read):
    piece = base64.b64encode(encode(np.uint8(INSIDE[8:57, 10:71]))).decode()
    shapes = [
        {"shape_type": "mask", "points": [[10, 8], [70, 56]], "mask": piece},
        {"shape_type": "rectangle", "points": [[30, 20], [5, 40]]},
        {"shape_type": "point", "points": [[3, 4]], "label": "not this"},
    ]
    (marks,) = read({"e/anything.json": labelme(*shapes, imagePath="..\\photos\\dogs\\2.png")}, "e").values()
    assert marks.marks == (Region.of(INSIDE), Box((5, 20, 30, 40)), Point((3, 4), False))


def test_cocos_polygons_run_lengths_and_boxes(read):
    flat = INSIDE.ravel("F")
    runs = np.diff([0, *np.flatnonzero(np.diff(flat)) + 1, flat.size]).tolist()
    for counts in (runs, rle.encode(np.asfortranarray(INSIDE, np.uint8))["counts"].decode()):
        (marks,) = read({"e.json": coco("data/cats/1.jpg", segmentation={"size": SHAPE, "counts": counts})}).values()
        np.testing.assert_array_equal(mask_of(marks), INSIDE)
    (marks,) = read({"e.json": coco("2.png", segmentation=[np.ravel(TRIANGLE).tolist()])}).values()
    assert iou(mask_of(marks), INSIDE) > 0.9
    assert read({"e.json": coco(segmentation=[])})["cats/1.jpg"].marks == (Box((10, 8, 70, 56)),)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (coco(width=160), "annotation 3: is 160 x 64"),
        (coco(image_id=9), "annotation 3: names no photo"),
        (coco(segmentation={"size": SHAPE, "counts": [5, 10**6]}), "annotation 3: its run lengths"),
        (coco(segmentation=[[0, 0, 1e9, 0, 0, 1e9]]), "annotation 3: lies outside"),
        ({"annotations": [{}]}, "lacks 'images'"),
        ({"path": "cats/1.jpg", "point": [1, 1]}, "ends in .jsonl"),
        ('{\n"images": [,]}', "line 2: is not valid JSON"),
        (labelme(imagePath="2.png"), "holds no example"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UsageError, match=rf"e\.json.*{cause}"):
        read({"e.json": content})


def test_python_takes_masks_boxes_points_and_lists():
    for mask in (INSIDE, INSIDE * 3, INSIDE * 0.9, INSIDE * np.uint8(255)):
        assert marks_of(mask, SHAPE, "").marks == (Region.of(INSIDE),)
    given = [np.array([3, 4]), {"mask": INSIDE, "keep": False}, (1, 2, 9, 9)]
    assert marks_of(given, SHAPE, "").marks == (Point((3, 4)), Box((1, 2, 9, 9)), Region.of(INSIDE, False))
    with pytest.raises(UsageError, match=r"it\[0\]: contradicts it\[1\]"):
        marks_of([INSIDE, {"point": (34, 24), "keep": False}], SHAPE, "it")


def test_a_box_cuts_what_reaches_into_it_and_spares_what_lies_apart():
    grey = np.zeros(SHAPE, np.uint8)
    grey[10:20, :50] = grey[40:50, 60:] = 255
    expected = grey.copy()
    expected[:30, :5] = expected[:30, 30:] = 0
    np.testing.assert_array_equal(Marks(SHAPE, (Box((5, 5, 30, 30)),)).imposed(grey), expected)
    assert Marks(SHAPE, (Box((5, 35, 30, 60)),)).imposed(grey)[47, 17] == 255


points = st.tuples(st.integers(0, 799), st.integers(0, 639))


@hypothesis.given(st.dictionaries(points, st.booleans(), min_size=1, max_size=6), st.integers(0, 99))
@hypothesis.example({(5, 5): True, (6, 5): False, (5, 6): True}, 0)
def test_every_click_is_obeyed_to_the_pixel(clicks, seed):
    grey = np.kron(np.random.default_rng(seed).integers(256, size=(8, 10), dtype=np.uint8), np.ones((80, 80), np.uint8))
    obeyed = Marks(grey.shape, tuple(Point(*click) for click in clicks.items())).imposed(grey)
    assert {point: obeyed[point[::-1]] > 127 for point in clicks} == clicks
    assert np.count_nonzero(obeyed != grey) < 60 * len(clicks)


@pytest.mark.parametrize(
    "mark", [Point((3, 4), True, True), Box((1, 2, 9, 9), False), Stroke(((1, 2),), 3), Region.of(INSIDE)]
)
def test_a_mark_survives_json(mark):
    assert parse_mark(json.loads(json.dumps(vars(mark))), SHAPE, "") == mark
