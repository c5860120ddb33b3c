"""How users call each feature, by command and from Python, and the work that each call cannot avoid."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.limits import resnet_18, vit

Calls = dict[str, list[object]]

_SAM = 200e9  # Roughly the products of its image encoder at 1,024 px.
_PREAMBLE = """
import pathlib, sys, cbnc_jax
root = pathlib.Path(sys.argv[1])
photos, sketches = (sorted(root.glob(f"{kind}/*/*")) for kind in ("photo", "sketch"))
groups = [sorted(folder.iterdir()) for folder in root.glob("photo/*")]
"""
_PYTHON = {
    "Cosegmenter": "c = cbnc_jax.Cosegmenter(); [result.mask.any() for group in groups for result in c(group)]",
    "Cosegmenter.fit": "c = cbnc_jax.Cosegmenter(); [c.fit(group) for group in groups]",
    "SketchClassifier": "cbnc_jax.SketchClassifier()(sketches)",
    "Matcher": "cbnc_jax.Matcher()(*photos[:2]).masks",
}


class Feature(NamedTuple):
    """`calls` are arguments of Python. `reads` are the files to decode, and `operations` the networks' products."""

    calls: Calls
    reads: Sequence[Path]
    operations: float


def features(root: Path, out: Path, baseline: Path, bsds: Path) -> dict[str, Feature]:
    """For the workload in `root`. What does not suit its size is left out."""
    photos, sketches, masks = (sorted(root.glob(f"{kind}/*/*")) for kind in ("photo", "sketch", "masks"))
    n, folder = len(photos), root / "photo"

    def cbnc(name: str, *arguments: object) -> Calls:
        return {f"cbnc {name}": ["-m", "cbnc_jax", *name.split(), *arguments]}

    def python(name: str) -> Calls:
        return {name: ["-c", _PREAMBLE + _PYTHON[name], root]}

    def train(name: str, options: str, data: Path) -> Calls:
        return {f"train.{name}": ["-m", f"train.{name}", *options.split(), "--data", data, "--out", out]}

    pytorch: Calls = {"PyTorch baseline": [baseline, folder, out]} if n <= 200 else {}
    segment = cbnc("segment", folder, "--out", out) | python("Cosegmenter") | pytorch
    options: Calls = {}
    for words in ("--groups auto", "--export cutouts", "--export coco yolo", "--export crops overlays soft labels"):
        options[f"cbnc segment {words}"] = ["-m", "cbnc_jax", "segment", folder, "--out", out, *words.split()]
    options |= cbnc("segment --examples", root / "examples.jsonl", folder, "--out", out)
    fit = cbnc("fit", folder, "--out", out / "models") | python("Cosegmenter.fit")
    classify = cbnc("classify", root / "sketch") | python("SketchClassifier")
    search = (photos[0], folder, "--out", out / "found.jsonl")
    found = {
        "segment": Feature(segment, photos, n * vit(336)),
        "options": Feature(options, photos, n * vit(336)),
        "sam": Feature(cbnc("segment --preset sam", folder, "--out", out), photos, n * (vit(336) + _SAM)),
        "fit": Feature(fit, photos, n * vit(336)),
        "evaluate": Feature(cbnc("evaluate", root / "masks", root / "masks"), 2 * masks, 0),
        "edges": Feature(cbnc("edges", folder, "--out", out), photos, n * resnet_18(352)),
        "lost": Feature(cbnc("lost", folder, "--out", out), photos, n * vit(384, 16, blocks=11)),
        "classify": Feature(classify, sketches, n * vit(168, width=768)),
        "retrieve": Feature(cbnc("retrieve", *search), photos, n * vit(448)),
        "discover": Feature(cbnc("discover", folder, "--out", out), photos, 0),
    }
    if n < 200:
        match = cbnc("match", *photos[:2], "--out", out) | python("Matcher")
        crops = sum(vit(14 * grid) for grid in (10, 14, 20, 28, 40)) * min(n - 1, 10)
        found["match"] = Feature(match, photos[:2], 2 * vit(448))
        found["box"] = Feature(cbnc("retrieve --box", 10, 10, 50, 40, *search), photos, n * vit(448) + crops)
    else:  # A step is three passes. A synthetic pair takes 4/3 images.
        sketch = train("sketch", "--config demo --epochs 2 --sketches []", root)
        edges = train("edges", f"--config edges --steps {n // 10}", bsds)
        segswap = train(
            "segswap", f"--config segswap_cpu --pairs.count {n // 5} --steps {n // 40} --test_pairs 0", folder
        )
        found["train.sketch"] = Feature(sketch, photos, n * (vit(224) + resnet_18(192) + 6 * resnet_18(96)))
        found["train.edges"] = Feature(edges, [], 0.8 * n * resnet_18(192))
        found["train.segswap"] = Feature(segswap, photos, found["lost"].operations + 4 / 15 * n * vit(280))
    return found
