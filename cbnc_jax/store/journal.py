"""What a folder holds and what that was made from, as lines of JSON. Each process appends to a file of its own."""

import contextlib
import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cbnc_jax.store.files import write_atomically

_compact = json.JSONEncoder(separators=(",", ":")).encode


class Record(NamedTuple):
    """One result. `files` maps each of its files to a digest, and `pending` pairs those about to be written."""

    name: str
    facts: dict[str, Any]
    files: dict[str, str]
    pending: Sequence[Sequence[str]] = ()


class Journal:
    """The last line of a name is its record, and an empty record is none. Records stay as text, which is compact."""

    def __init__(self, folder: Path, process: int, earlier: Iterable[Record] = ()) -> None:
        self._folder, self._file = folder, folder / f"journal-{process}.jsonl"
        self._lines: dict[str, bytes] = {}
        self._appending = threading.Lock()
        for record in earlier:
            self._remember(record, _line(record))
        self.read()

    def __getitem__(self, name: str) -> Record:
        return Record(*json.loads(self._lines[name].decode())) if name in self._lines else Record(name, {}, {})

    def __contains__(self, name: str) -> bool:
        return name in self._lines

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._lines))

    def files(self) -> list[Path]:
        """That of process 0 comes first: it holds all that earlier runs wrote."""
        return sorted(self._folder.glob("journal-*.jsonl"))

    def read(self) -> None:
        for file in self.files():
            with file.open("rb") as stream:
                for line in stream:
                    with contextlib.suppress(ValueError, TypeError):  # Cut short by a crash or a full disk.
                        self._remember(Record(*json.loads(line)), b"\n" + line.strip())

    def append(self, record: Record) -> None:
        line = _line(record)
        with self._appending:
            with open(self._file, "ab") as stream:
                stream.write(line)
            self._remember(record, line)

    def merge(self, scratch: Path) -> None:
        """Leaves one file, with a line for each record. For process 0, while no other writes."""
        write_atomically(self._file, self._lines.values(), scratch, durable=True)
        for other in self.files()[1:]:
            other.unlink()

    def _remember(self, record: Record, line: bytes) -> None:
        if any(record[1:]):
            self._lines[record.name] = line
        else:
            self._lines.pop(record.name, None)


def _line(record: Record) -> bytes:
    """The break comes first, so that a line that was cut short cannot swallow the next."""
    return b"\n" + _compact(record).encode()
