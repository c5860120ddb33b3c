"""What a person has said of each photo on the review page: a JSON file for each, under `review/`."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from cbnc_jax.errors import UsageError
from cbnc_jax.io.marks import Mark, Region, Shape, numbers, parse_mark
from cbnc_jax.io.text import parse_json, read_text
from cbnc_jax.store.files import write_atomically

REVIEWS = "review"

Verdict = Literal["approved", "rejected"]


@dataclasses.dataclass(frozen=True)
class Review:
    """`digest`, `look` and `shape` are of the photo that was seen.

    `picked` is one of the group's other things, which teaches the model and does not bind this photo. A `verdict`
    keeps the `mask` that it was given on, and the digest of that mask's file.
    """

    path: str
    digest: str
    look: str | None
    shape: Shape
    marks: tuple[Mark, ...] = ()
    picked: Region | None = None
    verdict: Verdict | None = None
    mask: Region | None = None
    mask_digest: str | None = None

    def __bool__(self) -> bool:
        return bool(self.marks or self.picked or self.verdict)


def read_reviews(out: Path) -> dict[str, Review]:
    """By the stem of each photo's outputs."""
    reviews = {}
    for file in (out / REVIEWS).rglob("*.json"):
        if not file.name.startswith("."):
            try:
                review = _parsed(parse_json(read_text(file), file), str(file))
            except (KeyError, TypeError, AttributeError) as error:
                raise UsageError(f"{file}: was not written by `cbnc review`; mend it, or move it") from error
            reviews[file.relative_to(out / REVIEWS).as_posix().removesuffix(".json")] = review
    return reviews


def save_review(out: Path, stem: str, review: Review) -> None:
    """It outlasts a power cut. One that says nothing has no file."""
    file = out / REVIEWS / f"{stem}.json"
    if review:
        fields = {name: value for name, value in dataclasses.asdict(review).items() if value}
        write_atomically(file, json.dumps(fields).encode() + b"\n", durable=True)
    else:
        file.unlink(missing_ok=True)


def _parsed(fields: Mapping[str, Any], where: str) -> Review:
    height, width = numbers(fields["shape"], (2,), where).astype(int).tolist()
    marks = tuple(parse_mark(mark, (height, width), where) for mark in fields.get("marks", ()))
    # Not decoded here, since there may be a mask for each of a hundred thousand photos.
    regions = {name: Region(**fields[name]) for name in ("picked", "mask") if name in fields}
    if "verdict" in fields and (fields["verdict"] not in get_args(Verdict) or "mask" not in regions):
        raise KeyError("verdict")
    parsed: dict[str, Any] = {"look": None, **fields, **regions, "shape": (height, width), "marks": marks}
    return Review(**parsed)
