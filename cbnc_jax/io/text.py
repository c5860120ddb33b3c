"""Text files that users write."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cbnc_jax.errors import UsageError


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}); give an existing file") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: is not UTF-8 text; save it as UTF-8") from error


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place for a message."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return ((f"{path}, line {number}", line.strip()) for number, line in lines if line.strip())


def parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) and isinstance(where, Path) else ""
        raise UsageError(f"{where}{line}: is not valid JSON ({getattr(error, 'msg', 'too deep')})") from error
