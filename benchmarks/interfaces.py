"""Seconds and peak GB of every command and its Python equivalent, whole process, beside the limit of its arithmetic."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from benchmarks.calls import features
from benchmarks.limits import decoding_seconds, product_rate
from benchmarks.processes import apart, measure
from benchmarks.workloads import WORKLOADS, make_workload
from cbnc_jax.report.tables import text_table
from cbnc_jax.store.manifest import PRIVATE

# `first` has no compiled program on disk. `again` finds the outputs and the features of the run before it.
RUNS = {"3": ("3, first", "3"), "2000": ("2000", "2000, again")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="holds photo/<class>/ and sketch/<class>/")
    parser.add_argument("baseline", type=Path, help="the baseline's script, which takes IMAGES and OUT")
    parser.add_argument("bsds", type=Path, help="BSDS500, for the edge trainer")
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", metavar="FEATURE", help="such as segment, box or train.edges")
    given = parser.parse_args()

    rate, loading = apart(product_rate), min(measure("-c", "import jax").seconds for _ in range(3))
    helping = min(measure("-m", "cbnc_jax", "--help").seconds for _ in range(3))
    print(f"{rate / 1e9:.0f} GFLOP/s; `import jax` takes {loading:.2f} s, and `cbnc --help` {helping:.2f} s")
    cells: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for workload in given.workloads:
            root, out = scratch / workload, scratch / "out"
            apart(make_workload, given.dataset, workload, root)
            all_features = features(root, out, given.baseline, given.bsds)
            for feature, (calls, reads, operations) in all_features.items():
                if given.only and feature not in given.only:
                    continue
                for interface, arguments in calls.items():
                    os.environ.update(XDG_CACHE_HOME=str(scratch / "caches" / interface), HF_HOME=HF_HOME)
                    for run in RUNS.get(workload, (workload,)):
                        if run.endswith("again") and not any(out.rglob(PRIVATE)):
                            continue
                        cost = measure(*arguments)
                        cells.setdefault(interface, {})[run] = cell = f"{cost.seconds:.1f} s, {cost.gigabytes:.1f}"
                        print(f"{interface}, {run}: {cell}", file=sys.stderr)
                        if run != "2000":
                            shutil.rmtree(out, ignore_errors=True)
                limit = loading * bool(operations) + operations / rate + decoding_seconds(reads)
                cells.setdefault(f"limit of {feature}", {})[workload] = f"{limit:.1f} s"
                print(f"limit of {feature}, {workload}: {limit:.1f} s", file=sys.stderr)
    runs = [run for workload in given.workloads for run in RUNS.get(workload, (workload,))]
    print(text_table(["", *runs], [[name, *(row.get(run, "") for run in runs)] for name, row in cells.items()]))


if __name__ == "__main__":
    main()
