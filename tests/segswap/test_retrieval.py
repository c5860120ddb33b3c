import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from cbnc_jax.cli import main
from cbnc_jax.errors import UsageError
from cbnc_jax.evaluation.metrics import box_iou
from cbnc_jax.evaluation.ranking import average_precision
from cbnc_jax.evaluation.searches import Detail, read_positions, read_truth, score_details, score_places
from cbnc_jax.io.pixels import resize
from cbnc_jax.io.shortlists import read_shortlists
from cbnc_jax.segswap.retrieval.queries import Hit, Query, nearest
from tests.helpers import save

PLACES = {"cat": data.chelsea(), "cup": data.coffee(), "pilot": data.astronaut(), "rocket": data.rocket()}
SMALL = ["--features.size", "224"]


@pytest.fixture
def search(tmp_path):
    for name, pixels in PLACES.items():
        save(tmp_path / f"day/{name}.png", pixels)
        save(tmp_path / f"night/{name}.png", pixels[30:, 50:, 0] // 3)

    def search(queries, *options, status=0):
        out = tmp_path / "found.jsonl"
        arguments = [tmp_path / queries, tmp_path / "day", "--out", out, *SMALL, *options]
        assert main(["retrieve", *map(str, arguments)]) == status
        return [json.loads(line) for line in out.read_text().splitlines()]

    return search


@pytest.mark.slow
def test_places_are_found_scored_shown_and_cached(search, tmp_path, capsys):
    lines = [f"{when}/{name}.png,{100 * n},0" for when in ("day", "night") for n, name in enumerate(PLACES)]
    (tmp_path / "truth.csv").write_text("\n".join(["path,east,north", *lines]))
    found = search("night", "--truth", tmp_path / "truth.csv")
    assert (
        [row["matches"][0]["path"] for row in found] == [row["query"] for row in found] == [f"{n}.png" for n in PLACES]
    )
    assert all(row["matches"][0]["score"] > 5 * row["matches"][1]["score"] for row in found)
    assert capsys.readouterr().out.splitlines()[-1].split() == ["re-ranked", *["100.0"] * 4]
    assert (tmp_path / "found_files/report.html").read_text().count("<img") == 4 * 5

    def cached():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("found_files/features/*/*.safetensors")}

    before = cached()
    (tmp_path / "night/bad.png").write_text("not an image")
    save(tmp_path / "day/cat.png", data.camera())
    again = search("night", status=1)
    assert (again[0]["matches"], len(cached()), again[2]["matches"][0]) == ([], 9, found[1]["matches"][0])
    assert again[1]["matches"][0]["score"] < 0.05
    assert before.items() <= cached().items()


@pytest.mark.slow
def test_a_box_is_answered_with_a_box_and_scored_as_brueghel(search, tmp_path, capsys):
    face, canvas = data.astronaut()[20:220, 130:330], data.rocket().copy()
    canvas[230:390, 420:580] = resize(face, (160, 160))
    save(tmp_path / "day/copy.png", canvas)
    (row,) = search("day/pilot.png", "--box", 130, 20, 330, 220, "--detections", 1)
    assert [match["path"] for match in row["matches"] if "box" in match] == ["copy.png"]
    assert "pilot.png" not in [match["path"] for match in row["matches"]]
    assert box_iou(row["matches"][0]["box"], [420, 230, 580, 390]) > 0.6

    truth = {"0": [{"query": ["pilot.png", [130, 20, 330, 220]], "gt": [["copy.png", [420, 230, 580, 390]]]}]}
    (tmp_path / "test.json").write_text(json.dumps(truth))
    assert search("day", "--truth", tmp_path / "test.json", "--detections", 1)[0]["matches"] == row["matches"]
    assert capsys.readouterr().out.split()[-5:] == ["100.0"] * 5


@pytest.mark.slow
def test_only_the_users_shortlist_is_ranked(search, tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"query": "cat.png", "matches": ["cup.png", {"path": "cat.png"}]}')
    (row,) = search("night/cat.png", "--shortlist", tmp_path / "mine.jsonl")
    assert [match["path"] for match in row["matches"]] == ["cat.png", "cup.png"]
    assert search("night", "--shortlist", tmp_path / "mine.jsonl", status=2) == [row]


