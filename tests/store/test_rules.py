"""Every command that writes keeps the store's four rules, whatever happens to its photos, its outputs and its disk."""

import contextlib
import errno
import functools
import io
import itertools
import json
import os
import random
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
import pytest
import scipy.io
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import cbnc_jax
from cbnc_jax import load_class_models
from cbnc_jax.batch import demo, lost
from cbnc_jax.batch.scenes import Scene
from cbnc_jax.cli import main, run_command
from cbnc_jax.coseg import pipeline
from cbnc_jax.features.settings import FeatureConfig
from cbnc_jax.segswap.synthesis import segments as lost_method
from tests import tiny
from tests.helpers import contents, load, rows, save
from train.command import train
from train.edges.settings import EdgeTraining
from train.segswap.settings import SegSwapTraining
from train.sketch.settings import SketchTraining

TRAINERS = {"sketch": SketchTraining, "segswap": SegSwapTraining, "edges": EdgeTraining}
NAMES = [f"{group}/{name}" for group in "ab" for name in ("0.png", "1.png", "1.bmp", "2.png")]
FAULTS = list(itertools.product(["kill", "kill", "full disk", "one bad write"], range(40)))
# Hypothesis draws seeds, since its own choices favour the smallest values, which so few steps would never leave.
SEEDS = st.integers(0, 2**32)
# A result's successor may lack these: an empty mask has no cut-out, and a cluster's rank may change.
OPTIONAL = ("cutouts", "clusters", "report", "features")


def commands(vit):
    """Each one's arguments, the options of its first run, and a change of settings with its place in the manifest."""
    coseg, match = tiny.coseg_options(vit), tiny.match_options(vit)
    reach, seed = ("--geometric.reach", 3.0, "geometric.reach"), ("--loop.seed", 5, "loop.seed")
    sketch = ["--photos", "[photos]", "--sketches", "[]", "--masks", "none", "--network.backbone", vit]
    sketch += ["--network.size", 32, "--edges.detectors", "[gradient,regions,lines]", "--edges.size", 32]
    return {
        "segment": ("photos --out out", [*coseg, "--export", "cutouts", "coco"], ("--cut.gain", 5.0, "cut.gain")),
        "fit": ("photos --out out/models.safetensors", coseg, None),
        "edges": ("photos --out out", tiny.EDGE_OPTIONS, ("--size", 48, "size")),
        "lost": ("photos --out out", ["--coarse"], None),
        "match": ("photos/a/0.png photos/b/0.png --out out", match, reach),
        "retrieve": ("photos/a photos --out out/found.jsonl", match, reach),
        "discover": ("photos --out out", match, ("--discovery.sigma", 2.0, "discovery.sigma")),
        "demo": ("--out out", ["--preset", "fast"], None),
        "train.sketch": ("--out out", sketch, seed),
        "train.segswap": (
            "--out out",
            ["--data", "photos", *match, "--network.width", 8, "--pairs.poisson", "false"],
            seed,
        ),
        "train.edges": ("--out out", ["--data", "bsds", "--splits", "[train]"], seed),
    }


class Killed(BaseException):
    pass


@contextlib.contextmanager
def failing(fault, survives):
    """After that many changes to the disk, a killed process makes no more, and a full disk takes no more bytes."""
    counter = itertools.count()

    def guarded(operation):
        def call(path, *arguments, **options):
            opens = operation.__name__ == "open"
            mode = options.get("mode", arguments[0] if arguments else "r") if opens else ""
            is_ours = not isinstance(path, int) and "out" in Path(os.fsdecode(path)).parts[:1]
            if is_ours and (not opens or mode[0] in "wa") and (count := next(counter)) >= survives:
                if count == survives and opens:
                    with operation(path, mode) as stream:
                        stream.write(b'\n["cut sh')
                if fault == "kill":
                    raise Killed
                if (opens and fault == "full disk") or count == survives:
                    raise OSError(errno.ENOSPC if fault == "full disk" else errno.EIO, "the write failed")
            return operation(path, *arguments, **options)

        return call

    with (
        mock.patch("builtins.open", opening := guarded(open)),
        mock.patch("io.open", opening),  # That of `Path`.
        mock.patch.multiple(os, replace=guarded(os.replace), unlink=guarded(os.unlink)),
    ):
        yield


