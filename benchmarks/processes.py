"""Times whole processes, from start to exit."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def measure(*arguments: object) -> Cost:
    """Runs Python with these arguments. Call it from a small process: a child starts with its parent's peak."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return Cost(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024))


def segment(images: Path, preset: str, out: Path | None = None, *options: str) -> Cost:
    """Always into an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        return measure("-m", "cbnc_jax", "segment", images, "--out", out or scratch, "--preset", preset, *options)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In another process, so that this one stays small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def link_all(folder: Path, files: Iterable[tuple[str, Path]]) -> Path:
    for name, target in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target.resolve())
    return folder
