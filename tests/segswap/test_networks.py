"""The transformer against torch.nn's layers, Nc-Net against dense SciPy, and the score against plain loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from scipy import ndimage
from torch.nn import functional

from cbnc_jax.models.porting import port, read_tensors
from cbnc_jax.models.resnet_weights import load_resnet
from cbnc_jax.segswap.fields import Flow, patch_centres, sample
from cbnc_jax.segswap.matching.checkpoints import OFFICIAL, load_matcher
from cbnc_jax.segswap.matching.matcher import pair_score, query_weight
from cbnc_jax.segswap.matching.ncnet import SparseNcNet
from cbnc_jax.segswap.matching.transformer import CrossImageTransformer
from cbnc_jax.segswap.settings import NetworkConfig, ScoreConfig
from tests.helpers import assert_close
from tests.models import oracles

RNG = np.random.default_rng(0)
run = jax.jit(lambda model, *inputs: model(*inputs))


def features(*shape):
    values = RNG.normal(size=shape).astype(np.float32)
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def sines(rows, columns):
    encoding = torch.zeros(rows, columns, 256)
    for y, x, k in itertools.product(range(rows), range(columns), range(64)):
        for offset, u in ((0, (y + 1) / (rows + 1e-6)), (128, (x + 1) / (columns + 1e-6))):
            angle = 2 * np.pi * u / 10000 ** (2 * k / 128)
            encoding[y, x, offset + 2 * k], encoding[y, x, offset + 2 * k + 1] = np.sin(angle), np.cos(angle)
    return encoding.flatten(0, 1)


@torch.no_grad()
@pytest.mark.slow
def test_the_official_checkpoint_agrees_with_pytorch(tmp_path):
    trunk = oracles.random_resnet((3, 4, 6))
    numbers = {"conv1": "0", "bn1": "1", "layer1": "4", "layer2": "5", "layer3": "6"}
    backbone = {".".join([numbers[name.split(".")[0]], *name.split(".")[1:]]): value for name, value in trunk.items()}
    encoder = oracles.random_conv("net.feat_proj", 1024, 256, 1, gain=20) | oracles.random_conv(
        "net.final_linear", 256, 3, 1
    )
    layers = [torch.nn.TransformerEncoderLayer(256, 2, 256).eval() for _ in range(5)]
    for number, layer in enumerate(layers):
        part = ("layer1.inner_encoder_layer", "layer2.cross_encoder_layer")[number % 2]
        encoder |= layer.state_dict(prefix=f"net.encoder_blocks.{number // 2}.{part}.")
    file = tmp_path / "hard_mining_neg5.pth"
    torch.save({"backbone": backbone, "encoder": encoder, "optimiser": {"state": {0: {"step": torch.ones(1)}}}}, file)

    inputs, hidden = (features(3, 4, 1024), features(5, 2, 1024)), RNG.random((5, 2)) < 0.5
    streams = [oracles.conv(encoder, "net.feat_proj", oracles.channels_first(x[None]))[0].flatten(1).T for x in inputs]
    for number, layer in enumerate(layers):
        if number % 2 == 0:
            streams = [x + 0.1 * sines(*given.shape[:2]) for x, given in zip(streams, inputs, strict=True)]
        updated = []
        for own, source in ((0, number % 2), (1, 1 - number % 2)):
            padding = torch.tensor(hidden.ravel()) if source else None
            z = layer.norm1(streams[own] + layer.self_attn(streams[own], streams[source], streams[source], padding)[0])
            updated.append(layer.norm2(z + layer.linear2(layer.linear1(z).relu())))
        streams = updated
    theirs = [oracles.conv(encoder, "net.final_linear", x.T[None, ..., None])[0, ..., 0].T.sigmoid() for x in streams]

    matcher = load_matcher(str(file))
    assert sum(leaf.size for leaf in jax.tree.leaves(matcher.network)) == 2_242_051
    exact = port(
        lambda: CrossImageTransformer(NetworkConfig(), 1024, rngs=nnx.Rngs(0)), read_tensors(file), OFFICIAL, ""
    )
    for network, tolerance in ((exact, 1e-4), (matcher.network, 2e-2)):
        for flow, expected in zip(run(network, *inputs, None, (np.ones((3, 4), bool), ~hidden)), theirs, strict=True):
            assert_close(np.dstack([flow.field, flow.mask]), expected, tolerance)
    images = RNG.normal(size=(1, 32, 32, 3)).astype(np.float32)
    expected = oracles.channels_last(oracles.resnet(trunk, oracles.channels_first(images), 3))
    assert_close(run(load_resnet(file, stages=3), images)[-1], expected)
    assert matcher.features.backbone == str(file)


def test_sparse_nc_net_agrees_with_dense_convolutions():
    similarity = RNG.uniform(-0.6, 0.5, (4, 6, 5, 5)).astype(np.float32)
    network = SparseNcNet(rngs=nnx.Rngs(0))
    network.first[...] -= 0.04
    network.first_bias[...] += 0.1
    network.second_bias[...] -= 0.05
    flat = similarity.reshape(24, 25)
    times = (flat >= np.sort(flat, 1)[:, -10:-9]) * 1 + (flat >= np.sort(flat, 0)[-10:-9])
    kernels = [np.reshape(k, (16, 3, 3, 3, 3)) for k in (network.first[...].T, network.second[...])]

    def dense(values, present):
        hidden = [np.maximum(ndimage.correlate(values, k, mode="constant") + 0.1, 0) * present for k in kernels[0]]
        summed = sum(ndimage.correlate(h, k, mode="constant") for h, k in zip(hidden, kernels[1], strict=True))
        return np.maximum(summed - 0.05, 0) * present

    both = np.maximum(flat * times, 0).reshape(4, 6, 5, 5), (times > 0).reshape(4, 6, 5, 5)
    expected = dense(*both) + dense(*(x.transpose(2, 3, 0, 1) for x in both)).transpose(2, 3, 0, 1)
    assert_close(jax.jit(SparseNcNet.consensus)(network, similarity), expected)


def test_sampling_agrees_with_pytorch():
    values, points = features(5, 7, 2), RNG.uniform(-0.2, 1.2, (6, 6, 2)).astype(np.float32)
    theirs = functional.grid_sample(
        oracles.channels_first(values[None]), torch.tensor(2 * points[None] - 1), align_corners=False
    )
    assert_close(sample(values, points), oracles.channels_last(theirs))


@pytest.mark.parametrize(("masks", "cosine"), [(True, True), (False, True), (True, False)])
def test_the_score_counts_each_target_patch_once(masks, cosine):
    query, target, weight = features(6, 6, 3), features(3, 4, 3), RNG.random((6, 6), np.float32)
    forth, back = (Flow(RNG.random(s, np.float32), RNG.random((*s, 2), np.float32)) for s in ((6, 6), (3, 4)))
    moved, best = np.asarray(sample(back.mask, forth.field)), {}
    for patch in np.ndindex(6, 6):
        column, row = np.floor(forth.field[patch] * (4, 3)).astype(int)
        term = (
            weight[patch]
            * (forth.mask[patch] * moved[patch] if masks else 1)
            * (query[patch] @ target[row, column] if cosine else 1)
        )
        best[row, column] = max(term, best.get((row, column), 0))
    score = pair_score(jnp.asarray(query), jnp.asarray(target), forth, back, weight, ScoreConfig(masks, cosine))
    assert score == pytest.approx(sum(best.values()) / 36, 1e-5)


def test_a_query_that_finds_itself_keeps_its_region():
    itself, region = Flow(jnp.ones((4, 4)), patch_centres(4, 4)), np.eye(4, dtype=np.float32)
    np.testing.assert_allclose(query_weight(itself, itself, region), region, atol=1e-6)
    assert not query_weight(itself, itself._replace(mask=jnp.zeros((4, 4))), region).any()