def results():
    hidden = {".cbnc", "manifest.json"}
    found = contents(Path("out")).items()
    return {name: data for name, data in found if not hidden & {*Path(name).parts} and not name.endswith(".tmp")}


class Folder(RuleBasedStateMachine):
    def __init__(self, command, arguments, first_options, change):
        super().__init__()
        self.command, self.arguments, self.first_options, self.change = (
            command,
            arguments.split(),
            first_options,
            change,
        )
        self.stack = contextlib.ExitStack()
        self.stack.enter_context(contextlib.chdir(self.stack.enter_context(tempfile.TemporaryDirectory())))
        self.theirs, self.drawn, self.seeds, self.is_changed = {}, set(), itertools.count(), False
        for name in ("a/0.png", "a/1.png", "b/0.png", "b/1.png"):
            self.save_photo(name)
        save(Path("bsds/images/train/0.png"), tiny.photo(0))
        Path("bsds/groundTruth/train").mkdir(parents=True)
        drawn = np.array([[{"Boundaries": np.eye(64, 80)}]], object)
        scipy.io.savemat("bsds/groundTruth/train/0.mat", {"groundTruth": drawn})

    def teardown(self):
        self.stack.close()

    @initialize(seed=SEEDS)
    def first_run(self, seed):
        self.random = random.Random(seed)
        if self.random.random() < 0.5:
            self.run(self.first_options, self.random.choice(FAULTS))
        assert self.run(self.first_options) == 0

    @rule(seed=SEEDS)
    def disturb_and_run(self, seed):
        self.random.seed(seed + self.random.getrandbits(32))
        pick, chance = self.random.choice, self.random.random
        if chance() < 0.4:
            self.save_photo(pick(NAMES))
        if chance() < 0.4:
            self.lose_photo(pick(NAMES), pick(NAMES), pick(["remove", "rename", "damage", "out of reach"]))
        if chance() < 0.6:
            self.touch_output(pick(range(999)), pick(["correct", "correct", "edit", "remove", "rename"]))
        if chance() < 0.5:
            self.run_and_fail(pick(FAULTS), chance() < 0.5)
        if chance() < 0.2:
            self.run_wrongly(pick(["--no-such-flag", "--device=tpu", "--config=missing.yaml"]))
        self.run_to_the_end(chance() < 0.25, chance() < 0.3)

    def save_photo(self, name):
        Path("photos", name).unlink(missing_ok=True)
        save(Path("photos", name), tiny.photo(next(self.seeds)))

    def lose_photo(self, name, other, how):
        if (photo := Path("photos", name)).is_file():
            photo.rename(Path("photos", other)) if how == "rename" else photo.unlink()
            if how == "damage":
                photo.write_text("damaged")
            if how == "out of reach":
                photo.symlink_to("nowhere")

    def touch_output(self, choice, how):
        names = [name for name in sorted(results()) if "features" not in name and "models" not in name]
        masks = [name for name in names if name.startswith(("masks/", "edges/", "mask_")) and name.endswith(".png")]
        if not (names := masks if how == "correct" else names):
            return
        name = names[choice % len(names)]
        file = Path("out", name)
        self.theirs.pop(name, None)
        if how == "remove":
            file.unlink()
        elif how == "rename":
            self.theirs[f"{name}.old"] = file.rename(f"{file}.old").read_bytes()
        else:
            if name in masks:
                save(file, np.pad(np.full((20, 30), 255, np.uint8), [(choice % 44, 44 - choice % 44), (10, 40)]))
            else:
                file.write_bytes(file.read_bytes() + b"\n")
            self.theirs[name] = file.read_bytes()
            self.drawn.add(self.theirs[name])

    def run_and_fail(self, fault, changed):
        if changed and self.change:
            self.is_changed = None  # Remembered or not, as far as the run got.
        self.run(self.change[:2] if changed and self.change else [], fault)

    def run_wrongly(self, option):
        status = self.run([option])
        assert status == 2 or option == "--device=tpu"  # A run with nothing to do needs no device.

    def run_to_the_end(self, prune, changed):
        options = ["--prune"] * (prune and self.command not in ("match", "retrieve", "demo"))
        options += self.change[:2] if changed and self.change else []
        status = self.run(options)
        if status == 2 or "cbnc:" in self.said:
            for name in [name for name in self.theirs if f"{name}: was edited" in self.said]:  # As the refusal advises.
                self.theirs[f"{name}.old"] = Path("out", name).replace(f"out/{name}.old").read_bytes()
                del self.theirs[name]
            return
        self.is_changed = changed or self.is_changed
        self.check_results(prune)
        before = results()
        assert self.run([]) == status
        assert results() == before
        self.check_settings()

    def run(self, options, fault=None):
        """Checks the first three rules."""
        everything, before, models = (sorted(Path().rglob("*")), contents(Path())), results(), self.models()
        owners = self.owners()
        words = [*map(str, [*self.arguments, *options])]
        with (
            failing(*fault) if fault else contextlib.nullcontext(),
            contextlib.redirect_stderr(said := io.StringIO()),
            contextlib.suppress(Killed),
        ):
            status, (_, _, trainer) = None, self.command.partition(".")
            call = functools.partial(train, trainer, "", TRAINERS.get(trainer))
            status = run_command(call, words) if trainer else main([self.command, *words])
        self.said, after = said.getvalue(), results()

        assert {name: after.get(name) for name in self.theirs} == self.theirs
        if status == 2:
            assert (sorted(Path().rglob("*")), contents(Path())) == everything
        gone = {name for name, photo in owners.items() if not Path("photos", photo).is_symlink()}
        gone -= {name for name, photo in owners.items() if Path("photos", photo).exists()}
        if "--prune" not in options:
            assert not {name for name in before.keys() - after.keys() if not {*Path(name).parts} & {*OPTIONAL}}
            set_aside = {(re.sub(r"earlier-\w*/", "", name), content) for name, content in after.items()}
            assert {(name, before[name]) for name in gone} <= after.items() | set_aside
            assert models <= self.models()
        elif self.command != "fit":
            assert not {name for name in before.keys() - after.keys() - gone if name in owners and "masks/" in name}
        for name in after.keys() - self.theirs.keys():
            if name.endswith((".png", ".jpg", ".bmp")):
                load(Path("out", name))
            elif name.endswith(".jsonl"):
                [json.loads(line) for line in after[name].splitlines()]
        return status

    def owners(self):
        """The photo of each file that is named after one, where the name leaves no doubt."""
        named = {name: "/".join(Path(name).parts[-2:]) for name in results() if Path(name).parent.name in ("a", "b")}
        return {
            name: photo
            for name, stem in named.items()
            if (photo := stem.rpartition(".")[0] + ".png")[-5] in "02" and self.command != "demo" and ".old" not in name
        }

    def models(self):
        file = Path("out/models.safetensors")
        return set(load_class_models(file).models) if file.exists() else set()

    def check_results(self, prune):
        """Each photo has the result of a fresh run, or else its correction, which the exports follow."""
        if self.command not in ("segment", "edges", "lost"):
            return
        found, field = rows(Path("out")), "edges" if self.command == "edges" else "mask"
        listed = {path.relative_to("photos").as_posix() for path in Path("photos").glob("*/*")}
        assert listed <= found.keys()
        for path in found.keys() - listed:
            assert not prune
            assert found[path]["missing"]
            assert path in self.said
        corrected = (row[field] for row in found.values() if row["source"] == "user")
        assert all(Path("out", file).read_bytes() in self.drawn for file in corrected)
        for row in (row for row in found.values() if row[field] in self.theirs and "error" not in row):
            assert (row["status"], row["source"]) == ("ok", "user")
            cutout = row[field].replace("masks/", "cutouts/")
            if self.command == "segment" and cutout not in self.theirs and "missing" not in row:
                np.testing.assert_array_equal(load(Path("out", cutout))[..., 3], load(Path("out", row[field])))
        if self.is_changed is None or any(Path("photos", path).is_symlink() for path in listed):
            return
        options = [*self.first_options, *(self.change[:2] if self.is_changed and self.change else [])]
        shutil.rmtree("fresh", ignore_errors=True)
        for path in (path for path in listed if found[path]["source"] == "user"):  # They teach their groups.
            save(Path("fresh", found[path][field]), load(Path("out", found[path][field])))
        main([self.command, "photos", "--out", "fresh", *map(str, options)])
        for path, row in rows(Path("fresh")).items():
            if found[path]["source"] == "model" and "your correction" not in found[path].get("error", ""):
                assert found[path]["status"] == row["status"]
                assert (
                    not row[field]
                    or Path("out", found[path][field]).read_bytes() == Path("fresh", row[field]).read_bytes()
                )
        shutil.rmtree("fresh")

    def check_settings(self):
        if self.command in ("segment", "edges", "lost"):
            assert "Made 0, redid 0" in self.said
        if self.change and self.is_changed is not None:
            settings = json.loads(next(Path("out").rglob("manifest.json")).read_text())["settings"]
            value = functools.reduce(dict.get, self.change[2].split("."), settings)
            assert (value == self.change[1]) == self.is_changed


