"""Every configuration of the papers takes a few steps, on small folders and random weights in the published layouts."""

import contextlib
import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from cbnc_jax import Matcher, SketchClassifier
from cbnc_jax.features.settings import DINO_S8
from tests.helpers import finish, save, start
from tests.models import published
from tests.models.oracles import random_resnet
from tests.sketch import drawings
from tests.train.commands import TRAIN
from train.command import CONFIGS, parse
from train.sketch.settings import SketchTraining

pytestmark = pytest.mark.slow

SKETCH_CONFIGS = sorted(file.stem for file in CONFIGS.iterdir() if "IM4SKETCH" in file.read_text())
CLASSES = ("cup", "tea cup")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The working folder. A model's name on the hub is looked for as a folder first."""
    home, resnet = tmp_path_factory.mktemp("home"), random_resnet((1, 1, 1, 1))
    torch.save(published.random_hed(), home / "network-bsds500.pytorch")
    torch.save(published.random_bdcn(), home / "bdcn_pretrained_on_bsds500.pth")
    torch.save(
        {"state_dict": {f"module.encoder_q.{k}": v for k, v in resnet.items()}}, home / "moco_v2_800ep_pretrain.pth.tar"
    )
    published.write_forest(home / "model.yml.gz")
    published.write_adain(home / "adain")
    published.write_dino_s8(home / DINO_S8)
    published.write_model(home / "timm/resnet101.tv_in1k", resnet, "{}")
    return home


@pytest.mark.parametrize("name", SKETCH_CONFIGS)
def test_a_sketch_configuration_runs(home, scenes, tmp_path, name):
    config = parse("sketch", "", SketchTraining, ["--config", name])[0]
    for number, source in enumerate((*config.photos, *config.validation, *config.sketches)):
        listed, lines = tmp_path / source, []
        for label, copy in np.ndindex(2, 2 if source == config.photos[0] else 1):
            scene, path = scenes[2 * label + copy], f"{number}/{label}/{copy}.png"
            save(listed.parent / path, ~drawings.strokes() if source in config.sketches else scene.pixels)
            save(tmp_path / "amir_masks" / path, scene.cup * np.uint8(255))
            lines.append(f"{path} {CLASSES[label]}\n")
        listed.write_text("".join(lines))
    options = ["--edges.size", 32, "--network.size", 32, "--loop.batch_size", 2, "--epochs", 1]
    options += [] if hasattr(cv2, "ximgproc") else ["--edges.detectors", "[bdcn,hed,gradient]"]
    finish(
        start(
            *TRAIN["sketch"], "--config", name, "--data", tmp_path, "--out", run := tmp_path / "run", *options, cwd=home
        ),
        timeout=400,
    )
    scores = json.loads((run / "scores.json").read_text())
    assert (scores["sketches"]["count"], scores["photos"]["failed"]) == (2 * len(config.sketches), 0)
    assert "validation" in scores
    assert sorted(SketchClassifier(run)([~drawings.strokes()])[0].labels) == [*CLASSES]


def test_both_stages_of_segswap_run(home, scenes):
    images, annotations = [], []
    for number, scene in enumerate(scenes):
        save(home / "train2017" / (file := f"{number:012}.jpg"), scene.pixels)
        outline = max(
            cv2.findContours(scene.cup.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len
        )
        images.append({"id": number, "file_name": file, "height": scene.cup.shape[0], "width": scene.cup.shape[1]})
        facts = {"id": number, "image_id": number, "category_id": number, "iscrowd": 0, "area": int(scene.cup.sum())}
        annotations.append(facts | {"segmentation": [outline.ravel().tolist()]})
    categories = [{"id": number, "name": str(number)} for number in range(len(scenes))]
    (home / "instances_train2017.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    shutil.copytree(home / "train2017", home / "Brueghel/Image")
    # AdaIN takes seconds an image, so few are restyled.
    shared = ["--data", "train2017", "--pairs.count", 6, "--pairs.restyle", 0.15, "--steps", 2]
    shared += ["--loop.batch_size", 2, "--loss.negatives", 1]
    finish(
        start(*TRAIN["segswap"], "--config", "segswap_stage1", *shared, "--features.size", 96, cwd=home), timeout=400
    )
    mining = ["--mining.pool", 4, "--mining.fewest", 0]
    messages = finish(start(*TRAIN["segswap"], "--config", "segswap_stage2", *shared, *mining, cwd=home), timeout=400)[
        1
    ]
    assert "Mining" in messages
    with contextlib.chdir(home):
        first, second = (
            Matcher(f"runs/segswap_stage{n}")(scenes[0].pixels, scenes[1].pixels).forth.mask for n in (1, 2)
        )
    assert first.shape == (6, 6)
    assert 0 < np.abs(first - second).max() < 1
