"""Samples a second through the tf.data pipeline at 224 px, from the PNG file to the batch, on one core and on two.

python -m benchmarks.rbte EDGES, an output folder of `cbnc edges`
"""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path

from cbnc_jax.features.memory import keep_freed_memory
from cbnc_jax.report.tables import text_table

BATCHES = 40


def milliseconds(edges: Path) -> float:
    keep_freed_memory()
    from cbnc_jax.sketch.samples import Example
    from train.pipeline import tf_batches
    from train.sampling import local_batch
    from train.sketch_fit import training_row
    from train.sketch_settings import SketchTraining

    config, examples = SketchTraining(), [Example(file, None, file, 0) for file in sorted(edges.glob("edges/**/*.png"))]
    batch = functools.partial(
        local_batch, functools.partial(training_row, examples, config), len(examples), config.loop
    )
    stamps = [time.perf_counter() for _ in tf_batches(batch, range(BATCHES + 3))]
    return 1000 * (stamps[-1] - stamps[2]) / (BATCHES * config.loop.batch_size)


def main(edges: str, cores: str | None = None) -> None:
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
        print(milliseconds(Path(edges)))
        return
    times = [float(subprocess.check_output([sys.executable, "-m", "benchmarks.rbte", edges, n])) for n in "12"]
    rows = [[str(n), f"{ms:.2f}", f"{times[0] / ms:.2f}x"] for n, ms in enumerate(times, 1)]
    print(text_table(["cores", "ms a sample", "rate"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