class Untrained:
    """Stands in for the loop, whose checkpoints have tests of their own."""

    def __init__(self, model, *_):
        self.model, self.step = model, 10**9

    def run(self, batches):
        pass


@pytest.fixture
def quick(vit, monkeypatch):
    """Networks are tiny, and are built once for all runs."""
    features = FeatureConfig(str(vit), 64, "keys")
    small = cbnc_jax.load_config(
        "fast", {name[2:]: value for name, value in zip(*[iter(map(str, tiny.coseg_options(vit)))] * 2, strict=True)}
    )
    stages = functools.cache(lambda refine: lost_method.lost_stages(lost.local_devices(), refine))
    monkeypatch.setattr(pipeline, "Pipeline", functools.cache(pipeline.Pipeline))
    monkeypatch.setattr(cbnc_jax, "Matcher", functools.cache(cbnc_jax.Matcher))
    monkeypatch.setattr(cbnc_jax.coseg.cosegmenter, "preset_config", lambda preset: small)
    monkeypatch.setattr(cbnc_jax, "Cosegmenter", functools.cache(cbnc_jax.Cosegmenter))
    monkeypatch.setattr(lost_method, "FEATURES", features)
    monkeypatch.setattr(lost, "lost_stages", lambda devices, refine: stages(refine))
    monkeypatch.setattr(demo, "demo_scenes", lambda: [Scene(p, p[..., 0] > 200, None) for p in map(tiny.photo, (0, 1))])
    for trainer in ("sketch.fit", "segswap.run", "edges.run"):
        monkeypatch.setattr(f"train.{trainer}.Trainer", Untrained)


@pytest.mark.slow
def test_a_preview_is_remembered_and_a_foreign_file_of_a_stage_is_refused_first(vit, quick):
    arguments, options, _ = commands(vit)["train.sketch"]
    folder = Folder("train.sketch", arguments, options, None)
    with folder.stack:
        assert folder.run([*options, "--preview_only", "true"]) == folder.run([]) == 0
        assert Path("out/classifier.safetensors").exists()
        save(Path("out/segmentation/x.png"), tiny.photo(0)).rename("out/segmentation/report.html")
        assert folder.run(["--masks", "cbnc", "--epochs", 7]) == 2


@pytest.mark.parametrize(
    "command",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "edges")) for name in commands("")],
)
def test_the_four_rules_hold(command, vit, quick):
    examples, steps = (2, 5) if command.startswith("train") else (5, 10)
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=steps,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    run_state_machine_as_test(lambda: Folder(command, *commands(vit)[command]), settings=settings)
