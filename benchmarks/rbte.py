"""Samples a second through the tf.data pipeline at 224 px, from the cached file to the batch, on one core and on two.

python -m benchmarks.rbte RUN, a folder of `python -m train.sketch`
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.tuning import keep_freed_memory

WARM_UP, BATCHES = 24, 60


def milliseconds(run: Path) -> float:
    keep_freed_memory()
    from cbnc_jax.sketch.views import Example
    from train.batches import tf_batches
    from train.sketch.batches import training_batches
    from train.sketch.settings import SketchTraining

    config, examples = (
        SketchTraining(),
        [Example(file, None, file, 0) for file in sorted(run.glob("edges/edges/**/*.bmp"))],
    )
    stamps = [time.perf_counter() for _ in tf_batches(training_batches(examples, config), range(WARM_UP + BATCHES))]
    return 1000 * (stamps[-1] - stamps[WARM_UP - 1]) / (BATCHES * config.loop.batch_size)


def main(run: str, cores: str | None = None) -> None:
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
        print(milliseconds(Path(run)))
        return
    times = [float(subprocess.check_output([sys.executable, "-m", "benchmarks.rbte", run, n])) for n in "12"]
    rows = [[str(n), f"{ms:.2f}", f"{times[0] / ms:.2f}x"] for n, ms in enumerate(times, 1)]
    print(text_table(["cores", "ms a sample", "rate"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
