"""Networks in PyTorch, written from their papers, and random weights in their published layouts."""

import numpy as np
import torch
from torch.nn import functional


def channels_first(images):
    return torch.tensor(np.asarray(images, np.float32)).permute(0, 3, 1, 2)


def channels_last(tensor):
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def random_conv(name, inputs, outputs, size, bias=True, gain=1.4):
    weights = {f"{name}.weight": torch.randn(outputs, inputs, size, size) * gain / (inputs * size**2) ** 0.5}
    return weights | ({f"{name}.bias": 0.1 * torch.randn(outputs)} if bias else {})


def conv(weights, name, x, **options):
    return functional.conv2d(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"), **options)


def random_resnet(depths):
    """With bottlenecks, under torchvision's names."""

    def normed(conv_name, norm, inputs, outputs, size):
        values = {f"{norm}.{name}": 0.1 * torch.randn(outputs) for name in ("bias", "running_mean")}
        values |= {f"{norm}.weight": 0.6 * torch.rand(outputs), f"{norm}.running_var": 0.5 + torch.rand(outputs)}
        return random_conv(conv_name, inputs, outputs, size, False) | values

    torch.manual_seed(0)
    weights, inputs = normed("conv1", "bn1", 3, 64, 7), 64
    for stage, depth in enumerate(depths):
        narrow = 64 << stage
        for block in range(depth):
            name = f"layer{stage + 1}.{block}"
            for i, shape in enumerate([(inputs, narrow, 1), (narrow, narrow, 3), (narrow, 4 * narrow, 1)], 1):
                weights |= normed(f"{name}.conv{i}", f"{name}.bn{i}", *shape)
            if not block:
                weights |= normed(f"{name}.downsample.0", f"{name}.downsample.1", inputs, 4 * narrow, 1)
            inputs = 4 * narrow
    return weights


def resnet(weights, x, stages=4, training=False):
    def normed(x, conv_name, norm, stride=1):
        x = conv(weights, conv_name, x, stride=stride, padding=weights[f"{conv_name}.weight"].shape[-1] // 2)
        values = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *values, training)

    x = functional.max_pool2d(normed(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    layers = 3 if "layer1.0.conv3.weight" in weights else 2
    for stage in range(1, stages + 1):
        for block in range(64):
            if f"{(name := f'layer{stage}.{block}')}.conv1.weight" not in weights:
                break
            stride, y = 2 if stage > 1 and not block else 1, x
            for i in range(1, layers + 1):
                y = normed(
                    y.relu() if i > 1 else y, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == layers - 1 else 1
                )
            if f"{name}.downsample.0.weight" in weights:
                x = normed(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (x + y).relu()
    return x
