"""SAM here against Transformers' in float32, on the same photos and prompts: time, and how well the masks agree."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
import transformers

from benchmarks.cached import read_dataset
from benchmarks.examples import prompts
from cbnc_jax import Cosegmenter, load_config
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.features.settings import SAM_TINY
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import Mask, Pixels, resize
from cbnc_jax.models import hub
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.sam import Role
from cbnc_jax.report.tables import text_table

SIDE = 1024

Draw = Callable[[Pixels, list[int], list[int]], Mask]  # From a photo, a point and a box.


def ours(precision: str, repeats: int) -> Draw:
    drawer = Cosegmenter(load_config("sam", {"precision": precision, "sam_size": SIDE})).pipeline.drawer

    def draw(pixels: Pixels, point: list[int], box: list[int]) -> Mask:
        assert drawer
        ask = drawer.asking(pixels, pixels.shape[:2])
        prompt = [(point[0], point[1], Role.KEEP), (box[0], box[1], Role.TOP_LEFT), (box[2], box[3], Role.BOTTOM_RIGHT)]
        return [ask(prompt)[0][1] > 0 for _ in range(repeats)][-1]

    return draw


def theirs(repeats: int) -> Draw:
    model = transformers.Sam2Model.from_pretrained(hub.locate(SAM_TINY).weights.parent).eval()

    @torch.inference_mode()
    def draw(pixels: Pixels, point: list[int], box: list[int]) -> Mask:
        square = np.array(standardised(resize(pixels, (SIDE, SIDE))[None] / np.float32(255)))
        embedded = model.get_image_embeddings(torch.from_numpy(square).permute(0, 3, 1, 2))
        places = torch.tensor((np.reshape([*point, *box], (3, 2)) + 0.5) * SIDE / pixels.shape[1::-1] - 0.5).float()
        prompt = {"input_points": places[None, None, :1], "input_boxes": places[1:].reshape(1, 1, 4)}
        for _ in range(repeats):
            output = model(image_embeddings=embedded, input_labels=torch.ones(1, 1, 1).long(), **prompt)
        return cv2.resize(output.pred_masks[0, 0, 0].numpy(), pixels.shape[1::-1]) > 0

    return draw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--photos", type=int, default=8)
    parser.add_argument("--prompts", type=int, default=4, help="how often each photo is prompted")
    given = parser.parse_args()
    photos = [group[0] for group in read_dataset(given.dataset).values()][: given.photos + 1]
    first, *cases = [(read_photo(photo.image).pixels, prompts(read_binary_mask(photo.truth))) for photo in photos]
    methods = {"Transformers, float32": theirs(given.prompts)}
    methods |= {f"Here, {precision}": ours(precision, given.prompts) for precision in ("float32", "bfloat16")}
    seconds, masks = {}, {}
    for name, draw in methods.items():
        draw(first[0], first[1]["point"], first[1]["box"])
        start = time.perf_counter()
        masks[name] = [draw(pixels, prompt["point"], prompt["box"]) for pixels, prompt in cases]
        seconds[name] = (time.perf_counter() - start) / len(cases)
    oracle = next(iter(methods))
    rows = [
        [
            name,
            f"{time:.2f}",
            f"{seconds[oracle] / time:.2f}",
            f"{min(map(iou, masks[name], masks[oracle], strict=True)):.4f}",
        ]
        for name, time in seconds.items()
    ]
    print(text_table(["", "seconds a photo", "speed", "least IoU"], rows))


if __name__ == "__main__":
    main()
