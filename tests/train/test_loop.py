import itertools
import socket
import sys

import jax
import numpy as np
import pytest

from cbnc_jax.errors import CbncError
from tests.helpers import FOUR_DEVICES, contents, finish, start
from tests.train import toy
from train.batches import batch_maker
from train.loop import learning_rate
from train.settings import LoopConfig

TOY = [sys.executable, "-m", "tests.train.toy"]


def finished(out):
    trainer = toy.trainer(out)
    trainer.run(toy.batches(trainer.step))
    return trainer


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("whole"))


def test_it_learns_plots_and_leaves_frozen_weights(whole):
    batch, key = next(toy.batches(0)), jax.random.key(0)
    assert toy.loss(whole.model, batch, key)[0] < 0.3 * toy.loss(toy.Toy(), batch, key)[0]
    np.testing.assert_array_equal(whole.model.frozen.kernel[...], toy.Toy().frozen.kernel[...])
    assert whole.model.head.kernel.dtype == "bfloat16"
    assert whole.model.body.mean[...].any()
    (events,) = whole.folder.glob("events.out.tfevents.*")
    assert events.read_bytes().count(b"learning_rate") == toy.STEPS


def test_an_interrupted_run_resumes_to_the_same_bits(whole, tmp_path):
    def interrupted():
        yield from itertools.islice(toy.batches(0), 13)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toy.trainer(tmp_path).run(interrupted())
    assert toy.trainer(tmp_path).step == 10
    np.testing.assert_array_equal(toy.weights(finished(tmp_path).model), toy.weights(whole.model))


def test_other_inputs_start_afresh_and_keep_the_earlier_run(whole):
    before = contents(whole.folder)
    assert toy.trainer(whole.folder.parent.parent, "other photos").step == 0
    assert contents(whole.folder) == before


@pytest.mark.parametrize("bad", [12, 15])
def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(tmp_path, bad):
    spoilt = ((x * (np.nan if step == bad else 1), y) for step, (x, y) in enumerate(toy.batches(0), 1))
    with pytest.raises(CbncError, match=f"step {bad}: .* not finite, and the checkpoint of step 10 is kept"):
        toy.trainer(tmp_path).run(spoilt)
    resumed = toy.trainer(tmp_path)
    assert resumed.step == 10
    assert np.isfinite(toy.weights(resumed.model)).all()


@pytest.mark.slow
def test_a_checkpoint_that_cannot_be_written_is_one_line_and_keeps_the_last(tmp_path):
    script = """
import resource, sys
from cbnc_jax.cli import run_command
from tests.train import toy

(trainer := toy.trainer(sys.argv[1])).run(toy.batches(0), 5)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
sys.exit(run_command(lambda _: trainer.run(toy.batches(5)), []))
"""
    messages = finish(start(sys.executable, "-c", script, tmp_path), status=1)[1]
    (line,) = (line for line in messages.splitlines() if not line.startswith("Training"))
    assert "File too large" in line
    assert toy.trainer(tmp_path).step == 5


@pytest.mark.slow
def test_a_checkpoint_of_four_devices_resumes_on_one(whole, tmp_path):
    assert finish(start(*TOY, tmp_path, 15, env=FOUR_DEVICES))[0].split()[0] == "4"
    assert toy.trainer(tmp_path).step == 15
    np.testing.assert_allclose(toy.weights(finished(tmp_path).model), toy.weights(whole.model), atol=0.02)


@pytest.mark.slow
def test_two_processes_train_as_one(whole, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [start(*TOY, tmp_path, 20, address, number, env={"JAX_PLATFORMS": "cpu"}) for number in (0, 1)]
    first, second = (finish(process)[0].split()[-2:] for process in processes)
    assert first == second
    assert first[0] == "2"
    assert toy.trainer(tmp_path).step == 20
    np.testing.assert_allclose(toy.weights(finished(tmp_path).model), toy.weights(whole.model), atol=0.02)


def test_each_epoch_visits_every_sample_once_in_a_new_order():
    seen = np.concatenate([batch_maker(lambda index, rng: index, 20, toy.CONFIG)(step) for step in range(5)])
    assert sorted(seen[:20]) == sorted(seen[20:]) == list(range(20))
    assert seen[:20].tolist() != seen[20:].tolist()


def test_the_papers_schedule():
    schedule = learning_rate(LoopConfig(drop_at=(1 / 3, 2 / 3), warm_up=3), 300)
    rates = [float(schedule(step)) for step in (0, 3, 99, 100, 199, 200)]
    assert rates == pytest.approx([2.5e-5, 1e-4, 1e-4, 1e-5, 1e-5, 1e-6])
