"""A linear head in closed form, which needs no learning rate or epochs however few the photos are."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from cbnc_jax.sketch.classifier import Calibration

# Chosen on the sketches of Sketchy's first 25 classes.
_SHRINKAGE = 1.0
CALIBRATION = Calibration(sharpness=5.1, knee=3.0, unknown_below=3.0)


def discriminant(
    views: Sequence[Float[np.ndarray, "n d"]],
    labels: Int[np.ndarray, " n"],
    classes: int,
    centre: Float[np.ndarray, " d"],
) -> tuple[Float[np.ndarray, "d classes"], Float[np.ndarray, " classes"]]:
    """Fisher's, as a kernel and a bias. Its outputs are in standard deviations within a class.

    Each view is centred on its own mean, so that its style counts for nothing. Sketches lie round `centre`.
    """
    counts, sums, scatter = np.bincount(labels, minlength=classes) * len(views), np.zeros((classes, len(centre))), 0
    for view in views:
        centred = view - view.mean(0, np.float64)
        np.add.at(sums, labels, centred)
        scatter += centred.T @ centred
    means = sums / np.maximum(counts, 1)[:, None]
    within = (scatter - sums.T @ means) / counts.sum()
    within += (_SHRINKAGE * within.diagonal().mean() + 1e-12) * np.eye(len(centre))
    kernel = np.linalg.solve(within, means.T)
    kernel /= np.sqrt(np.sum(kernel * means.T, 0) + 1e-12)
    return kernel.astype(np.float32), (-centre @ kernel).astype(np.float32)
