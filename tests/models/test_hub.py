import http.server
import sys
import threading

import pytest

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.features.settings import DINOV2_SMALL
from cbnc_jax.models import hub
from tests.helpers import CBNC, finish, start


def test_a_cached_model_makes_no_request(tmp_path):
    requests = []

    class Counter(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    def locate(name):
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        env |= {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "0"}
        env |= {"HF_HUB_ETAG_TIMEOUT": str(10**9)}  # Even so, a request must go out.
        return start(sys.executable, "-c", f"from cbnc_jax.models import hub; hub.locate('{name}')", env=env)

    cache = hub.locate(DINOV2_SMALL).weights.parents[3]
    with http.server.HTTPServer(("127.0.0.1", 0), Counter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        finish(locate(DINOV2_SMALL))
        assert requests == []
        finish(locate("nobody/nothing"), status=1)
        assert requests
        server.shutdown()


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
