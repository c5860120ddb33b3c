"""A ResNet-18 training step at 224 px: this project's loop beside PyTorch, in one process.

python -m benchmarks.training_step [BATCH]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.tuning import keep_freed_memory, share_one_heap
from train.settings import LoopConfig

STEPS, CLASSES = 4, 125


def ours(images: np.ndarray, labels: np.ndarray, precision: str) -> float:
    from flax import nnx

    from cbnc_jax.sketch.classifier import SketchNetwork, pretrained_backbone
    from cbnc_jax.sketch.settings import ClassifierConfig
    from train.loop import Trainer
    from train.sketch.fit import class_loss

    stamps = []

    def batches() -> object:
        while True:
            stamps.append(time.perf_counter())
            yield images, labels

    config = ClassifierConfig(precision=precision)  # type: ignore[arg-type]
    network = SketchNetwork(config, pretrained_backbone(config), CLASSES, rngs=nnx.Rngs(0))
    network.train()
    with tempfile.TemporaryDirectory() as out:
        Trainer(network, class_loss, LoopConfig(len(images)), STEPS + 4, Path(out), None).run(batches())  # type: ignore[arg-type]
    return float(np.median(np.diff(stamps[3:])))


def pytorch(images: np.ndarray, labels: np.ndarray, mixed: bool) -> float:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    config.num_labels = CLASSES
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if mixed else torch.contiguous_format
    model = ResNetForImageClassification(config).to(device, memory_format=layout).train()
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)

    def step() -> None:
        pixels = torch.from_numpy(images).to(device).permute(0, 3, 1, 2).contiguous(memory_format=layout) / 255
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            loss = model(pixels, labels=torch.from_numpy(labels).long().to(device)).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    return _median_seconds(step)


def _median_seconds(step: Callable[[], None]) -> float:
    stamps = []
    for _ in range(STEPS + 2):
        step()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps[1:])))


def main(batch: int = 64) -> None:
    keep_freed_memory()  # PyTorch gains from these too.
    share_one_heap()
    rng = np.random.default_rng(0)
    data = (
        rng.integers(256, size=(batch, 224, 224, 3), dtype=np.uint8),
        rng.integers(CLASSES, size=batch, dtype=np.int32),
    )
    seconds = {
        "PyTorch, float32": pytorch(*data, mixed=False),
        "PyTorch, bfloat16 autocast, channels last": pytorch(*data, mixed=True),
        "cbnc-jax, float32": ours(*data, "float32"),
        "cbnc-jax, bfloat16": ours(*data, "bfloat16"),
    }
    rows = [[name, f"{batch / s:.1f}", f"{seconds['PyTorch, float32'] / s:.2f}x"] for name, s in seconds.items()]
    print(text_table(["step", "images/s", "ratio"], rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
