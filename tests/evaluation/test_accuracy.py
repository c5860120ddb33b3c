import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.evaluation.ranking import accuracy, calibration_error, most_confused


@given(st.integers(0, 999), st.booleans())
def test_accuracy_agrees_with_pytorchs_top_k(seed, subset):
    rng = np.random.default_rng(seed)
    logits, labels = rng.normal(size=(80, 12)), np.concatenate([np.arange(7), rng.integers(7, size=73)])
    best = torch.tensor(logits[:, :7] if subset else logits).topk(5).indices.numpy()
    hits = [(best[:, :k] == labels[:, None]).any(1) for k in (1, 5)]
    expected = [h.mean() for h in hits] + [np.mean([h[labels == c].mean() for c in range(7)]) for h in hits]
    assert accuracy(logits, labels, subset) == pytest.approx(100 * np.array(expected))


def test_unread_sketches_and_ties_are_wrong_and_confusions_are_counted():
    logits = np.array([[np.nan, np.nan], [1, 1], [0, 1], [0, 1], [0, 1]])
    labels = np.array([0, 0, 0, 0, 1])
    assert accuracy(logits, labels) == (20, 80, 50, 87.5)
    assert most_confused(logits, labels, ["cat", "dog"]) == [("cat", "dog", 2)]


def test_calibration_error_is_the_gap_between_confidence_and_hits():
    logits = np.log([[0.9, 0.1]] * 10 + [[0.4, 0.6]] * 5 + [[np.nan, np.nan]])
    labels = np.array([0] * 7 + [1] * 3 + [1] * 4 + [0] * 2)
    assert calibration_error(logits, labels) == pytest.approx((10 * 0.2 + 5 * 0.2) / 15)
