"""The report of a co-segmentation: each photo with its relevance and its mask."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from cbnc_jax.io.pixels import Pixels, encode, fit_inside
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import Card, Section, gallery
from cbnc_jax.runtime.folder_run import Row, tally

THUMBNAIL = "report/photos/{}.jpg"
MOST_THUMBNAILS = 2000  # One takes longer to make than its mask, and more room.
_SIDE = 160


def thumbnail(pixels: Pixels, relevance: np.ndarray, soft: np.ndarray) -> bytes:
    small = fit_inside(pixels, _SIDE)
    return encode(np.hstack([small, pictures.heat_map(relevance, small.shape), pictures.overlay(small, soft)]), ".jpg")


def mask_pages(
    title: str, preset: str, rows: Sequence[Row], thumbnails: Mapping[str, str], label: Callable[[str], str]
) -> dict[str, Iterator[bytes]]:
    """A photo that is not among the `thumbnails` is shown by its mask."""
    groups: dict[str, list[tuple[float, Card]]] = {}
    absent, failed = [], []
    for row in rows:
        if row["status"] == "failed":
            failed.append(Card(row["path"], row["error"], None, None))
            continue
        scores = f"presence {row['presence']:.2f}, certainty {row['certainty']:.2f}"
        note = ("corrected by you" if row["source"] == "user" else scores) + "; photo missing" * ("missing" in row)
        card = Card(row["path"], note, thumbnails.get(row["path"], row["mask"]), row["mask"])
        if row["status"] == "absent":
            absent.append(card)
        else:
            groups.setdefault(row["group"], []).append((row["certainty"], card))
    sections = [Section(label(name), [card for _, card in sorted(cards)]) for name, cards in sorted(groups.items())]
    sections += [Section("Absent", absent, set_apart=True), Section("Failed", failed, set_apart=True)]
    summary = [f"{len(rows)} photos, preset {preset}: {tally(rows)}.", "Photo, relevance, mask; least certain first."]
    return gallery(title, summary, sections)
