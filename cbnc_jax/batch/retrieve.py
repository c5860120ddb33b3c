"""Queries and a database of images to a file of answers, and a page."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from cbnc_jax.batch.answers import companion_folder, write_answers
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.descriptors import DescriptorStore
from cbnc_jax.batch.results import report_failures
from cbnc_jax.batch.search import Search
from cbnc_jax.io.shortlists import read_shortlists
from cbnc_jax.report.gallery import FIRST_PAGE
from cbnc_jax.segswap.matcher import Matcher
from cbnc_jax.segswap.retrieval import Answer, Query
from cbnc_jax.segswap.settings import SearchConfig

log = logging.getLogger(__name__)

_CANDIDATES = 50


@dataclasses.dataclass(frozen=True)
class Job:
    """The arguments of `cbnc retrieve`."""

    queries: Sequence[Query]
    database: Collection
    out: Path
    config: SearchConfig = SearchConfig()
    shortlist: Path | None = None
    cache: Path | None = None


def retrieve_files(job: Job, matcher: Matcher) -> tuple[list[Answer], dict[str, str]]:
    """Returns the answers, and the error of each image that could not be used."""
    folder, database = companion_folder(job.out), job.database
    # A detail says little about its whole image, so a box is looked for everywhere.
    candidates = job.config.candidates or (len(database) if job.shortlist or job.queries[0].box else _CANDIDATES)
    names = [query.name for query in job.queries]
    shortlists = read_shortlists(job.shortlist, names, database.paths, candidates + 1) if job.shortlist else None
    with folder.locked():
        folder.write_manifest({"matcher": matcher.config.matcher})
        store = DescriptorStore(job.cache or folder.root / "features", matcher)
        search = Search(matcher, store, database, candidates, job.config.detections, shortlists)
        answers = write_answers(search(job.queries), database.root, job.out, folder)
    errors = {str(path): error for path, error in store.errors.items()}
    errors |= {str(answer.query.file): answer.error for answer in answers if answer.error}
    report_failures(errors)
    log.info("Wrote %s. See %s", job.out, folder.root / FIRST_PAGE)
    return answers, errors
