"""Scores a folder of predictions against a benchmark's folder of true masks."""

from pathlib import Path, PurePosixPath

import cv2

from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.evaluation.metrics import ImageScores, matched_instances, score_image
from cbnc_jax.io.collection import subfolder
from cbnc_jax.io.masks import list_masks, read_instances, read_mask
from cbnc_jax.runtime.runner import on_host, stream

# In any case of letters. CoCA has image/ and binary/; CoSOD3k and CoSal2015 have Image/ and GroundTruth/.
IMAGE_FOLDERS = ("image", "images", "img")
TRUTH_FOLDERS = ("gt", "gts", "binary", "groundtruth", "segmentationclass")


def pair_masks(masks: Path, truth: Path, subset: bool) -> dict[str, list[tuple[Path, Path]]]:
    """For each class, its (prediction, truth) pairs. Every true mask needs a prediction, unless `subset`."""
    masks, truth = subfolder(masks, ("masks",)), subfolder(truth, TRUTH_FOLDERS)
    predictions = _by_stem(masks)
    classes: dict[str, list[tuple[Path, Path]]] = {}
    missing = []
    for stem, path in _by_stem(truth).items():
        if stem in predictions:
            classes.setdefault(str(stem.parent), []).append((predictions[stem], path))
        else:
            missing.append(stem)
    if missing and subset and classes:
        log.warning("Left out %d true masks that have no prediction, such as %s.", len(missing), missing[0])
    elif missing:
        raise CbncError(
            f"{masks / missing[0]}.png: no such prediction ({len(missing)} missing in all); "
            f"every mask in {truth} needs one of the same name, or pass --subset"
        )
    return classes


def _by_stem(root: Path) -> dict[PurePosixPath, Path]:
    found: dict[PurePosixPath, Path] = {}
    for name in list_masks(root):
        stem = PurePosixPath(name).with_suffix("")
        if stem in found:
            raise UsageError(f"{root / name}: {found[stem].name} has the same stem; keep one mask for each photo")
        found[stem] = root / name
    return found


def score_folders(masks: Path, truth: Path, subset: bool = False) -> dict[str, list[ImageScores]]:
    """The scores of every image, by class. `summarise` reduces them."""
    resized = []

    def score(pair: tuple[Path, Path]) -> ImageScores:
        predicted, true = read_mask(pair[0], soft=True).grey, read_mask(pair[1])
        if predicted.shape != true.grey.shape:
            resized.append(pair[0])
            predicted = cv2.resize(predicted, true.grey.shape[::-1])
        return score_image(predicted, true.binary, true.void)

    classes = {name: list(stream(pairs, on_host(score))) for name, pairs in pair_masks(masks, truth, subset).items()}
    if resized:
        log.warning("Resized %d predictions, such as %s, to the size of their true masks.", len(resized), min(resized))
    return classes


def score_instances(out: Path, dataset: Path, subset: bool = False) -> dict[str, list[tuple[float, int]]]:
    """`matched_instances` of every image, by class. Empty unless both folders have `instances`."""
    found, true = (subfolder(root, ("instances",)) for root in (out, dataset))
    if true == dataset or found == out:
        if true != dataset:
            log.info("The truth has instances. To score them too, give a folder made with --export instances.")
        return {}
    masks, predictions = _by_stem(subfolder(out, ("masks",))), _by_stem(found)

    def score(stem: PurePosixPath) -> tuple[float, int]:
        truth = read_instances(truths[stem])
        if stem not in predictions:  # An absent photo has none.
            return matched_instances(0 * truth, truth)
        labels = read_instances(predictions[stem]).astype("int32")
        return matched_instances(cv2.resize(labels, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT), truth)

    truths = {stem: path for stem, path in _by_stem(true).items() if stem in masks or not subset}
    classes: dict[str, list[tuple[float, int]]] = {}
    for stem, matched in zip(truths, stream(truths, on_host(score)), strict=True):
        classes.setdefault(str(stem.parent), []).append(matched)
    return classes
