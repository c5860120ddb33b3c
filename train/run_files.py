"""The files that trainers leave in a run, beside its checkpoints."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from cbnc_jax.io.pixels import Pixels, encode
from cbnc_jax.store.folder import OutputFolder

log = logging.getLogger("cbnc_jax.train")

PREVIEW, SCORES = "preview.png", "scores.json"


def write_preview(folder: OutputFolder, picture: Pixels) -> None:
    folder.write("preview", {}, {PREVIEW: encode(picture)})
    log.info("See what the network is shown: %s", folder.root / PREVIEW)


def write_model(folder: OutputFolder, file: str, content: bytes, facts: Mapping[str, Any]) -> None:
    """The scores of an earlier model go first, so that they never stand beside this one."""
    folder.remove("scores")
    folder.write(file.partition(".")[0], {}, {file: content})
    folder.write_manifest(facts)


def write_scores(folder: OutputFolder, scores: Mapping[str, Any]) -> None:
    folder.write("scores", {}, {SCORES: json.dumps(scores, indent=2).encode() + b"\n"})
