import socket

import pytest

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.features.settings import DINOV2_SMALL
from cbnc_jax.models import hub
from tests.helpers import CBNC, finish, start


def test_a_cached_model_needs_no_network(monkeypatch):
    cached = hub.locate(DINOV2_SMALL)
    monkeypatch.setattr(socket.socket, "send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("ssl.SSLSocket.send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("used the network"))
    assert hub.locate(DINOV2_SMALL) == cached


def test_weights_with_another_checksum_are_refused(monkeypatch):
    monkeypatch.setitem(hub.PINNED, DINOV2_SMALL, (hub.PINNED[DINOV2_SMALL][0], "0" * 64))
    with pytest.raises(CbncError, match="wrong checksum"):
        hub.locate(DINOV2_SMALL)


def test_a_folder_without_weights_names_the_file(tmp_path):
    with pytest.raises(UsageError, match=r"model\.safetensors: no such file"):
        hub.locate(str(tmp_path))


def test_no_network_and_no_cache_is_one_line(folder, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    _, stderr = finish(start(*CBNC, "segment", folder, "--out", tmp_path / "out", env=offline), status=1)
    assert stderr.count("\n") == 1
    assert f"{DINOV2_SMALL}: not cached" in stderr
