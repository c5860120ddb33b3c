import pytest

from cbnc_jax.batch.segment import SegmentOptions, segment_folder
from cbnc_jax.runtime.folder_run import Destination


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def segment(folder, out, fast):
    """Segments, and returns the names of the masks that it wrote."""

    def stamps(out):
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.glob("masks/**/*.png")}

    def run(images=folder, out=out, cosegmenter=fast, prune=False, **options):
        before = stamps(out)
        segment_folder(images, Destination(out, prune), cosegmenter.pipeline, SegmentOptions(**options))
        return {str(p.relative_to(out / "masks")) for p, stamp in stamps(out).items() if before.get(p) != stamp}

    return run
