"""A linear head in closed form. With a few photos a class, it carries over to sketches better than a trained one."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

# Chosen on the sketches of Sketchy's first 25 classes.
_SHRINKAGE = 2.0
_SHARPNESS = 1.0  # Logits for each standard deviation within a class, so that probabilities are calibrated.
_UNKNOWN_BELOW = 1.0  # In those deviations.


def discriminant(
    views: Sequence[Float[np.ndarray, "n d"]],
    labels: Int[np.ndarray, " n"],
    classes: int,
    centre: Float[np.ndarray, " d"],
) -> tuple[Float[np.ndarray, "d classes"], Float[np.ndarray, " classes"]]:
    """Fisher's, as a kernel and a bias. A sketch whose every logit is below zero is of none of the classes.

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
    kernel *= _SHARPNESS / np.sqrt(np.sum(kernel * means.T, 0) + 1e-12)
    return kernel.astype(np.float32), (-centre @ kernel - _SHARPNESS * _UNKNOWN_BELOW).astype(np.float32)
