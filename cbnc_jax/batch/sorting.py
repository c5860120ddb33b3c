"""`--groups auto`: sorts a heap of photos by the kind of object, and keeps their features for the masks."""

import dataclasses
import shutil
from collections.abc import Sequence

import jax
import numpy as np

from cbnc_jax.coseg import kinds
from cbnc_jax.coseg.members import Group, Member
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.coseg.segment import PhotoFeatures
from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.io.collection import UNGROUPED, Collection
from cbnc_jax.runtime.folder_run import FolderRun
from cbnc_jax.runtime.programs import fetched
from cbnc_jax.runtime.runner import Job, cached, on_host, run
from cbnc_jax.store.cache import Arrays, Cache
from cbnc_jax.store.files import fingerprint
from cbnc_jax.store.manifest import PRIVATE

_KINDS = "/kinds"  # The record of each photo's kind, by its digest. So a photo keeps it under any name.


class Sorting:
    """Making one only reads."""

    def __init__(self, folder_run: FolderRun, pipeline: Pipeline) -> None:
        if pipeline.config.class_features.facet != "tokens":
            raise UsageError("--groups auto: needs a ViT's tokens, which the paper presets lack; choose another preset")
        self._run, self._pipeline, private = folder_run, pipeline, folder_run.to.out / PRIVATE
        self._gists, self._spilled, self._method = Cache(private), Cache(private / "features"), pipeline.identity()
        self._gists_key = f"gists-{fingerprint([pipeline.backbone_id, pipeline.extractor.heads_digest])[:16]}"
        folder_run.identify(folder_run.photos.paths)

    def grouped(self) -> Collection:
        """As the journal has it. A photo that is new to it has no group yet."""
        known, groups = self._run.journal[_KINDS].facts, dict[str, list[str]]()
        for path in sorted(self._run.photos.paths):
            kind = known.get(self._run.identities[path].digest or "")
            groups.setdefault(f"group-{kind}" if kind else UNGROUPED, []).append(path)
        by_number = sorted(groups.items(), key=lambda group: (group[0] == UNGROUPED, len(group[0]), group[0]))
        return dataclasses.replace(self._run.photos, groups=dict(by_number))

    def sort(self) -> None:
        """Gives the new photos their kinds."""
        photos = {one.digest: path for path, one in self._run.identities.items() if one.digest and not one.error}
        if photos.keys() <= (known := self._run.journal[_KINDS].facts).keys():
            return
        gists = self._gists.get(self._gists_key) or {}
        gists |= self._describe([photos[digest] for digest in photos.keys() - gists.keys()])
        self._gists.put(self._gists_key, gists)
        digests = sorted(photos.keys() & gists.keys())
        found = kinds.find_kinds(np.array([gists[digest] for digest in digests], np.float32))
        earlier = np.array([known.get(digest, 0) for digest in digests], int)
        now = kinds.continued(earlier, found, max(known.values(), default=0)).tolist()
        self._run.folder.write(_KINDS, dict.fromkeys(photos, 0) | known | dict(zip(digests, now, strict=True)), {})
        log.info("Found %d kinds of object; %d photos fit none.", len({*now} - {0}), now.count(0))

    def features(self, path: str) -> PhotoFeatures | None:
        if (arrays := self._spilled.get(self._key(path))) is None:
            return None
        return self._pipeline.features_from([arrays[str(number)] for number in range(len(arrays) - 1)])

    def clear(self) -> None:
        shutil.rmtree(self._spilled.folder, ignore_errors=True)

    def _describe(self, paths: Sequence[str]) -> Arrays:
        def arrays(member: Member) -> Arrays:
            features = fetched(member.features)
            leaves = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(features))}
            return leaves | {"gist": features.for_class.attention.gist.astype(np.float16)}

        pipeline = self._pipeline
        self._require_room(sum(not self._spilled.get(self._key(path), "gist") for path in paths))
        jobs = [Job(Member(Group(), str(self._run.source(path))), path, self._key(path)) for path in sorted(paths)]
        stages = on_host(pipeline.read), pipeline.devices.stage(pipeline.describe), on_host(arrays)
        done = run(jobs, *cached(self._spilled, "features", *stages, names=("gist",)), label="Sorting")
        # A photo that is blank or damaged has no gist.
        return {str(self._run.identities[j.name].digest): j.value["gist"] for j in done if isinstance(j.value, dict)}

    def _require_room(self, photos: int) -> None:
        needed = photos * sum(leaf.nbytes for leaf in jax.tree.leaves(self._pipeline.blank_features))
        if needed > (free := shutil.disk_usage(self._run.to.out).free):
            raise CbncError(
                f"{self._run.to.out}: sorting needs {needed / 1e9:.1f} GB there for a while, and {free / 1e9:.1f} are "
                "free; make room, or use --preset fast, which needs under half as much"
            )

    def _key(self, path: str) -> str:
        return fingerprint([self._method, self._run.identities[path].digest])
