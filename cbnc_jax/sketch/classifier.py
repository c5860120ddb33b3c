"""The sketch classifier: its network, its file, and its use from Python."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.special
from flax import nnx
from jaxtyping import Array, Float, UInt8

from cbnc_jax.errors import UsageError, some_of
from cbnc_jax.io.images import ImageSource, several
from cbnc_jax.models.backbones import load_backbone
from cbnc_jax.models.conv import for_inference
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.own_files import encode_weights, read_weights
from cbnc_jax.models.resnet import ResNet, ResNetConfig
from cbnc_jax.models.vit import ViT, ViTConfig
from cbnc_jax.runtime.programs import Devices, Program, local_devices
from cbnc_jax.runtime.runner import Job, Ready, on_host, run
from cbnc_jax.settings import from_dict, require_multiple
from cbnc_jax.sketch.ink import Ink, read_ink
from cbnc_jax.sketch.rbte import Strokes
from cbnc_jax.sketch.settings import ClassifierConfig
from cbnc_jax.sketch.views import SCALES, render, scaled_views, single_view

FILE, KIND = "classifier.safetensors", "sketch classifier"


class SketchNetwork(nnx.Module):
    def __init__(self, config: ClassifierConfig, backbone: ResNet | ViT, classes: int, *, rngs: nnx.Rngs) -> None:
        self.config, self.backbone = config, backbone
        width = backbone.config.widths[-1] if isinstance(backbone, ResNet) else 2 * backbone.config.width
        self.head = nnx.Linear(
            width, classes, kernel_init=nnx.initializers.normal(0.01), precision="highest", rngs=rngs
        )

    def __call__(self, images: UInt8[Array, "n H W 3"]) -> Float[Array, "n classes"]:
        return self.head(self.features(images))

    def features(self, images: UInt8[Array, "n H W 3"]) -> Float[Array, "n d"]:
        pixels = images / 255
        if isinstance(self.backbone, ViT):
            output = self.backbone(pixels)
            return jnp.concatenate([output.class_token, output.tokens.mean((1, 2))], -1)
        # The paper feeds its strokes as ones on zeros.
        return self.backbone(pixels if self.config.style == "thin" else standardised(pixels))[-1].mean((1, 2))


class Trained(NamedTuple):
    network: SketchNetwork
    classes: list[str]


def pretrained_backbone(config: ClassifierConfig) -> ResNet | ViT:
    backbone = load_backbone(config.backbone, jnp.dtype(config.precision))
    if isinstance(backbone, ViT):
        require_multiple(config.size, backbone.config.patch, config.backbone)
    return backbone


def encode_classifier(network: SketchNetwork, classes: Sequence[str]) -> bytes:
    """The file stands alone: it holds the backbone too."""
    facts = {
        "classes": list(classes),
        "network": dataclasses.asdict(network.config),
        "family": type(network.backbone).__name__,
        "architecture": dataclasses.asdict(network.backbone.config),
    }
    return encode_weights(network, KIND, facts)


def load_classifier(path: Path) -> Trained:
    """`path` is a run's folder, or the file in it."""
    weights = read_weights(path / FILE if path.is_dir() else path, KIND)
    config, classes = ClassifierConfig(**weights.facts["network"]), weights.facts["classes"]
    families: dict[str, Any] = {"ResNet": (ResNet, ResNetConfig), "ViT": (ViT, ViTConfig)}
    family, architecture = families[weights.facts["family"]]
    shape = from_dict(architecture, weights.facts["architecture"])

    def build() -> SketchNetwork:
        rngs = nnx.Rngs(0)
        return SketchNetwork(config, family(shape, jnp.dtype(config.precision), rngs=rngs), len(classes), rngs=rngs)

    return Trained(weights.fill(build), classes)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Every class, best first. Both lists are empty unless the status is `ok`."""

    labels: list[str]
    probabilities: list[float]
    status: Literal["ok", "blank", "failed"] = "ok"
    error: str | None = None


class SketchClassifier:
    """Names what sketches show. Sketches are paths, PIL images or arrays, of any sizes.

    Args:
        checkpoint: A folder from `python -m train.sketch`, or the classifier.safetensors in it.
        classes: Rank only these.
        multi_scale: Average three views of the drawing alone; otherwise look once at the whole page.
        device: `cpu`, `gpu` or `tpu`. By default, the best there is.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike,
        *,
        classes: Sequence[str] | None = None,
        multi_scale: bool = True,
        device: str | None = None,
    ) -> None:
        devices = local_devices(device)
        with devices.default():
            self.network, known = load_classifier(Path(checkpoint).expanduser())
            for_inference(self.network)
        self.classes = known if classes is None else list(dict.fromkeys(classes))
        if not self.classes or (unknown := set(self.classes) - set(known)):
            missing = f"has no class {min(unknown)}" if self.classes else "no class was chosen"
            raise UsageError(f"{checkpoint}: {missing}; choose among {some_of(known)}")
        self._columns = [known.index(name) for name in self.classes]
        self._views = scaled_views if multi_scale else lambda ink, size: [single_view(ink, size)]
        views_at_once = Devices(devices.all, len(SCALES) * devices.batch_size // len(devices.all))
        self.program = Program(SketchNetwork.__call__, self.network, views_at_once, ())

    def __call__(self, sketches: Iterable[ImageSource]) -> list[Prediction]:
        return list(self.stream(sketches))

    def stream(self, sketches: Iterable[ImageSource]) -> Iterator[Prediction]:
        """A prediction for each sketch, in order, reading only a few batches ahead."""
        return map(self._predict, self.read(several(sketches), self._views))

    def read(
        self, sketches: Iterable[ImageSource], views: Callable[[Ink, int], list[Strokes]], label: str = ""
    ) -> Iterator[Job]:
        """Each job's value is the logits of the sketch's `views`, [views, classes], or `None` if it is blank."""
        config, size = self.network.config, self.program.devices.batch_size

        def prepare(source: ImageSource) -> list[np.ndarray] | Ready:
            ink = read_ink(source)
            return Ready(None) if ink is None else [render(strokes, config) for strokes in views(ink, config.size)]

        def classify(batch: list[list[np.ndarray]]) -> list[np.ndarray]:
            rows = [view for images in batch for view in images]
            logits = [row for start in range(0, len(rows), size) for row in self.program(rows[start : start + size])]
            return np.split(np.stack(logits)[:, self._columns], len(batch))

        jobs = [*map(Job, sketches)] if label else map(Job, sketches)  # A bar needs the count.
        return run(jobs, on_host(prepare), self.program.devices.stage(classify), label=label)

    def _predict(self, job: Job) -> Prediction:
        if job.error or job.value is None:
            return Prediction([], [], "failed", str(job.error)) if job.error else Prediction([], [], "blank")
        probabilities = scipy.special.softmax(job.value.mean(0))
        order = np.argsort(-probabilities, kind="stable")
        return Prediction([self.classes[index] for index in order], probabilities[order].tolist())
