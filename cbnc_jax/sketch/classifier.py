"""The sketch classifier: its network, its file, and its use from Python."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from cbnc_jax.errors import UsageError, some_of
from cbnc_jax.io.images import ImageSource, several
from cbnc_jax.linalg import unit
from cbnc_jax.models.backbones import load_backbone
from cbnc_jax.models.conv import for_inference
from cbnc_jax.models.hub import shipped
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.own_files import encode_weights, read_weights
from cbnc_jax.models.resnet import ResNet, ResNetConfig
from cbnc_jax.models.vit import ViT, ViTConfig
from cbnc_jax.runtime.programs import Devices, Program, local_devices
from cbnc_jax.runtime.runner import Job, Ready, on_host, run
from cbnc_jax.settings import from_dict, require_multiple
from cbnc_jax.sketch.ink import read_ink
from cbnc_jax.sketch.settings import ClassifierConfig
from cbnc_jax.sketch.views import SCALES, sketch_views

FILE, HEAD, KIND = "classifier.safetensors", "head.safetensors", "sketch classifier"
SHIPPED = "sketches.safetensors"

_DARKEST_PAPER = 215
_BUSY_SIDE = 224


class SketchNetwork(nnx.Module):
    def __init__(self, config: ClassifierConfig, backbone: ResNet | ViT, classes: int, *, rngs: nnx.Rngs) -> None:
        self.config, self.backbone = config, backbone
        parts = 1 if config.style == "pen" else 2
        width = backbone.config.widths[-1] if isinstance(backbone, ResNet) else parts * backbone.config.width
        self.head = nnx.Linear(
            width, classes, kernel_init=nnx.initializers.normal(0.01), precision="highest", rngs=rngs
        )

    def __call__(self, images: UInt8[Array, "n H W 3"]) -> Float[Array, "n classes"]:
        return self.head(self.features(images))

    def features(self, images: UInt8[Array, "n H W 3"]) -> Float[Array, "n d"]:
        pixels = images / 255
        if isinstance(self.backbone, ViT):
            output = self.backbone(pixels)
            if self.config.style == "pen":
                n, rows, columns, _ = output.tokens.shape
                is_inked = (
                    (images.min(-1) < _DARKEST_PAPER)
                    .reshape(n, rows, -1, columns, images.shape[2] // columns)
                    .any((2, 4))
                )
                return unit(jnp.sum(output.tokens * (is_inked[..., None] + 1e-4), (1, 2)))
            return jnp.concatenate([output.class_token, output.tokens.mean((1, 2))], -1)
        # The paper feeds its strokes as ones on zeros.
        return self.backbone(pixels if self.config.style == "thin" else standardised(pixels))[-1].mean((1, 2))


class Calibration(NamedTuple):
    """For a head whose outputs are standard deviations. Beyond the `knee`, each further one says less."""

    sharpness: float
    knee: float
    unknown_below: float

    def logits(self, outputs: Float[np.ndarray, "*n classes"]) -> Float[np.ndarray, "*n classes"]:
        """A sketch whose every logit is below zero is of none of the classes."""
        return self.sharpness * (np.arcsinh(outputs / self.knee) - math.asinh(self.unknown_below / self.knee))


class Trained(NamedTuple):
    network: SketchNetwork
    classes: list[str]
    calibration: Calibration | None = None


def pretrained_backbone(config: ClassifierConfig, devices: Devices | None = None) -> ResNet | ViT:
    backbone = load_backbone(config.backbone, (devices or local_devices()).dtype(config.precision))
    if isinstance(backbone, ViT):
        require_multiple(config.size, backbone.config.patch, config.backbone)
    return backbone


def batched_for(config: ClassifierConfig, devices: Devices, views: int = 1) -> Devices:
    """A small image has too few patches to keep a CPU's products busy."""
    least = min(int((_BUSY_SIDE / config.size) ** 2), 8)
    return Devices(devices.all, max(views * devices.batch_size // len(devices.all), least))


def encode_classifier(trained: Trained, with_backbone: bool = True) -> bytes:
    """With its backbone, the file stands alone. Without, it only names one that training left as it was."""
    network = trained.network
    facts: dict[str, Any] = {"classes": trained.classes, "network": dataclasses.asdict(network.config)}
    if with_backbone:
        facts |= {
            "family": type(network.backbone).__name__,
            "architecture": dataclasses.asdict(network.backbone.config),
        }
    facts |= {"calibration": trained.calibration._asdict()} if trained.calibration else {}
    return encode_weights(network if with_backbone else network.head, KIND, facts)


def load_classifier(path: Path, devices: Devices | None = None) -> Trained:
    """`path` is a run's folder, or a file in it."""
    weights, devices = read_weights(path / FILE if path.is_dir() else path, KIND), devices or local_devices()
    facts = weights.facts
    config, classes = ClassifierConfig(**facts["network"]), facts["classes"]

    def build() -> SketchNetwork:
        families: dict[str, Any] = {"ResNet": (ResNet, ResNetConfig), "ViT": (ViT, ViTConfig)}
        (family, architecture), rngs = families[facts["family"]], nnx.Rngs(0)
        backbone = family(from_dict(architecture, facts["architecture"]), devices.dtype(config.precision), rngs=rngs)
        return SketchNetwork(config, backbone, len(classes), rngs=rngs)

    if "family" in facts:
        network = weights.fill(build)
    else:
        backbone = pretrained_backbone(config, devices)
        network = nnx.eval_shape(lambda own: SketchNetwork(config, own, len(classes), rngs=nnx.Rngs(0)), backbone)
        network.head = weights.fill(lambda: SketchNetwork(config, backbone, len(classes), rngs=nnx.Rngs(0)).head)
        network.backbone = backbone
    return Trained(network, classes, Calibration(**facts["calibration"]) if "calibration" in facts else None)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Every class, best first. Both lists are empty unless the status is `ok`. With `unknown`, none fits."""

    labels: list[str]
    probabilities: list[float]
    status: Literal["ok", "blank", "failed"] = "ok"
    error: str | None = None
    unknown: bool = False


class SketchClassifier:
    """Names what sketches show. Sketches are paths, PIL images or arrays, of any sizes.

    Args:
        checkpoint: A folder from `python -m train.sketch`, or a model file in it; by default, the shipped one.
        classes: Rank only these.
        multi_scale: Average three views of the drawing alone; otherwise look once at the whole page.
            A classifier of the `pen` style, as the shipped one is, always looks once at the drawing.
        device: `cpu`, `gpu` or `tpu`. By default, the best there is.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        classes: Sequence[str] | None = None,
        multi_scale: bool = True,
        device: str | None = None,
    ) -> None:
        devices, checkpoint = local_devices(device), shipped(SHIPPED) if checkpoint is None else checkpoint
        with devices.default():
            self.network, known, self._calibration = load_classifier(Path(checkpoint).expanduser(), devices)
            for_inference(self.network)
        self.classes = known if classes is None else list(dict.fromkeys(classes))
        if not self.classes or (unknown := set(self.classes) - set(known)):
            missing = f"has no class {min(unknown)}" if self.classes else "no class was chosen"
            raise UsageError(f"{checkpoint}: {missing}; choose among {some_of(known)}")
        self._columns = [known.index(name) for name in self.classes]
        self._scales = [multi_scale]
        config = self.network.config
        views_at_once = batched_for(config, devices, 1 if config.style == "pen" else len(SCALES))
        self.program = Program(SketchNetwork.__call__, self.network, views_at_once, ())

    def __call__(self, sketches: Iterable[ImageSource]) -> list[Prediction]:
        return list(self.stream(sketches))

    def stream(self, sketches: Iterable[ImageSource]) -> Iterator[Prediction]:
        """A prediction for each sketch, in order, reading only a few batches ahead."""
        return map(self._predict, self.read(several(sketches), self._scales))

    def read(self, sketches: Iterable[ImageSource], multi_scale: Sequence[bool], label: str = "") -> Iterator[Job]:
        """Each job's value is [views, classes], the logits of its views at each of those settings; `None` if blank."""
        config, size = self.network.config, self.program.devices.batch_size

        def prepare(source: ImageSource) -> list[np.ndarray] | Ready:
            if (ink := read_ink(source)) is None:
                return Ready(None)
            return [view for each in multi_scale for view in sketch_views(ink, config, each)]

        def classify(batch: list[list[np.ndarray]]) -> list[np.ndarray]:
            rows = [view for images in batch for view in images]
            logits = [row for start in range(0, len(rows), size) for row in self.program(rows[start : start + size])]
            chosen = np.stack(logits)[:, self._columns]
            return np.split(self._calibration.logits(chosen) if self._calibration else chosen, len(batch))

        jobs = [*map(Job, sketches)] if label else map(Job, sketches)  # A bar needs the count.
        return run(jobs, on_host(prepare), self.program.devices.stage(classify), label=label)

    def _predict(self, job: Job) -> Prediction:
        if job.error or job.value is None:
            return Prediction([], [], "failed", str(job.error)) if job.error else Prediction([], [], "blank")
        logits = job.value.mean(0)
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, dtype=float))
        order = np.argsort(-probabilities, kind="stable")
        unknown = bool(self._calibration and logits.max() < 0)
        return Prediction([self.classes[index] for index in order], probabilities[order].tolist(), unknown=unknown)
