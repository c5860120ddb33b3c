"""Published ResNet weights, in the layout that torchvision, timm, MoCo and SegSwap share, into Flax."""

import re
from collections.abc import Iterable
from pathlib import Path

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from cbnc_jax.errors import CbncError
from cbnc_jax.models import hub
from cbnc_jax.models.porting import Rule, conv_rules, norm_rules, port, read_tensors
from cbnc_jax.models.resnet import ResNet, ResNetConfig


def load_resnet(source: str | Path, dtype: DTypeLike = jnp.float32, stages: int = 4) -> ResNet:
    """Loads the first `stages` of a ResNet, by hub name, folder, or weights file."""
    path = hub.locate(source).weights if isinstance(source, str) else source
    tensors, origin = {_plain_name(name): value for name, value in read_tensors(path).items()}, str(path)
    if not is_resnet(tensors):
        raise CbncError(f"{origin}: not the weights of a ResNet; give a file in torchvision's layout")
    depths = [sum(f"layer{stage + 1}.{i}.conv1.weight" in tensors for i in range(64)) for stage in range(stages)]
    config = ResNetConfig(tuple(depths), bottleneck="layer1.0.conv3.weight" in tensors)
    return port(lambda: ResNet(config, dtype, rngs=nnx.Rngs(0)), tensors, _rules(stages), origin)


def is_resnet(names: Iterable[str]) -> bool:
    return "layer1.0.conv1.weight" in names


def _plain_name(name: str) -> str:
    """MoCo nests torchvision's names. SegSwap's checkpoint numbers the network's parts instead."""
    if numbered := re.fullmatch(r"backbone\.(\d)(\..*)", name):
        return {"0": "conv1", "1": "bn1"}.get(numbered[1], f"layer{int(numbered[1]) - 3}") + numbered[2]
    return re.sub(r"^(state_dict\.|model\.)?(module\.)?(encoder_q\.)?", "", name)


def _rules(stages: int) -> list[Rule]:
    rules = [*_normed_conv("conv1", "bn1", "stem"), Rule(r"(fc|encoder|encoder_k|queue|queue_ptr)(\..*)?", None)]
    for stage in range(stages):
        source, target = rf"layer{stage + 1}\.(\d+)", rf"stages.{stage}.\1"
        rules += _normed_conv(f"{source}.downsample.0", f"{source}.downsample.1", f"{target}.shortcut")
        for i in range(3):
            rules += _normed_conv(f"{source}.conv{i + 1}", f"{source}.bn{i + 1}", f"{target}.layers.{i}")
    return rules + [Rule(rf"layer{stage + 1}\..*", None) for stage in range(stages, 4)]


def _normed_conv(conv: str, norm: str, target: str) -> list[Rule]:
    return [
        *conv_rules(conv, f"{target}.conv"),
        *norm_rules(norm, target),
        Rule(rf"{norm}\.running_mean", f"{target}.mean"),
        Rule(rf"{norm}\.running_var", f"{target}.variance"),
        Rule(rf"{norm}\.num_batches_tracked", None),
    ]
