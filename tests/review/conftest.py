import contextlib
import os
import shutil
import signal

import pytest

from tests.helpers import CBNC, finish, start


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def reviewing():
    """Runs the command, and gives its address and its process."""

    @contextlib.contextmanager
    def run(out):
        process = start(*CBNC, "review", out, "--no-browser")
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield address, process
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
                finish(process)
        finally:
            process.kill()
            process.communicate()

    return run


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        # Playwright starts it without its background networking and its updates.
        browser = playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(120_000)
        yield page
        browser.close()
