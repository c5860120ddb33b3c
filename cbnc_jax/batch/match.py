"""Two images to their masks, their correspondences, and a picture."""

import json
from pathlib import Path

import numpy as np

from cbnc_jax.errors import naming
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.report import pictures
from cbnc_jax.segswap.matcher import Match, Matcher
from cbnc_jax.store.folder import OutputFolder

PICTURE = "match.png"
_SIDE, _LINES = 640, 60


def match_files(a: Path, b: Path, out: Path, matcher: Matcher) -> Match:
    photos = _read(matcher, a), _read(matcher, b)
    folder = OutputFolder(out, "a match")
    with folder.locked():
        match = matcher.match_photos(*photos)
        points = match.points
        facts = {
            "a": str(a),
            "b": str(b),
            "score": match.score,
            "correspondences": points.reshape(-1, 4).round(1).tolist(),
        }
        left, right = (
            pictures.overlay(fit_inside(photo.pixels, _SIDE), flow.mask)
            for photo, flow in zip(photos, (match.forth, match.back), strict=True)
        )
        shown = np.random.default_rng(0).permutation(points)[:_LINES] / np.array(match.shapes)[:, ::-1]
        files = {f"mask_{name}.png": encode(mask * np.uint8(255)) for name, mask in zip("ab", match.masks, strict=True)}
        files |= {
            PICTURE: encode(pictures.linked(left, right, shown)),
            "match.json": json.dumps(facts).encode() + b"\n",
        }
        folder.write_manifest({"matcher": matcher.config.matcher})
        folder.write("match", {}, files)
    return match


def _read(matcher: Matcher, path: Path) -> Photo:
    with naming(path):
        return matcher.read(path)
