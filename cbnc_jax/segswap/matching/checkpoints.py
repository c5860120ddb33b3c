"""Trained matchers on disk: this project's files, and SegSwap's official checkpoint."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx

from cbnc_jax.features.settings import as_keyed
from cbnc_jax.models.hub import shipped
from cbnc_jax.models.own_files import encode_weights, read_weights
from cbnc_jax.models.porting import TORCH_SUFFIXES, Rule, linear_rules, norm_rules, port, read_tensors, third
from cbnc_jax.segswap.matching.ncnet import SparseNcNet
from cbnc_jax.segswap.matching.transformer import CrossImageTransformer
from cbnc_jax.segswap.settings import DescriptorConfig, NetworkConfig
from cbnc_jax.settings import from_dict

FILE, KIND = "matcher.safetensors", "trained matcher"

Network = CrossImageTransformer | SparseNcNet


class TrainedMatcher(NamedTuple):
    """`inputs` is the width of the features."""

    network: Network
    config: NetworkConfig
    features: DescriptorConfig
    inputs: int


def build_matcher(config: NetworkConfig, features: DescriptorConfig, inputs: int, seed: int = 0) -> Network:
    if config.architecture == "ncnet":
        return SparseNcNet(rngs=nnx.Rngs(seed))
    return CrossImageTransformer(config, inputs, jnp.dtype(as_keyed(features.precision)), rngs=nnx.Rngs(seed))


def encode_matcher(matcher: TrainedMatcher) -> bytes:
    settings = {"network": dataclasses.asdict(matcher.config), "features": dataclasses.asdict(matcher.features)}
    return encode_weights(matcher.network, KIND, settings | {"inputs": matcher.inputs})


def load_matcher(name: str) -> TrainedMatcher:
    """`transformer` for the shipped one, a run's folder, the file in it, or the official checkpoint."""
    path = shipped(FILE) if name == "transformer" else Path(name).expanduser()
    if path.suffix in TORCH_SUFFIXES:
        return _load_official(path)
    weights = read_weights(path / FILE if path.is_dir() else path, KIND)
    config = from_dict(NetworkConfig, weights.facts["network"])
    features = from_dict(DescriptorConfig, weights.facts["features"])
    inputs = weights.facts["inputs"]
    return TrainedMatcher(weights.fill(lambda: build_matcher(config, features, inputs)), config, features, inputs)


def _load_official(path: Path) -> TrainedMatcher:
    """The file holds its backbone too, which `load_resnet` reads."""
    config, features = NetworkConfig(), DescriptorConfig(str(path.resolve()), 480)
    network = port(lambda: build_matcher(config, features, 1024), read_tensors(path), OFFICIAL, str(path))
    return TrainedMatcher(network, config, features, 1024)


def _official_rules() -> list[Rule]:
    rules = [*linear_rules("encoder.net.feat_proj", "project"), *linear_rules("encoder.net.final_linear", "head")]
    for index in range(len(NetworkConfig().layers)):
        part = "layer2.cross_encoder_layer" if index % 2 else "layer1.inner_encoder_layer"
        source, target = f"encoder.net.encoder_blocks.{index // 2}.{part}", f"layers.{index}"
        for row, name in enumerate(("query", "key", "value")):
            rules += linear_rules(f"{source}.self_attn.in_proj", f"{target}.{name}", third(row))
        for theirs, ours in (("self_attn.out_proj", "mix"), ("linear1", "expand"), ("linear2", "contract")):
            rules += linear_rules(f"{source}.{theirs}", f"{target}.{ours}")
        rules += norm_rules(f"{source}.norm1", f"{target}.attention_norm")
        rules += norm_rules(f"{source}.norm2", f"{target}.mlp_norm")
    return [*rules, Rule(r"backbone\..*", None)]


OFFICIAL = _official_rules()
