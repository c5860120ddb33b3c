"""ODS of each built-in edge detector on BSDS500's test images, by pyEdgeEval, and the time that each takes.

python -m benchmarks.edges BSDS500 [DETECTOR ...]

pyEdgeEval needs a C++ compiler, so no extra installs it: pip install pyEdgeEval prettytable
"""

import sys
import tempfile
import time
from pathlib import Path

from cbnc_jax.batch.edges import EdgeOptions, edges_folder
from cbnc_jax.io.collection import collect
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.folder_run import Destination
from cbnc_jax.runtime.runner import usable_cores
from cbnc_jax.runtime.tuning import keep_freed_memory
from cbnc_jax.sketch.settings import EdgeConfig

THRESHOLDS = 15


def measure(root: Path, name: str, scratch: Path) -> list[str]:
    from pyEdgeEval.evaluators.bsds import BSDS500Evaluator

    photos = collect(root / "images/test")
    config = EdgeConfig((name,) * 3)  # type: ignore[arg-type]
    edges_folder(photos.sampled(1), Destination(scratch / "warm"), config, EdgeOptions())
    start = time.perf_counter()
    rows = edges_folder(photos, Destination(scratch / "timed"), config, EdgeOptions())
    milliseconds = 1000 * (time.perf_counter() - start) / len(rows)
    for row in rows:
        (scratch / Path(row["edges"]).name).write_bytes(
            encode(read_photo(scratch / "timed" / row["edges"]).pixels[..., 0])
        )
    evaluator = BSDS500Evaluator(str(root), str(scratch))
    evaluator.set_sample_names([f"test/{Path(path).stem}" for path in photos.paths])
    evaluator.set_eval_params(apply_nms=True)
    scores = evaluator.evaluate(THRESHOLDS, usable_cores(), save_dir=None, no_split_dir=True)
    return [name, f"{scores['ODS_f1']:.3f}", f"{scores['OIS_f1']:.3f}", f"{milliseconds:.0f}"]


def main(root: str, *names: str) -> None:
    keep_freed_memory()
    rows = []
    for name in names or ("learned", "gradient", "regions", "lines"):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(Path(root), name, Path(scratch)))
    print(text_table(["detector", "ODS", "OIS", "ms an image"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
