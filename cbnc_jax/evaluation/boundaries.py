"""BSDS500's layout: photos, and the boundaries that several people drew on each."""

from pathlib import Path

import numpy as np
import scipy.io
from jaxtyping import Bool

from cbnc_jax.errors import CbncError
from cbnc_jax.io.folders import list_images


def bsds_pairs(root: Path, split: str) -> list[tuple[Path, Path]]:
    photos = root / "images" / split
    return [(photos / name, (root / "groundTruth" / split / name).with_suffix(".mat")) for name in list_images(photos)]


def read_boundaries(path: Path) -> Bool[np.ndarray, "people H W"]:
    try:
        return np.stack([drawing["Boundaries"][0, 0] > 0 for drawing in scipy.io.loadmat(path)["groundTruth"][0]])
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise CbncError(f"{path}: missing, or not a ground truth file of BSDS500; each photo needs one") from error
