"""Queries and a database of images to a line for each query, and a page of the best hits."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbnc_jax.errors import UsageError, log
from cbnc_jax.features.descriptors import DescriptorCache
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import read_photo, require_readable
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.io.shortlists import read_shortlists
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import FIRST_PAGE, Card, Section, gallery
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.segswap.copies.texture import TextureCache
from cbnc_jax.segswap.matching.matcher import Matcher
from cbnc_jax.segswap.retrieval.queries import Answer, Box, Hit, Query
from cbnc_jax.segswap.retrieval.search import SHOWN, Search
from cbnc_jax.segswap.settings import SearchConfig, search_folder
from cbnc_jax.store import migration
from cbnc_jax.store.files import file_digest, json_lines, write_atomically
from cbnc_jax.store.folder import OutputFolder
from cbnc_jax.store.manifest import Kind

_CANDIDATES, _THUMBNAIL, _MOST_SHOWN = 50, 240, 500


@dataclasses.dataclass(frozen=True)
class RetrieveOptions:
    search: SearchConfig = SearchConfig()
    shortlist: Path | None = None
    cache: Path | None = None


def retrieve_files(
    queries: Sequence[Query], database: Collection, out: Path, matcher: Matcher, options: RetrieveOptions
) -> tuple[list[Answer], dict[str, str]]:
    """Returns the answers, and the error of each image that could not be used. A search replaces the last one whole."""
    results, shortlist = f"../{out.name}", options.shortlist
    folder = OutputFolder(search_folder(out), Kind.SEARCH, beside=results)
    if shortlist and shortlist.resolve() == out.resolve():
        raise UsageError(f"--out {out}: is the shortlist too, which would be lost; choose another name")
    if others := [name for name in folder.journal if name not in ("page", out.name) and (out.parent / name).exists()]:
        raise UsageError(f"{folder.root}: holds the page of {others[0]}; choose an --out with another stem")
    is_old = folder.manifest.get("format_version") == 1 and migration.is_old_search(out, folder.root)
    if not is_old:
        folder.require_replaceable(out.name, results)
    # A detail says little about its whole image, so a box is looked for everywhere.
    candidates = options.search.candidates or (len(database) if shortlist or queries[0].box else _CANDIDATES)
    names = [query.name for query in queries]
    shortlists = read_shortlists(shortlist, names, database.paths, candidates + 1) if shortlist else None
    require_readable(database.root, database.paths, 1)
    with folder.writing({"settings": dataclasses.asdict(matcher.config)}):
        if is_old:  # It may have been edited in a way that leaves no trace, so a copy stays.
            write_atomically(folder.root / f"0.1.0-{out.name}", out.read_bytes())
            folder.journal.append(folder.journal[out.name]._replace(files={results: file_digest(out) or ""}))
        cache = options.cache or folder.root / "features"
        described = DescriptorCache(matcher.describer, cache)
        search = Search(
            matcher, described, TextureCache(cache), database, candidates, options.search.detections, shortlists
        )
        files: dict[str, Any] = {}

        def illustrate(numbered: tuple[int, Answer]) -> tuple[Answer, Section | None]:
            number, answer = numbered
            section = _section(number, answer, database.root, files) if number < _MOST_SHOWN else None
            return answer._replace(hits=[hit._replace(mask=None) for hit in answer.hits]), section

        answers, sections = zip(*stream(enumerate(search(queries)), on_host(illustrate)), strict=True)
        shown = [*filter(None, sections)]
        summary = [f"The best {SHOWN} matches of {len(shown)} of {len(answers)} queries, with what they share."]
        files |= gallery("Retrieval", summary, shown, "An image and what it shares", 1)
        lines = {results: json_lines(map(_row, answers))}
        folder.commit(folder.draft("page", {}, dict(sorted(files.items()))), folder.draft(out.name, {}, lines))
    errors = {str(path): error for path, error in described.errors.items()}
    errors |= {str(answer.query.file): answer.error for answer in answers if answer.error}
    for path, error in errors.items():
        log.warning("%s: %s", path, error)
    log.info("Wrote %s. See %s", out, folder.root / FIRST_PAGE)
    return list(answers), errors


def _row(answer: Answer) -> dict[str, Any]:
    def match(hit: Hit) -> dict[str, Any]:
        found = {"box": np.round(hit.box, 1).tolist(), "box_score": hit.box_score} if hit.box else {}
        return {"path": hit.path, "score": hit.score, **found}

    extras = {"box": answer.query.box, "error": answer.error}
    row = {"query": answer.query.name, "matches": [*map(match, answer.hits)]}
    return row | {name: value for name, value in extras.items() if value}


def _section(number: int, answer: Answer, database: Path, files: dict[str, bytes]) -> Section:
    """Adds its pictures to `files`."""

    def card(place: int, title: str, note: str, picture: bytes) -> Card:
        files[name := f"report/photos/{number}-{place}.jpg"] = picture
        return Card(title, note, name, name)

    query = answer.query
    if answer.error:
        return Section(query.name, [Card("failed", answer.error, None, None)], set_apart=True)
    cards = [card(0, "query", "", _thumbnail(query.file, None, query.box))]
    for place, hit in enumerate(answer.hits[:SHOWN], 1):
        picture = _thumbnail(database / hit.path, hit.mask, hit.box)
        cards.append(card(place, hit.path, f"{hit.score:.3f}", picture))
    return Section(query.name, cards)


def _thumbnail(file: Path, mask: Any, box: Box | None) -> bytes:
    photo = read_photo(file, 2 * _THUMBNAIL**2)
    small = fit_inside(photo.pixels, _THUMBNAIL)
    if mask is not None:
        small = pictures.overlay(small, mask)
    if box:
        small = pictures.boxed(small, np.divide(box, photo.shape[::-1] * 2))
    return encode(small, ".jpg")
