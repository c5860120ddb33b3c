"""Random weights in the layouts of the published files that are not on huggingface.co."""

import gzip

import safetensors.torch
import torch
import yaml
from torch import nn

from cbnc_jax.features.settings import DINO_S16
from cbnc_jax.models import hub
from tests.models.oracles import random_conv

STAGES = [(3, 64, 2), (64, 128, 2), (128, 256, 3), (256, 512, 3), (512, 512, 3)]
HED_LAYERS = {"One": (0, 2), "Two": (1, 3), "Thr": (1, 3, 5), "Fou": (1, 3, 5), "Fiv": (1, 3, 5)}
BDCN_ENLARGERS = {2: ("2", 2, 1), 3: ("4", 4, 2), 4: ("8", 8, 4), 5: ("8_5", 8, 0)}  # Name, stride and offset.


def random_hed():
    torch.manual_seed(0)
    weights = random_conv("moduleCombine.0", 5, 1, 1, gain=0.01)
    for (name, layers), (inputs, width, _) in zip(HED_LAYERS.items(), STAGES, strict=True):
        weights |= random_conv(f"moduleScore{name}", width, 1, 1)
        for layer in layers:
            weights |= random_conv(f"moduleVgg{name}.{layer}", inputs if layer < 2 else width, width, 3)
    return weights


def random_bdcn():
    torch.manual_seed(0)
    weights = random_conv("fuse", 10, 1, 1)
    for s, (inputs, width, depth) in enumerate(STAGES, 1):
        for i in range(1, depth + 1):
            weights |= random_conv(f"features.conv{s}_{i}", inputs if i == 1 else width, width, 3)
            weights |= random_conv(f"msblock{s}_{i}.conv", width, 32, 3) | random_conv(f"conv{s}_{i}_down", 32, 21, 1)
            for n in (1, 2, 3):
                weights |= random_conv(f"msblock{s}_{i}.conv{n}", 32, 32, 3)
        weights |= random_conv(f"score_dsn{s}", 21, 1, 1) | random_conv(f"score_dsn{s}_1", 21, 1, 1)
    sides = {name: 2 * stride for name, stride, _ in BDCN_ENLARGERS.values()}
    return weights | {f"upsample_{name}.weight": torch.randn(1, 1, side, side) for name, side in sides.items()}


def write_adain(folder):
    """Returns the layers of the encoder, and the decoder."""

    def stack(inputs, *steps):
        layers = []
        for step in steps:
            if isinstance(step, int):
                layers += [nn.ReflectionPad2d(1), nn.Conv2d(inputs, inputs := step, 3), nn.ReLU()]
                nn.init.kaiming_normal_(layers[-2].weight)
            else:
                layers.append(step)
        return layers

    torch.manual_seed(0)
    down, up = nn.MaxPool2d(2, ceil_mode=True), nn.Upsample(scale_factor=2)
    vgg = stack(3, nn.Conv2d(3, 3, 1), 64, 64, down, 128, 128, down, *[256] * 4, down, 512, 512, 512)
    decoder = nn.Sequential(*stack(512, 256, up, 256, 256, 256, 128, up, 128, 64, up, 64, 3)[:-1])
    folder.mkdir(exist_ok=True)
    torch.save(nn.Sequential(*vgg).state_dict(), folder / "vgg_normalised.pth")
    torch.save(decoder.state_dict(), folder / "decoder.pth")
    return vgg, decoder


def write_model(folder, weights, config):
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(config)
    return folder


def write_dino_s8(folder):
    """DINO's ViT-S/16, with a random embedding of 8-pixel patches."""
    files = hub.locate(DINO_S16)
    weights, random = safetensors.torch.load_file(files.weights), torch.Generator().manual_seed(0)
    weights["patch_embed.proj.weight"] = torch.randn(384, 3, 8, 8, generator=random) / 50
    weights["pos_embed"] = torch.randn(1, 785, 384, generator=random) / 50
    return write_model(folder, weights, files.config.read_text().replace("patch16", "patch8"))


def write_forest(file):
    """One tree of one split: a patch in which two cells differ votes for an edge down its middle."""
    options = {"stride": 2, "shrinkNumber": 2, "patchSize": 32, "patchInnerSize": 16, "selfsimilarityGridSize": 5}
    options |= {"numberOfGradientOrientations": 4, "gradientSmoothingRadius": 0, "gradientNormalizationRadius": 4}
    options |= {"regFeatureSmoothingRadius": 2, "ssFeatureSmoothingRadius": 8}
    options |= {"numberOfTrees": 1, "numberOfTreesToEvaluate": 1}
    first_difference = 16 * 16 * 13  # After every cell's own channels.
    tree = {"childs": [[2, 0, 0]], "featureIds": [[first_difference, 0, 0]], "thresholds": [[0.01, 0.0, 0.0]]}
    tree |= {"edgeBoundaries": [[0, 0, 0, 16]], "edgeBins": [[*range(128, 144)]]}
    text = "".join(
        f"{name}: {yaml.dump(part, default_flow_style=True, width=999)}"
        for name, part in {"options": options, **tree}.items()
    )
    file.write_bytes(gzip.compress(f"%YAML:1.0\n---\n{text}".encode()))
    return file
