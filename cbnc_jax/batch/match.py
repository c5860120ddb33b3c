"""Two images to their masks, their correspondences, and a picture."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from cbnc_jax.errors import naming
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.report import pictures
from cbnc_jax.segswap.matching.matcher import Match, Matcher
from cbnc_jax.store.files import file_digest
from cbnc_jax.store.folder import OutputFolder
from cbnc_jax.store.manifest import Kind

PICTURE = "match.png"
_MASKS, _FACTS = ("mask_a.png", "mask_b.png"), "match.json"
_SIDE, _LINES = 640, 60


def match_files(a: Path, b: Path, out: Path, matcher: Matcher) -> Match:
    folder, photos, pair = OutputFolder(out, Kind.MATCH), [], {"images": [file_digest(a), file_digest(b)]}
    for path in (a, b):
        with naming(path):
            photos.append(matcher.describer.read(path))
    if folder.journal["match"].facts != pair:  # An edited file would pass for a result of these images.
        folder.require_replaceable("match", *_MASKS, _FACTS, PICTURE)
    with folder.writing({"settings": dataclasses.asdict(matcher.config)}):
        match = matcher.match_photos(*photos)
        points = match.points.reshape(-1, 4).round(1).tolist()
        facts = {"a": str(a), "b": str(b), "score": match.score, "correspondences": points}
        left, right = (
            pictures.detail(fit_inside(photo.pixels, _SIDE), mask)
            for photo, mask in zip(photos, match.outlines or (match.forth.mask, match.back.mask), strict=True)
        )
        shown = np.random.default_rng(0).permutation(match.points)[:_LINES] / np.array(match.shapes)[:, ::-1]
        files = {name: encode(mask * np.uint8(255)) for name, mask in zip(_MASKS, match.masks, strict=True)}
        files |= {PICTURE: encode(pictures.linked(left, right, shown)), _FACTS: json.dumps(facts).encode() + b"\n"}
        folder.write("match", pair, files)
    return match
