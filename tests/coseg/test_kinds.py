import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

from cbnc_jax.coseg import kinds


def heap(sizes, seed=0):
    """Photos of one kind have a cosine of about 0.6."""
    random, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    gists = random.normal(size=(len(sizes), 256))[truth] + 0.8 * random.normal(size=(len(truth), 256))
    return np.float32(gists / np.linalg.norm(gists, axis=1, keepdims=True)), truth


@given(st.lists(st.integers(4, 40), min_size=1, max_size=8), st.integers(0, 99))
def test_the_kinds_are_found_commonest_first_and_a_stray_fits_none(sizes, seed):
    gists, truth = heap([*sizes, 1], seed)
    found = kinds.find_kinds(gists)
    assert normalized_mutual_info_score(truth, found) > 0.999
    assert np.bincount(found).tolist() == [1, *sorted(sizes, reverse=True)]


def test_a_kind_that_the_first_sample_misses_is_found(monkeypatch):
    monkeypatch.setattr(kinds, "_SAMPLE", 40)
    gists, truth = heap([900, 600, 12])
    assert normalized_mutual_info_score(truth, kinds.find_kinds(gists)) > 0.999


def test_earlier_kinds_keep_their_numbers():
    earlier, found = np.array([[2, 2, 2, 0, 0, 0, 0, 1, 0], [1, 1, 2, 1, 3, 3, 3, 0, 0]])
    assert kinds.continued(earlier, found, highest=5).tolist() == [2, 2, 2, 2, 6, 6, 6, 1, 0]


def test_only_large_and_distinct_kinds_make_a_group_mixed():
    assert kinds.is_mixed(heap([6, 5, 5])[0])
    assert not kinds.is_mixed(heap([30, 3, 1, 1])[0])