def test_a_file_of_the_users_is_not_replaced(search, tmp_path):
    (tmp_path / "found.jsonl").write_text('{"query": "my own work"}')
    assert search("night", status=2) == [{"query": "my own work"}]


def test_a_matrix_of_scores_is_a_shortlist(tmp_path):
    np.save(tmp_path / "scores.npy", np.uint8([[0, 9, 5], [7, 0, 8]]))
    assert read_shortlists(tmp_path / "scores.npy", ["p", "q"], list("abc"), 2) == {"p": ["b", "c"], "q": ["c", "a"]}
    with pytest.raises(UsageError, match=r"needs numbers, \(1, 3\)"):
        read_shortlists(tmp_path / "scores.npy", ["p"], list("abc"), 2)


@pytest.mark.parametrize(
    "text",
    [
        "a/b c.jpg,1.5,-2\n",
        "a/b c.jpg;1.5;-2;",
        "North\tnote\tFile\tEast\n-2\t\ta/b c.jpg\t1.5",
        '\ufeffname, x, y\r\n\r\n"a\\b c.jpg", 1.5 ,-2e0\r\n,,\r\n',
        "sep=;\npath;x;y\na/b c.jpg;1,5;-2",
        'Survey of the garden,,\n\npath,x,y\na/b c.jpg,"1,5","-2,0"',
        "Survey, 2024\nz.jpg;1.200,25;0\na/b c.jpg;1,500;-2,000",
        "./a/b c.jpg,1.5,-2\ra/d.jpg,0,0",
    ],
)
def test_positions_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert [*read_positions(tmp_path / "p.csv", [tmp_path / "a/b c.jpg"]).values()] == [(1.5, -2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg;1,500;2,500", "not metres"),
        ("path,lat,lon\na.jpg,35.6,139.7", "not metres"),
        ("a.jpg,1,200.5,3", "needs path,x,y"),
        ("a.jpg,nan,0", "finite"),
        ("a.jpg,0,0\na.jpg,1,1", "one finite"),
        ("b.jpg,0,0", "a.jpg,X,Y"),
    ],
)
def test_ambiguous_positions_name_the_cause(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_positions(tmp_path / "p.csv", [tmp_path / "a.jpg"])


@pytest.mark.parametrize("far", [48.86, -33.9])
def test_positions_in_degrees_are_refused(tmp_path, far):
    (tmp_path / "p.csv").write_text(f"a,48.8566,2.3522\nb,48.8570,2.3530\nc,48.8575,2.3533\nd,{far},2.35")
    with pytest.raises(UsageError, match="convert degrees"):
        read_truth(tmp_path / "p.csv", [Query("a", tmp_path / "a")], tmp_path, list("bcd"), 25)


def test_scores_of_known_rankings(tmp_path):
    assert average_precision([True, False, True], 4) == pytest.approx(100 * (1 + 2 / 3) / 4)
    query, *views, near = (tmp_path / str(n) for n in range(8))
    positions = dict.fromkeys(views, (26, 0)) | {query: (0, 0), near: (15, 20)}
    scores = score_places({query: [*views, near]}, positions, [*views, near], 25)
    assert [scores[name] for name in ("recall@5", "recall@10", "distinct recall@1", "distinct recall@5")] == [
        0,
        100,
        0,
        100,
    ]
    assert scores["mAP"] == pytest.approx(100 / 7)

    box = (0, 0, 10, 10)
    details = [Detail(pattern, "q", box, [("a", box)]) for pattern in "xxy"]
    right, beside = [Hit("a", 1, None, box, 1)], [Hit("b", 1, None, box, 1), Hit("a", 1, None, (6, 0, 16, 10), 1)]
    scores = score_details(details, [right, right, beside])
    assert (scores["mAP"], scores["detection mAP"]) == (75, 50)


@given(st.integers(0, 999), st.integers(1, 40))
def test_the_shortlist_is_the_start_of_the_full_order(seed, count):
    queries, database = np.split(np.random.default_rng(seed).normal(size=(330, 4)), [300])
    np.testing.assert_array_equal(nearest(queries, database, count), np.argsort(-queries @ database.T)[:, :count])
