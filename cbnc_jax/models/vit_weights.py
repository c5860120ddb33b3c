"""Published ViT weights, in the layouts of timm and of Hugging Face's DINOv2, into Flax."""

import json
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
from flax import nnx
from jax.typing import DTypeLike

from cbnc_jax.errors import CbncError
from cbnc_jax.models import hub
from cbnc_jax.models.porting import Rule, StoredTensors, linear_rules, norm_rules, port, third
from cbnc_jax.models.vit import ViT, ViTConfig


def load_vit(source: str | hub.ModelFiles, dtype: DTypeLike = jnp.float32) -> ViT:
    """Loads a ViT by hub name or local path. Every tensor must find its place."""
    files = hub.locate(source) if isinstance(source, str) else source
    try:
        published = json.loads(files.config.read_bytes())
        tensors = StoredTensors(files.weights)
    except (ValueError, safetensors.SafetensorError) as error:
        raise CbncError(f"{files.weights.parent}: the model cannot be read ({error}); fetch it again") from error
    try:
        is_timm = "pretrained_cfg" in published
        config = _timm_config(published, tensors) if is_timm else _dinov2_config(published)
    except KeyError as error:
        raise CbncError(f"{files.config}: not a timm ViT or a DINOv2 model (unknown or missing: {error})") from error
    return port(lambda: ViT(config, dtype, rngs=nnx.Rngs(0)), tensors, TIMM if is_timm else DINOV2, str(files.weights))


def _timm_config(published: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> ViTConfig:
    # timm's config.json gives the architecture only as a name, such as vit_small_patch16_224.
    sizes = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}
    width, depth, heads = sizes[published["architecture"].removeprefix("vit_").partition("_")[0]]
    return ViTConfig(
        width=width,
        depth=depth,
        heads=heads,
        mlp_width=4 * width,
        patch=tensors["patch_embed.proj.weight"].shape[-1],
        trained_grid=math.isqrt(tensors["pos_embed"].shape[1]),
        layer_scale="blocks.0.ls1.gamma" in tensors,
        mean=tuple(published["pretrained_cfg"]["mean"]),
        std=tuple(published["pretrained_cfg"]["std"]),
    )


def _dinov2_config(published: Mapping[str, Any]) -> ViTConfig:
    has_registers = {"dinov2": False, "dinov2_with_registers": True}[published["model_type"]]
    return ViTConfig(
        width=published["hidden_size"],
        depth=published["num_hidden_layers"],
        heads=published["num_attention_heads"],
        mlp_width=published["hidden_size"] * published["mlp_ratio"],
        patch=published["patch_size"],
        trained_grid=published["image_size"] // published["patch_size"],
        registers=published["num_register_tokens"] if has_registers else 0,
        layer_scale=True,
        antialias_positions=has_registers,
        norm_epsilon=published["layer_norm_eps"],
    )


def _unbatched(tensor: np.ndarray) -> np.ndarray:
    return tensor[0]


TIMM = [
    Rule("cls_token", "class_token", _unbatched),
    Rule("pos_embed", "positions", _unbatched),
    *linear_rules("patch_embed.proj", "embed"),
    *norm_rules(r"blocks.(\d+).norm1", r"blocks.\1.attention_norm"),
    *linear_rules(r"blocks.(\d+).attn.qkv", r"blocks.\1.query", third(0)),
    *linear_rules(r"blocks.(\d+).attn.qkv", r"blocks.\1.key", third(1)),
    *linear_rules(r"blocks.(\d+).attn.qkv", r"blocks.\1.value", third(2)),
    *linear_rules(r"blocks.(\d+).attn.proj", r"blocks.\1.project"),
    Rule(r"blocks.(\d+).ls1.gamma", r"blocks.\1.attention_scale"),
    *norm_rules(r"blocks.(\d+).norm2", r"blocks.\1.mlp_norm"),
    *linear_rules(r"blocks.(\d+).mlp.fc1", r"blocks.\1.expand"),
    *linear_rules(r"blocks.(\d+).mlp.fc2", r"blocks.\1.contract"),
    Rule(r"blocks.(\d+).ls2.gamma", r"blocks.\1.mlp_scale"),
    *norm_rules("norm", "norm"),
    Rule(r"head.(weight|bias)", None),
]

DINOV2 = [
    Rule("embeddings.cls_token", "class_token", _unbatched),
    Rule("embeddings.register_tokens", "registers", _unbatched),
    Rule("embeddings.position_embeddings", "positions", _unbatched),
    *linear_rules("embeddings.patch_embeddings.projection", "embed"),
    *norm_rules(r"encoder.layer.(\d+).norm1", r"blocks.\1.attention_norm"),
    *linear_rules(r"encoder.layer.(\d+).attention.attention.(query|key|value)", r"blocks.\1.\2"),
    *linear_rules(r"encoder.layer.(\d+).attention.output.dense", r"blocks.\1.project"),
    Rule(r"encoder.layer.(\d+).layer_scale1.lambda1", r"blocks.\1.attention_scale"),
    *norm_rules(r"encoder.layer.(\d+).norm2", r"blocks.\1.mlp_norm"),
    *linear_rules(r"encoder.layer.(\d+).mlp.fc1", r"blocks.\1.expand"),
    *linear_rules(r"encoder.layer.(\d+).mlp.fc2", r"blocks.\1.contract"),
    Rule(r"encoder.layer.(\d+).layer_scale2.lambda1", r"blocks.\1.mlp_scale"),
    *norm_rules("layernorm", "norm"),
    Rule("embeddings.mask_token", None),
]
