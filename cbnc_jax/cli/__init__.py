"""The `cbnc` command. A command's module is imported only when it is called, and JAX only when it runs."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Callable, Sequence

from cbnc_jax import __version__
from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.report.tables import printable
from cbnc_jax.runtime.tuning import collect_seldom, keep_freed_memory, keep_traces

# The module that holds each command, and its purpose.
COMMANDS = {
    "demo": ("coseg", "segment a few composed scenes, and draw each step"),
    "segment": ("coseg", "write the mask of the object that each folder's photos share"),
    "review": ("coseg", "open a page on which to correct, approve and reject the masks"),
    "fit": ("coseg", "save what each folder's photos share, to apply to new photos"),
    "evaluate": ("coseg", "score masks against true ones"),
    "edges": ("sketch", "write three edge maps of each photo, optionally masked"),
    "classify": ("sketch", "name what each sketch shows, with a classifier trained on photos"),
    "train": ("sketch", "train a sketch classifier, a matcher, an edge detector or the mask networks"),
    "match": ("segswap", "find what two images share"),
    "retrieve": ("segswap", "rank a database by how much of each query it repeats"),
    "discover": ("segswap", "find the details that a collection repeats"),
    "lost": ("segswap", "write the mask of each photo's most salient object"),
}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(printable(self.format(record)), sys.stderr)  # Above a progress bar, if there is one.


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all was done, 1 if some inputs failed or the run stopped, and 2 for a wrong call."""
    if arguments is None:
        arguments = sys.argv[1:]
        keep_traces()
    parser = argparse.ArgumentParser(prog="cbnc", description="Masks of the object that photos share, with no labels.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, purpose) in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(arguments[:1]).command
    module = importlib.import_module(f"{__name__}.{COMMANDS[command][0]}")
    return run_command(getattr(module, command), list(arguments[1:]))


def run_command(run: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Readies the process, sends messages to standard error, and turns errors into one line and an exit status."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Or a failed download logs each of its retries.
    keep_freed_memory()
    collect_seldom()
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    try:
        return run(arguments)
    except CbncError as error:
        log.error("cbnc: %s", error)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        log.error("cbnc: %s%s; mend that, and run the same command to resume", where, error.strerror or error)
    except KeyboardInterrupt:
        log.error("cbnc: interrupted; run the same command to resume")
    finally:
        log.handlers, log.propagate = before
    return 1
