import pytest

from cbnc_jax.errors import UsageError
from cbnc_jax.io.labelled import collect_labelled

GROUPS = {"bear": ["maps/b/one two.png"], "café": ["maps/c/1.png", "maps/c/2.jpg"]}
LIST = "maps/c/1.png café\nmaps/b/one two.png bear\nmaps/c/2.jpg café\n"


@pytest.fixture
def read(tmp_path):
    for path in (tmp_path / path for paths in GROUPS.values() for path in paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def read(*contents):
        for number, content in enumerate(contents):
            (tmp_path / f"{number}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return collect_labelled([f"{n}.csv" for n in range(len(contents))], tmp_path, tmp_path / "scratch")

    return read


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        "\ufeff" + LIST.replace("\n", "\r\n"),
        LIST.replace("\n", "\r"),
        LIST.replace("g ", "g\t ").replace("\n", " \n\n").rstrip(),
        LIST.replace("/", "\\"),
        LIST.replace("maps", "./maps"),
        LIST.replace("1.png", "1.JPEG"),
        LIST.replace("é", "e\u0301", 1),
        LIST + LIST,
        LIST.replace("bear", '"bear"').replace("maps/b/one two.png", '"maps/b/one two.png"'),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, tmp_path, text):
    images = read(text)
    assert (images.root, images.groups) == (tmp_path, GROUPS)


def test_a_label_may_hold_spaces(read):
    text = 'maps/c/1.png teddy bear\nmaps/b/one two.png polar  bear\nmaps/c/2.jpeg "teddy bear"'
    assert read(text).groups == {"polar bear": GROUPS["bear"], "teddy bear": GROUPS["café"]}


def test_lists_are_joined(read):
    assert read(*LIST.splitlines()).groups == GROUPS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LIST.replace("g ", "g,"), "line 1.*not a comma"),
        ("path label\n" + LIST, "line 1.*does not exist"),
        (LIST + "maps/c/1.png bear", "both café and bear"),
        (LIST.encode("utf-16"), "save it as UTF-8"),
        (LIST.replace("2.jpg café", "2.jpg Café"), "spell them alike"),
        (". bear", "does not exist"),
        ("", "lists no images"),
    ],
)
def test_an_ambiguous_list_names_the_cause(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_a_class_is_a_top_folder_with_all_below_it(read, tmp_path):
    assert collect_labelled(["."], tmp_path, tmp_path).groups == {"maps": sorted(sum(GROUPS.values(), []))}  # noqa: RUF017
    with pytest.raises(UsageError, match="has no class"):
        collect_labelled(["maps/c"], tmp_path, tmp_path)
