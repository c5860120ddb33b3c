import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

from cbnc_jax import Matcher
from cbnc_jax.segswap.fields import Flow
from cbnc_jax.segswap.matching.checkpoints import build_matcher
from cbnc_jax.segswap.settings import DescriptorConfig, NetworkConfig
from tests.helpers import finish, save, start
from tests.train.commands import TRAIN
from train.segswap.loss import PairBatch, matching_loss
from train.segswap.pairs import TrainingPair
from train.segswap.settings import LossConfig

RNG = np.random.default_rng(0)
TRUTHS = [
    Flow(np.minimum(2 * RNG.random((5, 4, 4), np.float32), 1), RNG.random((5, 4, 4, 2), np.float32)) for _ in "ab"
]
PAIRS = TrainingPair(*RNG.normal(size=(2, 5, 4, 4, 3)).astype(np.float32), *TRUTHS, np.arange(10).reshape(5, 2))


def stand_in(a, b, key, visible):
    return tuple(Flow(x[..., 2], x[..., :2]) for x in map(jax.nn.sigmoid, (a + b, a - b)))


def loss(network=stand_in, pairs=PAIRS, **settings):
    return matching_loss(LossConfig(**settings), network, PairBatch(pairs), jax.random.key(0))[0]


def test_the_loss_agrees_with_pytorch():
    a, b = torch.tensor(PAIRS.a), torch.tensor(PAIRS.b)
    outputs = [[(a + sign * b.roll(-shift, 0)).sigmoid() for sign in (1, -1)] for shift in range(4)]
    masks, fields = ([torch.tensor(truth[part]) for truth in TRUTHS] for part in (0, 1))
    moved = [
        functional.grid_sample(other[:, None, ..., 2], 2 * own[..., :2] - 1, align_corners=False)[:, 0]
        for own, other in (outputs[0], outputs[0][::-1])
    ]
    predicted = torch.cat([*moved, *(x[..., 2] for both in outputs for x in both)])
    assert len(predicted) == 50
    expected = functional.binary_cross_entropy(predicted, torch.cat([*masks, *masks, torch.zeros(30, 4, 4)]))
    errors = (torch.cat(outputs[0])[..., :2] - torch.cat(fields)).abs()[torch.cat(masks) == 1]
    assert loss() == pytest.approx(float(expected + 8 * errors.mean()), 1e-5)


def test_a_mismatched_pair_with_the_same_source_is_no_negative():
    assert loss(pairs=PAIRS._replace(photos=np.zeros((5, 2), int))) == pytest.approx(float(loss(negatives=0)), 1e-6)
    assert loss() != pytest.approx(float(loss(negatives=0)), 1e-3)


@pytest.mark.parametrize(
    ("network", "terms"),
    [
        (NetworkConfig("ncnet"), ("weak",)),
        (NetworkConfig(layers=("cross", "self"), positions=(), width=8), ("transported",)),
    ],
)
@pytest.mark.slow
def test_a_step_against_the_gradient_lowers_an_ablations_loss(network, terms):
    model = build_matcher(network, DescriptorConfig(precision="float32"), 3)
    pairs = PAIRS._replace(a=0.3 * PAIRS.a, b=0.3 * PAIRS.a)
    objective = jax.jit(jax.value_and_grad(functools.partial(loss, pairs=pairs, terms=terms, negatives=1)))
    before, gradients = objective(model)
    assert objective(jax.tree.map(lambda weight, slope: weight - 1e-3 * jnp.sign(slope), model, gradients))[0] < before


@pytest.mark.slow
def test_both_stages_run_from_unlabelled_photos(tmp_path, photos):
    for number, photo in enumerate(photos):
        save(tmp_path / f"photos/{number}.png", photo)
    shared = [*TRAIN["segswap"], "--data", tmp_path / "photos", "--out", tmp_path / "run"]
    shared += ["--pairs.count", 12, "--pairs.cache", "true", "--loop.batch_size", 2, "--loss.negatives", 1]
    finish(start(*shared, "--steps", 3, "--features.size", 112, "--network.width", 8, "--network.layers", "[cross]"))
    first = (tmp_path / "run/matcher.safetensors").replace(tmp_path / "first.safetensors")
    mining = [
        "--mining.pool",
        6,
        "--mining.fewest",
        0,
        "--mining.steps",
        8,
        "--loop.learning_rate",
        0.02,
        "--loop.warm_up",
        0,
    ]
    messages = finish(start(*shared, "--start_from", first, "--steps", 16, *mining))[1]
    assert "Up to date already" in messages
    assert "Mining" in messages
    before, after = (Matcher(str(path))(*photos[:2]).forth.mask for path in (first, tmp_path / "run"))
    assert after.shape == (8, 8)
    assert after.mean() < 0.7 * before.mean()
