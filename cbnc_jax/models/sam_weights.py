"""SAM 2.1's weights, in the layout of Transformers, into Flax. Those for video and for mask prompts are left out."""

import json

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from cbnc_jax.errors import CbncError
from cbnc_jax.models import hub
from cbnc_jax.models.hiera import HieraConfig
from cbnc_jax.models.porting import Rule, linear_rules, norm_rules, port, read_tensors, third
from cbnc_jax.models.sam import Sam


def load_sam(source: str | hub.ModelFiles, dtype: DTypeLike = jnp.float32) -> Sam:
    """By hub name or local path."""
    files = hub.locate(source) if isinstance(source, str) else source
    try:
        published = json.loads(files.config.read_bytes())["vision_config"]["backbone_config"]
        names = "embed_dim", "blocks", "num_attention_heads", "window_size"
        widths, depths, heads, windows = (tuple(published[f"{name}_per_stage"]) for name in names)
        grid = published["window_positional_embedding_background_size"][0]
        config = HieraConfig(widths, depths, heads, windows, tuple(published["global_attention_blocks"]), grid)
    except (ValueError, KeyError) as error:
        raise CbncError(f"{files.config}: not that of a SAM 2 model (unknown or missing: {error})") from error
    return port(lambda: Sam(config, dtype, rngs=nnx.Rngs(0)), read_tensors(files.weights), _RULES, str(files.weights))


def _channels_last(tensor: np.ndarray) -> np.ndarray:
    return tensor[0].transpose(1, 2, 0)


def _attention_rules(source: str, target: str) -> list[Rule]:
    layers = {"q": "query", "k": "key", "v": "value", "o": "project"}
    return [rule for its, ours in layers.items() for rule in linear_rules(f"{source}.{its}_proj", f"{target}.{ours}")]


def _mlp_rules(source: str, target: str) -> list[Rule]:
    layers = {"proj_in": "hidden.0", "layers.0": "hidden.1", "proj_out": "out"}
    return [rule for its, ours in layers.items() for rule in linear_rules(f"{source}.{its}", f"{target}.{ours}")]


def _doubling_rules(level: int) -> list[Rule]:
    """A transposed convolution whose stride is its size is a linear map to each cell's four."""
    source, target = f"mask_decoder.upscale_conv{level + 1}", f"ups.{level}"
    return [
        Rule(
            f"{source}.weight", f"{target}.kernel", lambda weight: np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
        ),
        Rule(f"{source}.bias", f"{target}.bias", lambda bias: np.tile(bias, 4)),
    ]


_BLOCK, _OUR_BLOCK = r"vision_encoder.backbone.blocks.(\d+)", r"encoder.blocks.\1"
_LAYER, _OUR_LAYER = r"mask_decoder.transformer.layers.(\d)", r"layers.\1"
_RULES = [
    Rule("vision_encoder.backbone.pos_embed", "encoder.positions", _channels_last),
    Rule("vision_encoder.backbone.pos_embed_window", "encoder.window_positions", _channels_last),
    *linear_rules("vision_encoder.backbone.patch_embed.projection", "encoder.embed"),
    *norm_rules(f"{_BLOCK}.layer_norm1", f"{_OUR_BLOCK}.attention_norm"),
    *linear_rules(f"{_BLOCK}.attn.qkv", f"{_OUR_BLOCK}.query", third(0)),
    *linear_rules(f"{_BLOCK}.attn.qkv", f"{_OUR_BLOCK}.key", third(1)),
    *linear_rules(f"{_BLOCK}.attn.qkv", f"{_OUR_BLOCK}.value", third(2)),
    *linear_rules(f"{_BLOCK}.attn.proj", f"{_OUR_BLOCK}.project"),
    *linear_rules(f"{_BLOCK}.proj", f"{_OUR_BLOCK}.widen"),
    *norm_rules(f"{_BLOCK}.layer_norm2", f"{_OUR_BLOCK}.mlp_norm"),
    *linear_rules(f"{_BLOCK}.mlp.proj_in", f"{_OUR_BLOCK}.expand"),
    *linear_rules(f"{_BLOCK}.mlp.proj_out", f"{_OUR_BLOCK}.contract"),
    *linear_rules(r"vision_encoder.neck.convs.(\d)", r"necks.\1"),
    *linear_rules(r"mask_decoder.conv_s(\d)", r"details.\1"),
    Rule("no_memory_embedding", "no_memory", lambda tensor: tensor[0]),
    Rule("shared_image_embedding.positional_embedding", "frequencies"),
    Rule("prompt_encoder.no_mask_embed.weight", "no_mask"),
    Rule("prompt_encoder.not_a_point_embed.weight", "blank"),
    Rule("prompt_encoder.point_embed.weight", "roles"),
    Rule("mask_decoder.obj_score_token.weight", "object_token"),
    Rule("mask_decoder.iou_token.weight", "score_token"),
    Rule("mask_decoder.mask_tokens.weight", "mask_tokens"),
    *_attention_rules(f"{_LAYER}.self_attn", f"{_OUR_LAYER}.among"),
    *_attention_rules(f"{_LAYER}.cross_attn_token_to_image", f"{_OUR_LAYER}.to_image"),
    *_attention_rules(f"{_LAYER}.cross_attn_image_to_token", f"{_OUR_LAYER}.to_prompt"),
    *_mlp_rules(f"{_LAYER}.mlp", f"{_OUR_LAYER}.mlp"),
    *(rule for n in range(4) for rule in norm_rules(f"{_LAYER}.layer_norm{n + 1}", f"{_OUR_LAYER}.norms.{n}")),
    *_attention_rules("mask_decoder.transformer.final_attn_token_to_image", "last"),
    *norm_rules("mask_decoder.transformer.layer_norm_final_attn", "last_norm"),
    *_doubling_rules(0),
    *_doubling_rules(1),
    *norm_rules("mask_decoder.upscale_layer_norm", "up_norm"),
    *_mlp_rules(r"mask_decoder.output_hypernetworks_mlps.(\d)", r"painters.\1"),
    *_mlp_rules("mask_decoder.iou_prediction_head", "scorer"),
    Rule(r"prompt_encoder.(mask_embed|shared_embedding)\..*|mask_decoder.pred_obj_score_head\..*", None),
    Rule(r"(memory_|mask_downsample|no_memory_pos|no_object|object_pointer|occlusion|temporal).*", None),
]
