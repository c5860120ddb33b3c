"""A pretrained network of either family, by name."""

from pathlib import Path

import jax
import numpy as np
import safetensors
from flax import nnx
from jax.typing import DTypeLike

from cbnc_jax.errors import CbncError
from cbnc_jax.models import hub
from cbnc_jax.models.own_files import weights_digest
from cbnc_jax.models.porting import TORCH_SUFFIXES
from cbnc_jax.models.resnet import ResNet
from cbnc_jax.models.resnet_weights import is_resnet, load_resnet
from cbnc_jax.models.vit import ViT
from cbnc_jax.models.vit_weights import load_vit


def load_backbone(name: str, dtype: DTypeLike, stages: int = 4) -> ResNet | ViT:
    """`name` is as for `hub.locate`, or a ResNet's PyTorch file. A ResNet is cut off after `stages`."""
    if name.endswith(TORCH_SUFFIXES):
        return load_resnet(Path(name).expanduser(), dtype, stages)
    files = hub.locate(name)
    try:
        with safetensors.safe_open(files.weights, "numpy") as file:
            names = file.keys()
    except safetensors.SafetensorError as error:
        raise CbncError(f"{files.weights}: the model cannot be read ({error}); fetch it again") from error
    return load_resnet(files.weights, dtype, stages) if is_resnet(names) else load_vit(files, dtype)


def digest_in(backbone: ResNet | ViT, dtype: DTypeLike) -> str:
    """The digest that it would have if it had been loaded in `dtype`, as it may be on another machine."""
    if isinstance(backbone, ResNet):  # Its weights are float32 in either case.
        return weights_digest(backbone)
    like = nnx.eval_shape(lambda: ViT(backbone.config, dtype, rngs=nnx.Rngs(0)))
    pairs = zip(jax.tree.leaves(backbone), jax.tree.leaves(like), strict=True)
    return weights_digest([np.asarray(weight, other.dtype) for weight, other in pairs])
