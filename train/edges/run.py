"""The data and the loss of the edge detector, which learns from the boundaries that people drew for BSDS500."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import scipy.io
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.features.settings import RESNET_18, as_keyed
from cbnc_jax.io.collection import list_images
from cbnc_jax.io.images import read_photo
from cbnc_jax.models.own_files import encode_weights
from cbnc_jax.models.resnet_weights import load_resnet
from cbnc_jax.models.side_outputs import KIND, EdgeDecoder, SideOutputs
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.store.files import file_digest
from train.batches import threaded_batches
from train.command import TrainingRun
from train.edges.settings import EdgeTraining
from train.loop import Scalars, Trainer

WEIGHTS = "edges.safetensors"
# Edge pixels are rare; unweighted, their probabilities would use little of the 8 bits that store them.
_WEIGHT_OF_EDGES = 6.0

Drawn = tuple[UInt8[np.ndarray, "H W 3"], Float[np.ndarray, "H W"]]


def train(config: EdgeTraining, run: TrainingRun) -> None:
    if config.data is None:
        raise UsageError("--data is missing; give BSDS500's folder that holds images/ and groundTruth/")
    folder = run.folder
    folder.require_replaceable("weights", WEIGHTS)
    pairs = [pair for split in config.splits for pair in bsds_pairs(Path(config.data), split)]
    examples = [(read_photo(photo).pixels, read_boundaries(truth).mean(0, dtype=np.float32)) for photo, truth in pairs]
    dtype = local_devices().dtype(config.precision)
    model = SideOutputs(load_resnet(RESNET_18, dtype), EdgeDecoder(dtype, rngs=nnx.Rngs(config.loop.seed)))
    inputs = [config.crop, as_keyed(config.precision), [file_digest(path) for pair in pairs for path in pair]]
    with run.writing(config):
        trainer = Trainer(model, edge_loss, config.loop, config.steps, folder.root, inputs, nnx.PathContains("decoder"))
        draw = functools.partial(random_crop, examples, config.crop)
        trainer.run(threaded_batches(draw, len(examples), config.loop, range(trainer.step, config.steps)))
        if run.processes.leads:
            facts = {"settings": dataclasses.asdict(dataclasses.replace(config, data=None))}
            folder.write("weights", {}, {WEIGHTS: encode_weights(trainer.model.decoder, KIND, facts)})
            log.info("Wrote %s", folder.root / WEIGHTS)


def edge_loss(model: SideOutputs, batch: tuple[Array, Array], key: jax.Array) -> tuple[Array, Scalars]:
    """Cross-entropy against the share of people who drew each pixel."""
    images, shares = batch
    logits = model(images / 255)
    return -jnp.mean(_WEIGHT_OF_EDGES * shares * nnx.log_sigmoid(logits) + (1 - shares) * nnx.log_sigmoid(-logits)), {}


def random_crop(examples: Sequence[Drawn], side: int, index: int, rng: np.random.Generator) -> Drawn:
    """Scaled, stretched, rotated and mirrored, since the detector sees every photo as a square."""
    pixels, shares = examples[index]
    scales = np.exp(rng.uniform(-0.35, 0.15) + rng.uniform(-0.2, 0.2, 2)) * (rng.choice([-1, 1]), 1)
    angle = rng.uniform(-15, 15) + 90 * rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])
    linear = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2] * scales
    centre = rng.uniform(0.25, 0.75, 2) * shares.shape[::-1]
    matrix = np.column_stack([linear, side / 2 - linear @ centre])
    pixels, shares = (cv2.warpAffine(x, matrix, (side, side), borderMode=cv2.BORDER_REFLECT) for x in (pixels, shares))
    return cv2.multiply(pixels, (*rng.uniform(0.85, 1.15, 3) * rng.uniform(0.7, 1.2), 0)), shares


def bsds_pairs(root: Path, split: str) -> list[tuple[Path, Path]]:
    photos = root / "images" / split
    return [(photos / name, (root / "groundTruth" / split / name).with_suffix(".mat")) for name in list_images(photos)]


def read_boundaries(path: Path) -> Bool[np.ndarray, "people H W"]:
    try:
        return np.stack([drawing["Boundaries"][0, 0] > 0 for drawing in scipy.io.loadmat(path)["groundTruth"][0]])
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise CbncError(f"{path}: missing, or not a ground truth file of BSDS500; each photo needs one") from error
