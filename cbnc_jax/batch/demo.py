"""The real pipeline on composed scenes, with a picture of each step."""

from pathlib import Path

import numpy as np

from cbnc_jax.batch.scenes import demo_scenes
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.report import pictures
from cbnc_jax.store.folder import OutputFolder
from cbnc_jax.store.manifest import Kind

PICTURE = "demo.png"


def run_demo(out: Path, cosegmenter: Cosegmenter) -> list[tuple[np.ndarray, np.ndarray]]:
    """Writes the scenes, their masks and the picture. Returns each mask, with where the cup was pasted."""
    folder = OutputFolder(out, Kind.DEMO)
    cosegmenter.pipeline.load()
    with folder.writing({"preset": cosegmenter.config.preset}):
        scenes = demo_scenes()
        results = cosegmenter([scene.pixels for scene in scenes])
        files, columns, pairs = {}, [], []
        for number, (scene, result) in enumerate(zip(scenes, results, strict=True), 1):
            files[f"photos/scene{number}.png"] = encode(scene.pixels)
            files[f"masks/scene{number}.png"] = encode(result.mask * np.uint8(255))
            small = fit_inside(scene.pixels, 168)
            maps = (pictures.heat_map(values, small.shape) for values in (result.relevance, result.coarse))
            columns.append([small, *maps, pictures.overlay(small, result.refined)])
            pairs.append((result.mask, scene.cup))
        sheet = pictures.sheet(list(zip(*columns, strict=True)), ["photo", "relevance", "coarse cut", "mask"])
        folder.write("demo", {}, files | {PICTURE: encode(sheet)})
    return pairs
