import pytest

from cbnc_jax.errors import UsageError
from cbnc_jax.io.collection import collect, list_images


def test_only_photos_are_listed_and_link_loops_end(tmp_path):
    root = tmp_path / "root"
    photos = ["a/B.JPG", "a/with space.webp", "a/кошка 猫.heic", "top.png"]
    clutter = [".hidden/x.jpg", "a/._B.JPG", "__MACOSX/a/B.JPG", "a/Thumbs.db", "a/notes.txt", "a/jpg"]
    for name in [*photos, *clutter, "../elsewhere/far.gif"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for link, target in {"a/up": "..", "a/above": "../..", "self": "self", "z": "../elsewhere"}.items():
        (root / link).symlink_to(target)
    assert list_images(root) == [*photos, "z/far.gif"]


def test_an_empty_or_missing_folder_is_a_wrong_call(tmp_path):
    with pytest.raises(UsageError, match="holds no images"):
        list_images(tmp_path)
    with pytest.raises(UsageError, match="No such file"):
        list_images(tmp_path / "missing")


def test_other_files_are_counted_and_a_video_is_told_to_become_frames(tmp_path, caplog):
    for name in ("a.CR2", "b.cr2", "clip.mp4"):
        (tmp_path / name).touch()
    for given in (tmp_path, tmp_path / "clip.mp4"):
        with pytest.raises(UsageError, match=r"1 \.mp4; give a video as a folder of its frames"):
            collect(given)
    (tmp_path / "a.jpg").touch()
    assert collect(tmp_path).paths == ["a.jpg"]
    assert "not images: 2 .cr2, 1 .mp4" in caplog.text
