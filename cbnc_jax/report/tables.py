"""Tables for the terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spells out control characters, so that a file's name cannot steer a terminal or break a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the rest right."""
    from tabulate import tabulate

    names, *lines = ([printable(cell) for cell in row] for row in (header, *rows))
    return tabulate(lines, names, "plain", disable_numparse=True, colglobalalign="right", colalign=["left"])
