"""The few other things that a group's photos share, each as its masks in the photos that show it best."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.members import Member, in_fit_batches
from cbnc_jax.coseg.relevance import embed
from cbnc_jax.coseg.segment import Result
from cbnc_jax.coseg.teaching import Teacher, under
from cbnc_jax.io.pixels import at_most, encode
from cbnc_jax.linalg import exact_matmul
from cbnc_jax.report.pictures import overlay

_OFFERS, _TRIED, _PHOTOS = 5, 8, 3
_MOST = 0.7
_SIDE = 200


class Offer(NamedTuple):
    picture: bytes
    results: dict[str, Result]


def offers_of(teacher: Teacher, model: ClassModel, members: Mapping[str, Member]) -> list[Offer]:
    """None holds what the model finds already, though one may be a part of that."""
    offers, sample = list[Offer](), [*members.values()]
    batches = in_fit_batches(teacher.devices, sample)
    for thing in itertools.islice(teacher.other_things(model, sample), _TRIED) if sample else ():
        peaks = np.concatenate([np.asarray(_peaks(thing, batch.features))[batch.valid] for (batch,) in batches])
        best = [[*members][index] for index in np.argsort(-peaks)[:_PHOTOS]]
        found, first = teacher.segment([under(m, members[best[0]], None) for m in (model, thing)])
        if first.status == "ok" and first.mask.any() and not _holds(first, found):
            others = teacher.segment([under(thing, members[path], None) for path in best[1:]])
            results = {path: r for path, r in zip(best, [first, *others], strict=True) if r.status == "ok"}
            picture = overlay(at_most(members[best[0]].photo.pixels, _SIDE), first.refined, dimming=2)
            offers.append(Offer(encode(picture, ".jpg"), results))
        if len(offers) == _OFFERS:
            break
    return offers


def _holds(result: Result, other: Result) -> bool:
    return other.status == "ok" and bool((result.mask & other.mask).sum() > _MOST * other.mask.sum())


@jax.jit
def _peaks(thing: ClassModel, features: Float[Array, "n h w d"]) -> Float[Array, "n"]:
    """How well each photo shows the thing: in several patches, and not just in one."""
    scores = exact_matmul(embed(features, thing.mean), thing.direction).reshape(len(features), -1)
    return jax.lax.top_k(scores, max(1, scores.shape[1] // 32))[0].mean(1)
