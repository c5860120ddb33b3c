"""The port against PyTorch: Transformers for DINOv2, and torch.nn's own encoder for the timm layout."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from skimage import data

from cbnc_jax.errors import CbncError
from cbnc_jax.features.settings import DINO_S16, DINOV2_SMALL, IMAGENET_S16
from cbnc_jax.io.pixels import resize
from cbnc_jax.models import hub
from cbnc_jax.models.vit_weights import load_vit
from tests.helpers import assert_close
from tests.models.published import write_dino_s8

pytestmark = pytest.mark.slow

run = jax.jit(lambda vit, images: vit(images))


def astronaut(height, width):
    return resize(data.astronaut(), (height, width))[None] / np.float32(255)


def normalised(images, mean, std):
    return torch.tensor((images - np.float32(mean)) / np.float32(std)).permute(0, 3, 1, 2)


@torch.no_grad()
def timm_oracle(name, images):
    files = hub.locate(name)
    weights = safetensors.torch.load_file(files.weights)
    pixels = json.loads(files.config.read_text())["pretrained_cfg"]
    kernel, functional = weights["patch_embed.proj.weight"], torch.nn.functional
    width = len(kernel)
    x = normalised(images, pixels["mean"], pixels["std"])
    x = functional.conv2d(x, kernel, weights["patch_embed.proj.bias"], kernel.shape[-1])
    grid = weights["pos_embed"][0, 1:].T.unflatten(1, (224 // kernel.shape[-1], -1))[None]
    x = (x + functional.interpolate(grid, x.shape[2:], mode="bicubic")).flatten(2).mT
    x = embedded = torch.cat([weights["cls_token"] + weights["pos_embed"][:, :1], x], 1)
    layer = torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0, "gelu", 1e-6, True, True).eval()
    names = {"self_attn.in_proj_": "attn.qkv.", "self_attn.out_proj.": "attn.proj.", "norm1.": "norm1."}
    names |= {"norm2.": "norm2.", "linear1.": "mlp.fc1.", "linear2.": "mlp.fc2."}
    blocks = []
    for i in range(12):
        kinds = ("weight", "bias")
        layer.load_state_dict({a + k: weights[f"blocks.{i}.{b}{k}"] for a, b in names.items() for k in kinds})
        attention = layer.self_attn
        query, keys, _ = functional.linear(layer.norm1(x), attention.in_proj_weight, attention.in_proj_bias).chunk(3, 2)
        blocks.append(x := layer(x))
    norm = weights["norm.weight"], weights["norm.bias"]
    x, early = (functional.layer_norm(blocks[i], (width,), *norm, 1e-6) for i in (11, 8))
    return embedded, (x[:, 1:], keys[:, 1:], x[:, 0], query[:, 0], early[:, 1:])


@pytest.mark.parametrize(("name", "shape"), [(IMAGENET_S16, (256, 256)), (DINO_S16, (512, 512)), (DINO_S16, (96, 224))])
def test_timm_weights_agree_with_pytorch(name, shape):
    vit, images = load_vit(name), astronaut(*shape)
    embedded, outputs = timm_oracle(name, images)
    assert_close(vit.embed_patches(jnp.asarray(images)), embedded, 1e-5)
    for ours, theirs in zip(run(vit, images), outputs, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("name", "shape"), [(DINOV2_SMALL, (336, 336)), (DINOV2_SMALL, (112, 560)), ("facebook/dinov2-small", (224, 224))]
)
@torch.no_grad()
def test_dinov2_weights_agree_with_transformers(name, shape):
    vit, images = load_vit(name), astronaut(*shape)
    files = hub.locate(name)
    reference = transformers.AutoModel.from_pretrained(files.weights.parent).eval()
    output = reference(normalised(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), output_hidden_states=True)
    first_patch = 1 + getattr(reference.config, "num_register_tokens", 0)
    weights, key = safetensors.torch.load_file(files.weights), "encoder.layer.11.attention.attention.key"
    normed = reference.encoder.layer[-1].norm1(output.hidden_states[-2])
    keys = torch.nn.functional.linear(normed, weights[f"{key}.weight"], weights[f"{key}.bias"])

    embedded = vit.embed_patches(jnp.asarray(images))
    assert_close(embedded, output.hidden_states[0], 1e-5)
    assert_close(vit.blocks[0](embedded), output.hidden_states[1], 1e-5)
    ours = run(vit, images)
    assert_close(ours.keys, keys[:, first_patch:])
    assert_close(ours.tokens, output.last_hidden_state[:, first_patch:])


def test_bfloat16_stays_near_float32():
    exact, rounded = (run(load_vit(DINOV2_SMALL, dtype), astronaut(224, 224)) for dtype in (jnp.float32, jnp.bfloat16))
    assert_close(rounded.tokens, exact.tokens, 0.03)


@pytest.fixture
def patch8(tmp_path):
    return write_dino_s8(tmp_path)


def test_the_layout_of_the_papers_dino_loads_from_a_folder(patch8):
    images = astronaut(256, 256)
    keys = run(load_vit(str(patch8)), images).keys
    assert keys.shape == (1, 32, 32, 384)
    assert_close(keys, timm_oracle(str(patch8), images)[1][1])


def test_every_misfit_is_reported_at_once(patch8):
    weights = safetensors.torch.load_file(patch8 / "model.safetensors")
    weights["stray"] = weights.pop("blocks.3.mlp.fc1.bias")
    weights["norm.bias"] = torch.zeros(7)
    safetensors.torch.save_file(weights, patch8 / "other.safetensors")
    with pytest.raises(CbncError) as raised:
        load_vit(str(patch8 / "other.safetensors"))
    for problem in ("surplus stray", "missing blocks.3.expand.bias", "norm.bias has shape (7,)"):
        assert problem in str(raised.value)


def test_a_truncated_file_is_named(patch8):
    file = patch8 / "model.safetensors"
    file.write_bytes(file.read_bytes()[:100_000])
    with pytest.raises(CbncError, match="cannot be read"):
        load_vit(str(patch8))
