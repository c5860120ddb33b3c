"""Benchmark folders: where the photos and true masks are, and which prediction belongs to which."""

from pathlib import Path, PurePosixPath

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.io.folders import list_images, subfolder

# In any case of letters. CoCA has image/ and binary/; CoSOD3k and CoSal2015 have Image/ and GroundTruth/.
IMAGE_FOLDERS = ("image", "images", "img")
TRUTH_FOLDERS = ("gt", "gts", "binary", "groundtruth")


def pair_masks(masks: Path, truth: Path) -> dict[str, list[tuple[Path, Path]]]:
    """For each class, its (prediction, truth) pairs. Every true mask needs a prediction."""
    masks, truth = subfolder(masks, ("masks",)), subfolder(truth, TRUTH_FOLDERS)
    predictions = _by_stem(masks)
    classes: dict[str, list[tuple[Path, Path]]] = {}
    missing = []
    for stem, path in _by_stem(truth).items():
        if stem in predictions:
            classes.setdefault(str(stem.parent), []).append((predictions[stem], path))
        else:
            missing.append(stem)
    if missing:
        raise CbncError(
            f"{masks / missing[0]}.png: no such prediction ({len(missing)} missing in all); "
            f"every mask in {truth} needs one of the same name"
        )
    return classes


def _by_stem(root: Path) -> dict[PurePosixPath, Path]:
    found: dict[PurePosixPath, Path] = {}
    for name in list_images(root):
        stem = PurePosixPath(name).with_suffix("")
        if stem in found:
            raise UsageError(f"{root / name}: {found[stem].name} has the same stem; keep one mask for each photo")
        found[stem] = root / name
    return found
