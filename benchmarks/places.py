"""`cbnc retrieve` on two walks of one route, frame by frame: recall, and pairs a second from cached features.

python -m benchmarks.places QUERIES DATABASE [OPTIONS OF cbnc retrieve]

A match is right within 2 frames. Frame numbers are used only to score.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import measure
from cbnc_jax.evaluation.ranking import recalls
from cbnc_jax.io.collection import list_images
from cbnc_jax.report.tables import text_table

TOLERANCE, TUNED_ON = 2, 100


def main(queries: str, database: str, *options: str) -> None:
    frames = [{name: n for n, name in enumerate(list_images(Path(folder)))} for folder in (queries, database)]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "found.jsonl"
        command = ["-m", "cbnc_jax", "retrieve", queries, database, "--out", str(out), *options]
        rows = []
        # One candidate is the global descriptor's answer. That run also fills the cache.
        for name, extra in (
            ("global descriptor", ["--candidates=1", "--copies=false"]),
            ("re-ranked", ["--copies=true"]),
        ):
            seconds = measure(*command, *extra).seconds
            answers = [json.loads(line) for line in out.read_text().splitlines()]
            hits = [
                [abs(frames[1][m["path"]] - frames[0][a["query"]]) <= TOLERANCE for m in a["matches"]] for a in answers
            ]
            scores = [recalls(part)["recall@1"] for part in (hits, hits[TUNED_ON:])] + [recalls(hits)["recall@5"]]
            rows.append([name, *(f"{value:.1f}" for value in (*scores, seconds, sum(map(len, hits)) / seconds))])
    print(text_table(["", "recall@1", f"from frame {TUNED_ON}", "recall@5", "seconds", "pairs/s"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
