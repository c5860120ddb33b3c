"""What a run says as it goes: the device in use, and a bar with the rate and the time left."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rich import progress
from rich.console import Console
from rich.text import Text

from cbnc_jax.batch.collection import Collection
from cbnc_jax.coseg.cosegmenter import SINGLE_PHOTO, Cosegmenter

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_ERRORS_SHOWN = 10


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.completed / max(task.elapsed or 0, 1e-3):.1f}/s")


def announce(cosegmenter: Cosegmenter, collection: Collection, fitting: bool = True) -> None:
    devices = cosegmenter.stages.devices
    log.info(
        "Photos: %d. Groups: %d. Preset: %s. Device: %d x %s.",
        len(collection),
        len(collection.groups),
        cosegmenter.config.preset,
        len(devices),
        devices[0].device_kind,
    )
    if fitting and (lone := [paths[0] for paths in collection.groups.values() if len(paths) == 1]):
        log.warning("%s%s: %s", lone[0], f" and {len(lone) - 1} more" * (len(lone) > 1), SINGLE_PHOTO)


@contextlib.contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields the function that counts items, one by default. A log file gets a plain line now and then."""
    console = Console(stderr=True)
    columns = progress.MofNCompleteColumn(), _Rate(), progress.TimeRemainingColumn()
    # Results come in bursts, a group at a time, so the estimate looks a long way back.
    bar = progress.Progress(
        label, progress.BarColumn(), *columns, console=console, refresh_per_second=2, speed_estimate_period=600
    )
    task_id = bar.add_task(label, total=total)
    last_line = time.monotonic()

    def advance(count: int = 1) -> None:
        nonlocal last_line
        bar.advance(task_id, count)
        if not console.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s %s, %s, %s left", label, *(column.render(bar.tasks[0]).plain.strip() for column in columns))

    with bar if total else contextlib.nullcontext():
        yield advance


def report_failures(errors: Mapping[str, str], listed_in: Path | None = None) -> None:
    """All of them, unless a file lists them."""
    for path, error in list(errors.items())[: _ERRORS_SHOWN if listed_in else None]:
        log.warning("%s: %s", path, error)
    if listed_in and len(errors) > _ERRORS_SHOWN:
        log.warning("%s lists all %d failures.", listed_in, len(errors))
