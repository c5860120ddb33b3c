import contextlib
import io
import json
import time

import numpy as np
import pytest

from cbnc_jax import load_config
from cbnc_jax.batch.segment import Segmenting, SegmentOptions, segment_folder
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.errors import CbncError
from cbnc_jax.review.server import create_app
from cbnc_jax.review.session import Session
from cbnc_jax.runtime.folder_run import Destination
from tests import tiny
from tests.helpers import contents, load, rows, save, visible

STROKE = {"stroke": [[2, 60], [20, 60]], "radius": 3}


@pytest.fixture(scope="module")
def pipeline(vit):
    options = [*map(str, tiny.coseg_options(vit))]
    return Pipeline(
        load_config("fast", {flag[2:]: value for flag, value in zip(options[::2], options[1::2], strict=True)})
    )


@pytest.fixture
def segment(tmp_path, out, pipeline):
    for number in range(6):
        save(tmp_path / "photos" / "ab"[number // 3] / f"{number}.png", tiny.photo(number))

    def run(*exports):
        pipeline.memory = None
        segment_folder(tmp_path / "photos", Destination(out), pipeline, SegmentOptions(frozenset(exports)))

    run("cutouts", "coco", "soft")
    return run


class Page:
    """Asks as the page does, by the names of photos."""

    def __init__(self, session):
        self.session, self.client = session, create_app(session, "secret").test_client()

    def photo(self, name):
        return self.session.photo(name)

    def post(self, address, status=200, **body):
        response = self.client.post(f"/secret/{address}", json=body)
        assert response.status_code == status, response.json
        return response.json

    def mark(self, name, mark, status=200):
        return self.post(f"photos/{self.photo(name)['id']}/marks", status, mark=mark)

    def judge(self, name, verdict):
        self.post("verdicts", verdict=verdict, photos=[self.photo(name)])

    def mask(self, name):
        return load(io.BytesIO(self.client.get("/secret/photos/{id}/{mask}/large.png".format(**self.photo(name))).data))

    def settle(self):
        deadline = time.monotonic() + 120
        while self.session.follower.pending():
            assert time.monotonic() < deadline and not self.session.follower.error
            time.sleep(0.02)


@pytest.fixture
def review(segment, tmp_path, out, pipeline):
    """One that does not follow leaves what a crash straight after each action would."""

    @contextlib.contextmanager
    def run(follows=True):
        segmenting = Segmenting(tmp_path / "photos", Destination(out), pipeline, SegmentOptions())
        session = Session(segmenting)
        with (
            segmenting.run.writing(segmenting.manifest()),
            session.follower.running() if follows else contextlib.nullcontext(),
        ):
            session.resume()
            yield Page(session)

    return run


def test_a_mark_is_answered_followed_and_made_the_same_by_a_run(review, segment, out):
    before = contents(out / "masks")
    with review() as page:
        page.post(f"groups/{page.session.groups.index('a')}")
        page.settle()
        page.mark("a/0.png", STROKE)
        assert page.mask("a/0.png")[58:63, 2:20].all()
        page.mark("a/1.png", {"point": [3, 3], "adds": True})
        page.settle()
        assert load(out / "cutouts/a/0.png")[60, 10, 3] == load(out / "masks/a/1.png")[3, 3] == 255
        with pytest.raises(CbncError, match="another run"):
            segment()
    reviewed = visible(out)
    for mask in out.glob("masks/*/*"):
        mask.unlink()
    segment()
    assert visible(out) == reviewed
    with review() as page:  # What there was to undo is forgotten, but for each photo's marks.
        for name in ("a/0.png", "a/1.png"):
            page.post("undo", photo=page.photo(name)["id"])
    assert contents(out / "masks") == before
    assert not contents(out / "review")


@pytest.mark.parametrize("then", ["review", "segment"])
def test_a_crash_after_an_action_loses_nothing(review, segment, out, then):
    with review(follows=False) as page:
        page.mark("a/0.png", STROKE)
        page.judge("b/3.png", "rejected")
    assert not load(out / "masks/a/0.png")[60, 10]
    if then == "segment":
        segment()
    else:
        with review() as page:
            page.settle()
    assert load(out / "cutouts/a/0.png")[60, 10, 3] == 255
    assert not list(out.glob("[cs]*/b/3.png"))
    assert "b/3.png" not in [image["file_name"] for image in json.loads((out / "coco.json").read_text())["images"]]
    assert rows(out)["b/3.png"]["review"] == "rejected"
    with review() as page:
        page.judge("b/3.png", None)
    assert len(list(out.glob("[cs]*/b/3.png"))) == 2


def test_an_approved_mask_never_changes(review, segment, out, tmp_path):
    approved, soft = load(out / "masks/a/1.png"), (out / "soft/a/1.png").read_bytes()
    with review() as page:
        page.judge("a/1.png", "approved")
        assert "approved" in page.mark("a/1.png", STROKE, 409)["error"]
        page.mark("a/0.png", {"box": [0, 0, 16, 16]})
    assert (load(out / "masks/a/2.png") > 0).sum() != rows(out)["a/1.png"]["area"]
    assert (out / "soft/a/1.png").read_bytes() == soft
    save(tmp_path / "photos/a/9.png", tiny.photo(9))
    (out / "masks/a/1.png").unlink()
    segment("crops")
    np.testing.assert_array_equal(load(out / "masks/a/1.png"), approved)
    (tmp_path / "photos/a/1.png").rename(tmp_path / "photos/b/moved.png")
    segment()
    np.testing.assert_array_equal(load(out / "masks/b/moved.png"), approved)
    assert rows(out)["b/moved.png"]["review"] == "approved"


def test_a_review_does_not_pass_to_another_photo_of_that_name(review, segment, out, tmp_path):
    with review() as page:
        page.judge("a/1.png", "approved")
    save(tmp_path / "photos/a/1.png", np.roll(tiny.photo(1), 30, 1))
    segment()
    assert "review" not in rows(out)["a/1.png"]
    assert (out / "review/a/1.json").exists()


def test_a_verdict_is_on_the_mask_that_was_seen(review, out):
    with review() as page:
        seen = page.photo("a/0.png")
        page.mark("a/0.png", STROKE)
        page.settle()
        assert "just changed" in page.post("verdicts", 409, verdict="approved", photos=[seen])["error"]
        assert page.photo("a/0.png")["verdict"] is None


def test_an_edited_mask_is_not_replaced(review, out):
    edited = save(out / "masks/a/0.png", np.tri(64, 80, dtype=bool)).read_bytes()
    with review() as page:
        assert "You have edited" in page.mark("a/0.png", STROKE, 409)["error"]
        page.mark("a/1.png", STROKE)
        page.settle()
        np.testing.assert_array_equal(page.mask("a/0.png") > 0, np.tri(64, 80, dtype=bool))
    assert (out / "masks/a/0.png").read_bytes() == edited


def test_only_the_page_itself_is_served(review, out):
    with review(follows=False) as page:
        get, post = page.client.get, page.client.post
        assert get("/secret/", headers={"Host": "localhost:9999"}).status_code == 200
        assert get("/secret/groups", headers={"Host": "example.test"}).status_code == 400
        assert [get(path).status_code for path in ("/", "/groups", "/wrong/groups", "/é/groups")] == [403] * 4
        for path in ("static/../server.py", "static/%2e%2e/server.py", "photos/6/small.jpg", "groups/2"):
            assert get(f"/secret/{path}").status_code == 404
        for origin in ("http://example.test", "http://localhost:1", "null"):
            assert post("/secret/photos/0/marks", json={"mark": STROKE}, headers={"Origin": origin}).status_code == 403
        assert post("/secret/photos/0/marks", data=json.dumps({"mark": STROKE})).status_code == 415
        assert "outside" in page.mark("a/0.png", {"point": [80, 0]}, 400)["error"]
    assert not (out / "review").exists()
