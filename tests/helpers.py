import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import skimage
from PIL import Image, ImageCms

CBNC = [sys.executable, "-m", "cbnc_jax"]
FOUR_DEVICES = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}


def iou(a, b):
    a, b = np.asarray(a, bool), np.asarray(b, bool)
    return (a & b).sum() / (a | b).sum()


def assert_close(ours, theirs, tolerance=1e-4):
    ours, theirs = np.asarray(ours).ravel(), np.asarray(theirs).ravel()
    assert np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < tolerance


def exported(program, row, platform):
    """The program for rows like `row`, lowered for a platform that need not be present."""
    return jax.export.export(program._compiled, platforms=[platform])(program._weights, program.devices.gather([row]))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def views(photo, count):
    return [np.ascontiguousarray(photo[9 * n :, 13 * n :][:, :: (-1) ** n]) for n in range(count)]


def adobe_rgb(pixels):
    """The same colours in Adobe RGB, and that profile."""
    with Image.open(Path(skimage.__file__).parent / "data/rocket.jpg") as rocket:
        profile = rocket.info["icc_profile"]
    srgb = ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(Image.fromarray(pixels), srgb, io.BytesIO(profile))), profile


def load(path):
    with Image.open(path) as image:
        return np.asarray(image)


def rows(out):
    return {row["path"]: row for row in map(json.loads, (out / "results.jsonl").read_text().splitlines())}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible(out):
    return {name: content for name, content in contents(out).items() if not name.startswith(".cbnc")}


def cbnc(*arguments):
    from cbnc_jax.cli import main

    return main([*map(str, arguments)])


def start(*command, env=None, cwd=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A background job ignores Ctrl-C, and its children would inherit that. A handler is not inherited.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen([*map(str, command)], env=os.environ | (env or {}), text=True, cwd=cwd, **pipes)
    finally:
        signal.signal(signal.SIGINT, before)


def finish(process, status=0, timeout=200):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    return stdout, stderr
