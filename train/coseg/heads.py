"""The samples and the loss of the patch heads."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from cbnc_jax.coseg.cut import coarse_mask
from cbnc_jax.coseg.settings import PRESETS
from cbnc_jax.io.pixels import resize
from cbnc_jax.models.patch_heads import PatchHeads
from train.coseg.lessons import Lesson
from train.loop import Scalars

_DROPPED = 0.1


def head_sample(lesson: Lesson, is_photo: bool, teaches_trim: bool) -> dict[str, np.ndarray]:
    cover = resize(lesson.alpha / np.float32(255), lesson.vector.shape)
    roles = {"is_photo": np.array(is_photo), "teaches_trim": np.array(teaches_trim)}
    return {
        "tokens": lesson.tokens,
        "early_tokens": lesson.early_tokens,
        "vector": lesson.vector,
        "cover": cover,
    } | roles


def heads_loss(heads: PatchHeads, batch: dict[str, Array], key: jax.Array) -> tuple[Array, Scalars]:
    """Objectness learns from whole photos only: a made scene's ground shows objects too, which its mask leaves out."""
    dropout, shift = jax.random.split(key)
    objectness, cues = heads(batch["tokens"], batch["early_tokens"])
    cues *= jax.random.bernoulli(dropout, 1 - _DROPPED, cues.shape) / (1 - _DROPPED)
    trimmed = _trimmed_logits(heads, cues, batch["vector"], shift)
    trimming, finding = (
        optax.sigmoid_binary_cross_entropy(logits, batch["cover"]).mean((1, 2)) for logits in (trimmed, objectness)
    )
    losses = {"trim": jnp.mean(batch["teaches_trim"] * trimming), "objectness": jnp.mean(batch["is_photo"] * finding)}
    return losses["trim"] + losses["objectness"], losses


def trimmed_masks(heads: PatchHeads, lessons: Sequence[Lesson]) -> list[Float[np.ndarray, "3 h w"]]:
    """For each lesson: its cut's mask as it is, and trimmed at two outlines."""

    @jax.jit
    def masks(tokens: Array, early_tokens: Array, vector: Array, number: int) -> Array:
        cues = heads(tokens, early_tokens)[1]
        logits = _trimmed_logits(heads, jnp.stack([cues] * 2), jnp.stack([vector] * 2), jax.random.key(number))
        return jnp.stack([coarse_mask(vector, PRESETS["default"].cut), *jax.nn.sigmoid(logits)])

    return [np.asarray(masks(*lesson[2:], number)) for number, lesson in enumerate(lessons)]


def _trimmed_logits(
    heads: PatchHeads, cues: Float[Array, "n h w c"], vectors: Float[Array, "n h w"], key: jax.Array
) -> Float[Array, "n h w"]:
    """Of cuts whose outlines lie a little higher or lower than the preset's."""
    config = PRESETS["default"].cut
    shifts = config.gain * jax.random.uniform(key, (len(cues), 1, 1), minval=-0.06, maxval=0.08)
    coarse = jax.nn.sigmoid(jax.scipy.special.logit(jax.vmap(lambda v: coarse_mask(v, config))(vectors)) + shifts)
    return jax.vmap(heads.trim, (0, 0, None))(cues, coarse, jnp.array(vectors.shape[1:]))
