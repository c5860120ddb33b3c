"""The Brueghel benchmark: each query is a box round a detail, and its truth the boxes of the detail's copies."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbnc_jax.errors import UsageError
from cbnc_jax.evaluation.overlap import box_iou
from cbnc_jax.evaluation.ranking import average_precision, recalls
from cbnc_jax.io.text import read_text
from cbnc_jax.segswap.retrieval import Box, Hit

_LEAST_OVERLAP = 0.3


class Detail(NamedTuple):
    pattern: str
    file: str
    box: Box
    copies: list[tuple[str, Box]]


def read_details(file: Path) -> list[Detail]:
    """From `{pattern: [{"query": [file, box], "gt": [[file, box], ...]}, ...]}`."""

    def labelled(name: str, box: list[float]) -> tuple[str, Box]:
        left, top, right, bottom = map(float, box)
        return name.replace("\\", "/"), (left, top, right, bottom)

    text = read_text(file)
    try:
        details = [
            Detail(pattern, *labelled(*entry["query"]), [labelled(*copy) for copy in entry["gt"]])
            for pattern, entries in json.loads(text).items()
            for entry in entries
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{file}: is not in the layout of brueghelTest.json ({error!r})") from error
    if not details:
        raise UsageError(f"{file}: holds no queries")
    return details


def score_details(details: Sequence[Detail], results: Sequence[Sequence[Hit]]) -> dict[str, float]:
    """Percentages. Average precisions are averaged within each pattern, and then over patterns."""
    rankings, by_pattern = [], collections.defaultdict(list)
    for detail, found in zip(details, results, strict=True):
        copies = [(name, box) for name, box in detail.copies if name != detail.file]
        images = {name for name, _ in copies}
        rankings.append([each.path in images for each in found])
        boxes = sorted((each for each in found if each.box), key=lambda each: -(each.box_score or 0))
        landed = [any(n == each.path and box_iou(b, each.box) > _LEAST_OVERLAP for n, b in copies) for each in boxes]  # type: ignore[arg-type]
        by_pattern[detail.pattern].append(
            [average_precision(rankings[-1], len(images)), average_precision(landed, len(copies))]
        )
    retrieval, detection = np.mean([np.mean(scores, 0) for scores in by_pattern.values()], 0).tolist()
    return recalls(rankings) | {"mAP": retrieval, "detection mAP": detection}
