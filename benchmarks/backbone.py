"""DINOv2-small's tokens beside Transformers, and beside ONNX Runtime and OpenVINO where those are installed.

Each runs in a process of its own, one photo at a time and several at a time, and is given its best.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from skimage import data

from benchmarks.processes import apart
from cbnc_jax.features.settings import DINOV2_SMALL
from cbnc_jax.io.pixels import resize
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.runner import parallel_map
from cbnc_jax.runtime.tuning import keep_freed_memory

Network = Callable[[np.ndarray], Any]  # From RGB, from 0 to 1 with the channels last, to the patches' tokens.

_WAYS = [(1, 1), (1, 2), (4, 1)]  # Photos in a batch, and batches at once.


def ours(precision: str, _: Path) -> Network:
    import jax

    from cbnc_jax.models.vit_weights import load_vit

    leaves, structure = jax.tree.flatten(load_vit(DINOV2_SMALL, jax.numpy.dtype(precision)))
    tokens = jax.jit(lambda leaves, images: jax.tree.unflatten(structure, leaves)(images).tokens)
    return lambda images: np.asarray(tokens(leaves, images))


def _in_pytorch(precision: str) -> Any:
    import torch
    from transformers import AutoModel

    class Tokens(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(DINOV2_SMALL, dtype=getattr(torch, precision))

        def forward(self, images: Any) -> Any:
            pixels = (images - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
            return self.model(pixels.permute(0, 3, 1, 2).to(self.model.dtype)).last_hidden_state[:, 5:].float()

    return Tokens().eval()


def transformers(precision: str, _: Path) -> Network:
    import torch

    model = _in_pytorch(precision)
    return torch.inference_mode()(lambda images: model(torch.from_numpy(images)).numpy())


def export(file: Path, size: int) -> None:
    """With the positions resized beforehand, as an exporter who cares for speed would."""
    import torch

    model = _in_pytorch("float32")
    embeddings = model.model.embeddings
    positions = embeddings.interpolate_pos_encoding(torch.zeros(1, 1 + (size // 14) ** 2, 384), size, size).detach()
    embeddings.interpolate_pos_encoding = lambda *_: positions
    torch.onnx.export(model, (torch.zeros(2, size, size, 3),), file, dynamic_shapes=({0: "n"},), verbose=False)


def onnxruntime(_: str, file: Path) -> Network:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def openvino(precision: str, file: Path) -> Network:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or importing it would report home.
    import openvino

    hint = {"INFERENCE_PRECISION_HINT": {"bfloat16": "bf16", "float32": "f32"}[precision]}
    model = openvino.Core().compile_model(file, "CPU", hint)
    return lambda images: model.create_infer_request().infer([images])[0]


def timed(make: Callable[[str, Path], Network], precision: str, file: Path, size: int) -> tuple[float, np.ndarray]:
    """Milliseconds a photo, and one photo's tokens."""
    keep_freed_memory()
    network, photo, best = make(precision, file), resize(data.astronaut(), (size, size)) / np.float32(255), np.inf
    for batch, threads in _WAYS * 3:
        network(images := np.stack([photo] * batch))
        start = time.perf_counter()
        list(parallel_map(network, [images] * (12 // batch), threads))
        best = min(best, (time.perf_counter() - start) / 12)
    return 1000 * best, network(photo[None]).ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=336)
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    given = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    peers = [peer for peer in (onnxruntime, openvino) if importlib.util.find_spec(peer.__name__)]
    with tempfile.TemporaryDirectory() as scratch:
        file, rows, truth = Path(scratch, "vit.onnx"), [], None
        if peers:
            apart(export, file, given.size)
        for precision in given.precisions:
            makers = [transformers, ours, *(p for p in peers if precision == "float32" or p is not onnxruntime)]
            found = {make: apart(timed, make, precision, file, given.size) for make in makers}
            truth = found[transformers][1] if truth is None else truth
            for make, (ms, tokens) in found.items():
                error = np.linalg.norm(tokens - truth) / np.linalg.norm(truth)
                rows.append(
                    [f"{make.__name__}, {precision}", f"{ms:.0f}", f"{ms / found[ours][0]:.2f}", f"{error:.0e}"]
                )
    print(text_table(["", "ms a photo", "times ours", "error against the first"], rows))


if __name__ == "__main__":
    main()
