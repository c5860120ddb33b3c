import pytest

from tests.helpers import finish, start
from tests.train.commands import SKETCH


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The demo, shortened. In a process of its own, so that TensorFlow and PyTorch never meet."""
    run = tmp_path_factory.mktemp("demo")
    finish(start(*SKETCH, "--out", run), timeout=280)
    return run
