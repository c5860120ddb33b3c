import tarfile
from pathlib import Path

import hypothesis
import jax
import jaxtyping
import pytest

# The shapes named in the pure functions' annotations are checked on every call.
jaxtyping.install_import_hook(
    [f"cbnc_jax.{name}" for name in ("linalg", "coseg.cut", "coseg.relevance", "refine.crf")],
    "beartype.beartype",
)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that uses a fixture with published weights is slow."""
    for item in items:
        if {"fast", "default", "best", "paper", "matcher", "demo_run"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def scenes():
    from cbnc_jax.batch.scenes import demo_scenes

    return demo_scenes()


@pytest.fixture(scope="session")
def photos(scenes):
    return [scene.pixels for scene in scenes]


def _preset_fixture(preset):
    @pytest.fixture(scope="session")
    def cosegmenter():
        from cbnc_jax import Cosegmenter

        return Cosegmenter(preset)

    return cosegmenter


fast, default, best, paper = map(_preset_fixture, ("fast", "default", "best", "paper-s16"))


@pytest.fixture
def folder(tmp_path, photos):
    """Two groups of three photos."""
    from tests.helpers import save

    for number, photo in enumerate(photos):
        save(tmp_path / "photos" / "ab"[number // 3] / f"{number}.png", photo)
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    from tests import tiny

    return tiny.save_vit(tmp_path_factory.mktemp("tiny") / "vit")


@pytest.fixture
def released(tmp_path):
    """What release 0.1.0 stored, and its manual."""
    with tarfile.open(Path(__file__).parent / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"
