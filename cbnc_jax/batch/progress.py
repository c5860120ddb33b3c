"""A bar with the rate and the time left."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console
from rich.text import Text

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.completed / max(task.elapsed or 0, 1e-3):.1f}/s")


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
