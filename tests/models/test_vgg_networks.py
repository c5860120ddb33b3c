"""HED, BDCN and AdaIN, from random files in the published layouts, against PyTorch."""

import cv2
import jax
import numpy as np
import pytest
import torch
from skimage import data
from torch import nn
from torch.nn import functional

from cbnc_jax.errors import CbncError
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import resize
from cbnc_jax.models.adain import load_adain
from cbnc_jax.models.hed_weights import load_bdcn, load_hed
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.runtime.runner import stream
from cbnc_jax.segswap.synthesis.restyle import adain_restyle
from cbnc_jax.sketch.detectors import detector_stages
from cbnc_jax.sketch.settings import EdgeConfig
from tests.helpers import assert_close
from tests.models.oracles import channels_first, channels_last, conv
from tests.models.published import (
    BDCN_ENLARGERS,
    HED_LAYERS,
    STAGES,
    random_bdcn,
    random_hed,
    write_adain,
    write_forest,
)

pytestmark = pytest.mark.slow

PIXELS = resize(data.astronaut(), (48, 48))
IMAGES = resize(data.astronaut(), (50, 67))[None] / np.float32(255)
run = jax.jit(lambda model, *inputs: model(*inputs))


def caffe(images):
    return channels_first(255 * images[..., ::-1] - np.array([104.00699, 116.66877, 122.67892]))


def hed(weights, images):
    x, sides = caffe(images), []
    for name, layers in HED_LAYERS.items():
        x = x if name == "One" else functional.max_pool2d(x, 2)
        for layer in layers:
            x = conv(weights, f"moduleVgg{name}.{layer}", x, padding=1).relu()
        sides.append(functional.interpolate(conv(weights, f"moduleScore{name}", x), images.shape[1:3], mode="bilinear"))
    return conv(weights, "moduleCombine.0", torch.cat(sides, 1))[:, 0]


def test_hed(tmp_path):
    weights = random_hed()
    torch.save(weights, file := tmp_path / "network-bsds500.pytorch")
    assert_close(run(load_hed(file), IMAGES), hed(weights, IMAGES))

    config = EdgeConfig(("gradient", "hed", "lines"), 48, hed=str(file), precision="float32")
    ((_, edges),) = stream([Photo(PIXELS, PIXELS.shape[:2])], *detector_stages(config, local_devices()))
    np.testing.assert_allclose(edges[..., 1], 255 * hed(weights, PIXELS[None] / 255)[0].sigmoid(), atol=0.6)
    with pytest.raises(CbncError, match=r"surplus moduleCombine.*missing fuse"):
        load_bdcn(file)


def test_bdcn(tmp_path):
    weights = random_bdcn()
    x, rising, falling = caffe(IMAGES), [], []
    for s, (*_, depth) in enumerate(STAGES, 1):
        x = x if s == 1 else functional.max_pool2d(x, 2, 1 if s == 5 else 2, ceil_mode=True)
        summed, dilation = 0, 2 if s == 5 else 1
        for i in range(1, depth + 1):
            trunk, block, down = f"features.conv{s}_{i}", f"msblock{s}_{i}.conv", f"conv{s}_{i}_down"
            x = conv(weights, trunk, x, padding=dilation, dilation=dilation).relu()
            total = narrow = conv(weights, block, x, padding=1).relu()
            for n in (1, 2, 3):
                total = total + conv(weights, f"{block}{n}", narrow, padding=4 * n, dilation=4 * n).relu()
            summed = summed + conv(weights, down, total)
        for name, maps in ((f"score_dsn{s}", rising), (f"score_dsn{s}_1", falling)):
            score = conv(weights, name, summed)
            if s > 1:
                suffix, stride, offset = BDCN_ENLARGERS[s]
                kernel = weights[f"upsample_{suffix}.weight"]
                score = functional.conv_transpose2d(score, kernel, stride=stride)[..., offset:, offset:]
            maps.append(score[..., :50, :67])
    cascades = [sum(rising[: s + 1]) for s in range(5)] + [sum(falling[s:]) for s in range(5)]
    torch.save(weights, tmp_path / "bdcn.pth")
    assert_close(run(load_bdcn(tmp_path / "bdcn.pth"), IMAGES), conv(weights, "fuse", torch.cat(cascades, 1)))


@torch.no_grad()
def test_adain(tmp_path):
    vgg, decoder = write_adain(tmp_path)
    images = PIXELS[None] / np.float32(255), IMAGES
    content, style = (nn.Sequential(*vgg[:31])(channels_first(x)) for x in images)
    (variance, mean), (new_variance, new_mean) = (torch.var_mean(x, (2, 3), keepdim=True) for x in (content, style))
    styled = (content - mean) * ((new_variance + 1e-5) / (variance + 1e-5)).sqrt() + new_mean
    theirs = decoder(0.7 * styled + 0.3 * content).clamp(0, 1)
    assert 0.02 < theirs.mean() < 0.98
    assert_close(run(load_adain(tmp_path), *images, np.float32(0.7)), channels_last(theirs), 1e-3)
    restyled = adain_restyle(tmp_path)(PIXELS, data.coffee(), np.random.default_rng(0))
    assert (restyled.shape, restyled.dtype) == (PIXELS.shape, np.uint8)


@pytest.mark.skipif(not hasattr(cv2, "ximgproc"), reason="needs OpenCV's contrib build")
def test_structured_forests_read_their_file_and_see_only_change(tmp_path):
    config = EdgeConfig(("gradient", "lines", "forests"), 96, forests=str(write_forest(tmp_path / "model.yml.gz")))
    photos = [Photo(pixels, pixels.shape[:2]) for pixels in (PIXELS, np.full_like(PIXELS, 90))]
    (_, edges), (_, flat) = stream(photos, *detector_stages(config, local_devices()))
    assert (edges[..., 2].max() > 20, flat[..., 2].max()) == (True, 0)
