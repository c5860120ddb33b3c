import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
from flax import nnx
from skimage import data
from torch.nn import functional

from cbnc_jax.errors import CbncError
from cbnc_jax.features.settings import DINOV2_SMALL, RESNET_18
from cbnc_jax.io.pixels import resize
from cbnc_jax.models import hub
from cbnc_jax.models.backbones import digest_in, load_backbone
from cbnc_jax.models.conv import convolve
from cbnc_jax.models.own_files import weights_digest
from cbnc_jax.models.resnet_weights import load_resnet
from tests.helpers import assert_close
from tests.models import oracles
from tests.models.oracles import channels_first, channels_last

pytestmark = pytest.mark.slow

IMAGES = np.stack([resize(photo, (70, 97)) for photo in (data.astronaut(), data.coffee())]) / np.float32(64) - 2
last_level = jax.jit(lambda model, images: model(images)[-1])


@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (7, 2, 1), (5, 3, 1), (3, 1, 4)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 1e-2)])
def test_convolution_and_both_gradients_agree_with_pytorch(size, stride, dilation, dtype, tolerance):
    assert_convolves_as_pytorch((6, 27, 30, 5), (size, size, 5, 4), stride, dilation, dtype, tolerance)


@pytest.mark.parametrize("shape", [(6, 27, 30), (1, 16, 16), (64, 1, 5), (40, 3, 4)])
def test_winograds_form_agrees_with_pytorch_whatever_the_sides(shape):
    assert_convolves_as_pytorch((*shape, 32), (3, 3, 32, 40), 1, 1, jnp.float32, 1e-5)


def assert_convolves_as_pytorch(shape, kernel_shape, stride, dilation, dtype, tolerance):
    rng, size = np.random.default_rng(0), kernel_shape[0]
    x, kernel = rng.normal(size=shape).astype("f"), rng.normal(size=kernel_shape).astype("f")
    their_x, their_kernel = channels_first(x).requires_grad_(), torch.tensor(kernel).requires_grad_()
    theirs = functional.conv2d(
        their_x, their_kernel.permute(3, 2, 0, 1), None, stride, dilation * (size // 2), dilation
    )
    ours, backward = jax.vjp(lambda x, kernel: convolve(x, kernel, stride, dilation, dtype), x, kernel)
    slope = rng.normal(size=ours.shape).astype("f")
    theirs.backward(channels_first(slope))
    by_x, by_kernel = backward(slope)
    assert_close(ours, channels_last(theirs), tolerance)
    assert_close(by_x, channels_last(their_x.grad), tolerance)
    assert_close(by_kernel, their_kernel.grad, tolerance)


@pytest.mark.parametrize("name", [RESNET_18, "timm/resnet50.a1_in1k"])
def test_published_weights_agree_with_pytorch(name):
    theirs = oracles.resnet(safetensors.torch.load_file(hub.locate(name).weights), channels_first(IMAGES))
    assert_close(last_level(load_backbone(name, jnp.float32), IMAGES), channels_last(theirs))


def test_resnet_101_from_a_file_in_torchvisions_layout(tmp_path):
    weights = oracles.random_resnet((3, 4, 23, 3))
    torch.save(weights | {"fc.weight": torch.zeros(2, 2048)}, tmp_path / "resnet101.pth")
    model = load_backbone(str(tmp_path / "resnet101.pth"), jnp.float32)
    assert model.config.depths == (3, 4, 23, 3)
    assert_close(last_level(model, IMAGES), channels_last(oracles.resnet(weights, channels_first(IMAGES))))


@pytest.mark.parametrize("entry", ["state_dict", "model"])
def test_mocos_layout_gives_its_query_encoder(tmp_path, entry):
    weights = oracles.random_resnet((1, 1, 1, 1))
    nested = {f"module.encoder_q.{name}": value for name, value in (weights | {"fc.2.bias": torch.ones(1)}).items()}
    nested |= {"module.encoder_k.conv1.weight": torch.zeros(64, 3, 7, 7), "module.queue": torch.zeros(2, 2)}
    torch.save({"epoch": 800, "arch": "resnet50", entry: nested}, tmp_path / "moco.pth.tar")
    model = load_resnet(tmp_path / "moco.pth.tar", stages=3)
    assert_close(last_level(model, IMAGES), channels_last(oracles.resnet(weights, channels_first(IMAGES), 3)))


def test_a_training_pass_has_pytorchs_gradients_and_statistics():
    weights = safetensors.torch.load_file(hub.locate(RESNET_18).weights)
    weights["conv1.weight"].requires_grad_()
    oracles.resnet(weights, channels_first(IMAGES), 2, training=True).square().mean().backward()
    model = load_resnet(RESNET_18, stages=2)
    model.train()
    gradients = nnx.jit(nnx.grad(lambda model: jnp.square(model(IMAGES)[-1]).mean()))(model)
    assert_close(gradients.stem.conv.kernel[...], weights["conv1.weight"].grad.permute(2, 3, 1, 0), 5e-3)
    assert_close(model.stages[1][1].layers[1].mean[...], weights["layer2.1.bn2.running_mean"])
    assert_close(model.stages[1][1].layers[1].variance[...], weights["layer2.1.bn2.running_var"])


def test_code_in_a_pytorch_file_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"conv1.weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(CbncError, match="more than weights"):
        load_resnet(tmp_path / "trap.pth")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerator_gets_its_own_convolutions(platform):
    slopes = jax.jit(jax.grad(lambda x, kernel: convolve(x, kernel, 2, 1, jnp.bfloat16).sum(), (0, 1)))
    program = jax.export.export(slopes, platforms=[platform])(IMAGES, jnp.ones((3, 3, 3, 4))).mlir_module()
    assert "stablehlo.convolution" in program
    assert "stablehlo.while" not in program


@pytest.mark.slow
@pytest.mark.parametrize("name", [RESNET_18, DINOV2_SMALL])
def test_a_backbone_in_float32_has_the_digest_that_a_machine_with_bfloat16_finds(name):
    assert digest_in(load_backbone(name, jnp.float32), "bfloat16") == weights_digest(load_backbone(name, jnp.bfloat16))
