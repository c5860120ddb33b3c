import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

from cbnc_jax.features.settings import SAM_TINY
from cbnc_jax.io.pixels import resize
from cbnc_jax.models import hub
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.sam import Role, Sam
from cbnc_jax.models.sam_weights import load_sam
from tests.helpers import assert_close, iou


@pytest.mark.slow
def test_every_stage_agrees_with_transformers(scenes):
    files = hub.locate(SAM_TINY)
    ours, theirs = load_sam(files), transformers.Sam2Model.from_pretrained(files.weights.parent).eval()
    images = resize(scenes[0].pixels, (1024, 1024))[None] / np.float32(255)
    pixels = torch.tensor(np.asarray(standardised(images))).permute(0, 3, 1, 2)
    stages = []
    theirs.vision_encoder.backbone.register_forward_hook(
        lambda *call: stages.extend(call[2].intermediate_hidden_states)
    )
    with torch.no_grad():
        embedded = theirs.get_image_embeddings(pixels)
    our_stages, embedding = jax.jit(lambda sam: (sam.encoder(images), sam.embed(images)))(ours)
    for own, other in zip(
        [*our_stages, *embedding], [*stages, *(x.permute(0, 2, 3, 1) for x in embedded)], strict=True
    ):
        assert_close(own, other)

    points, box = [[300.0, 310.0], [800.0, 700.0]], [60.0, 70.0, 560.0, 540.0]
    given = {"input_points": torch.tensor([[points]]), "input_labels": torch.tensor([[[1, 0]]])}
    theirs.mask_decoder.dynamic_multimask_via_stability = False
    for corners in ([], np.reshape(box, (2, 2)).tolist()):
        roles = [Role.KEEP, Role.DROP, *[Role.TOP_LEFT, Role.BOTTOM_RIGHT][: len(corners)], Role.BLANK]
        places = (np.array([*points, *corners, *[[0, 0]] * (6 - len(corners))], np.float32) + 0.5) / 1024
        image = jax.tree.map(lambda x: x[0], embedding)
        logits, scores = jax.jit(Sam.decode)(ours, image, places, jnp.array(roles + [Role.PADDING] * (8 - len(roles))))
        boxes = torch.tensor([[box]]) if corners else None
        with torch.no_grad():
            outputs = [
                theirs(image_embeddings=embedded, input_boxes=boxes, multimask_output=m, **given) for m in (0, 1)
            ]
        assert_close(logits, torch.cat([output.pred_masks[0, 0] for output in outputs]))
        assert_close(scores, torch.cat([output.iou_scores[0, 0] for output in outputs]))
    assert max(iou(resize(np.asarray(mask), (384, 384)) > 0, scenes[0].cup) for mask in logits) > 0.9
