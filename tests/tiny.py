"""A ViT and photos so small that a command takes a moment. This imports nothing of the project."""

import json

import cv2
import numpy as np
import safetensors.numpy

_WIDTH = 16
_MATRICES = ["attention.attention.query", "attention.attention.key", "attention.attention.value"]
_MATRICES += ["attention.output.dense", "mlp.fc1", "mlp.fc2"]


def save_vit(folder):
    """One random block, in DINOv2's layout. Its tokens say little more than their patch's colour."""
    rng, layer = np.random.default_rng(0), "encoder.layer.0"
    tensors = {
        "embeddings.cls_token": rng.normal(size=(1, 1, _WIDTH)),
        "embeddings.position_embeddings": 0.01 * rng.normal(size=(1, 17, _WIDTH)),
        "embeddings.patch_embeddings.projection.weight": np.tile(rng.normal(size=(_WIDTH, 3, 1, 1)) / 64, (8, 8)),
        "embeddings.patch_embeddings.projection.bias": np.zeros(_WIDTH),
    }
    for name in _MATRICES:
        tensors |= {
            f"{layer}.{name}.weight": rng.normal(size=(_WIDTH, _WIDTH)) / 4,
            f"{layer}.{name}.bias": np.zeros(_WIDTH),
        }
    for name in (f"{layer}.norm1", f"{layer}.norm2", "layernorm"):
        tensors |= {f"{name}.weight": np.ones(_WIDTH), f"{name}.bias": np.zeros(_WIDTH)}
    tensors |= {f"{layer}.layer_scale{n}.lambda1": np.full(_WIDTH, 0.1) for n in (1, 2)}
    config = {"model_type": "dinov2", "hidden_size": _WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= {"mlp_ratio": 1, "patch_size": 8, "image_size": 32, "layer_norm_eps": 1e-6}
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(
        {name: np.float32(value) for name, value in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def photo(seed):
    """A red disc on blocks of other colours, 64 x 80."""
    rng = np.random.default_rng(seed)
    ground = np.kron(rng.integers(60, size=(8, 10, 3)) + np.array([10, 120, 150]), np.ones((8, 8, 1))).astype(np.uint8)
    return cv2.circle(ground, rng.integers(22, 44, 2).tolist(), 17, (230, 30, 30), -1)


def coseg_options(vit):
    features = [
        word for kind in ("class", "graph") for word in (f"--{kind}_features.model", vit, f"--{kind}_features.size", 64)
    ]
    return [*features, "--refine.size", 32, "--precision", "float32", "--relevance.absent_below", 0]


def match_options(vit):
    return ["--features.backbone", vit, "--features.size", 64, "--features.precision", "float32"]


EDGE_OPTIONS = ["--detectors", "[gradient,regions,lines]", "--size", 32]
