"""How soon the review's server answers: a click, its group after it, and a folder of very many photos."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import link_all, measure
from cbnc_jax.store.journal import Journal, Record
from cbnc_jax.store.manifest import PRIVATE

Ask = Callable[..., Any]


@contextlib.contextmanager
def served(out: Path) -> Iterator[Ask]:
    command, start = [sys.executable, "-m", "cbnc_jax", "review", str(out), "--no-browser"], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        address, direct = (
            process.stdout.readline().strip(),
            urllib.request.build_opener(urllib.request.ProxyHandler({})),
        )
        print(f"The page is there after {time.perf_counter() - start:.1f} s")

        def ask(path: str, body: Any = None) -> Any:
            data = None if body is None else json.dumps(body).encode()
            with direct.open(urllib.request.Request(address + path, data, {"Content-Type": "application/json"})) as got:
                return json.load(got) if got.headers["Content-Type"] == "application/json" else got.read()

        try:
            yield ask
        finally:
            process.kill()


def seconds_until(ask: Ask, is_done: Callable[[Any], bool], start: float) -> float:
    while not is_done(ask("groups/0")):
        time.sleep(0.25)  # As often as the page asks.
    return time.perf_counter() - start


def clicks(ask: Ask, count: int) -> None:
    start, photos = time.perf_counter(), ask("groups/0", {})["photos"]
    print(f"Its first group is ready after {seconds_until(ask, lambda state: state['ready'], start):.1f} s")
    answers, follows = [], []
    for photo in photos[:count]:
        seconds_until(ask, lambda state: not state["pending"], start)
        start, point = time.perf_counter(), [photo["width"] // 2, photo["height"] // 2]
        answer = ask(f"photos/{photo['id']}/marks", {"mark": {"point": point, "adds": True}})
        ask(f"photos/{photo['id']}/{answer['mask']}/large.png")
        answers.append(time.perf_counter() - start)
        follows.append(seconds_until(ask, lambda state: state["pending"] <= 1, start))
    print(f"A click's mask: median {1000 * np.median(answers):.0f} ms, first {1000 * answers[0]:.0f} ms")
    print(f"Its group of {len(photos)}: median {np.median(follows):.1f} s, first {follows[0]:.1f} s")


def multiply(photos: Path, out: Path, copies: int) -> None:
    """Gives the one group, `0`, that many twins, with their masks and their records."""
    journal = Journal(out / PRIVATE, 0)
    records = [journal[name] for name in journal if name.startswith("0/")]
    for copy in range(1, copies):
        for folder in (photos, out / "masks"):
            (folder / str(copy)).mkdir()
            for file in (folder / "0").iterdir():
                os.link(file, folder / str(copy) / file.name, follow_symlinks=False)
        for record in records:
            text = json.dumps(record).replace('"0/', f'"{copy}/').replace("/0/", f"/{copy}/")
            journal.append(Record(*json.loads(text.replace('"group": "0"', f'"group": "{copy}"'))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", type=Path, help="a folder of 50 photos or more")
    parser.add_argument("--photos", type=int, default=100_000, help="in the large folder")
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        out, files = Path(scratch) / "out", sorted(given.group.iterdir())[:50]
        photos = link_all(Path(scratch) / "photos", ((f"0/{file.name}", file) for file in files))
        measure("-m", "cbnc_jax", "segment", photos, "--out", out, *options)
        with served(out) as ask:
            clicks(ask, 7)
            seconds_until(ask, lambda state: not state["pending"], 0)
        if given.photos:
            measure("-m", "cbnc_jax", "segment", photos, "--out", out)
            multiply(photos, out, given.photos // len(files))
            with served(out) as ask:
                start = time.perf_counter()
                count, photo = ask("groups")["photos"], ask("groups/0")["photos"][0]
                ask("verdicts", {"verdict": "approved", "photos": [photo]})
                print(f"{count} photos: the lists and an approval take {1000 * (time.perf_counter() - start):.0f} ms")
                ask("verdicts", {"verdict": None, "photos": [photo]})
                clicks(ask, 3)


if __name__ == "__main__":
    main()
