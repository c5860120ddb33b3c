"""A static, offline gallery, cut into pages so that it opens quickly at any size."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote

import jinja2

FIRST_PAGE = "report.html"
CARDS_A_PAGE = 300


class Card(NamedTuple):
    """`picture` and `link` are relative to the first page."""

    title: str
    note: str
    picture: str | None
    link: str | None


class Section(NamedTuple):
    title: str
    cards: Sequence[Card]
    set_apart: bool = False


def gallery(
    title: str,
    summary: Sequence[str],
    sections: Sequence[Section],
    depicts: str = "Photo, relevance and mask",
    panels: int = 3,
) -> dict[str, Iterator[bytes]]:
    """The content of each page by file name. A page is rendered only as it is read. A picture is `panels` wide."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cbnc_jax.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["url"] = lambda path: quote(os.fsencode(path))
    environment.globals |= {"page_name": _page_name, "depicts": depicts, "panels": panels}
    template = environment.get_template("gallery.html")

    owners: list[int] = []
    cards: list[Card] = []
    contents = []
    for number, section in enumerate(sections):
        if section.cards:
            contents.append({"number": number, "section": section, "page": len(cards) // CARDS_A_PAGE})
        owners += [number] * len(section.cards)
        cards += section.cards
    pages = max(1, -(-len(cards) // CARDS_A_PAGE))

    def render(page: int) -> Iterator[bytes]:
        shown = range(page * CARDS_A_PAGE, min(len(cards), (page + 1) * CARDS_A_PAGE))
        parts = [(n, sections[n], [cards[i] for i in run]) for n, run in groupby(shown, owners.__getitem__)]
        html = template.render(title=title, summary=summary, contents=contents, parts=parts, page=page, pages=pages)
        yield html.encode(errors="replace")  # A file name need not be valid Unicode.

    return {_page_name(page): render(page) for page in range(pages)}


def _page_name(page: int) -> str:
    return f"report/page-{page + 1}.html" if page else FIRST_PAGE
