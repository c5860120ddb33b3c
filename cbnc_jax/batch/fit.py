"""A folder of groups to a file of class models, and back from such a file to each group's model."""

import dataclasses
import tempfile
from pathlib import Path

from cbnc_jax.batch.guidance import lessons_in
from cbnc_jax.coseg.class_model import ClassModel, existing_models, load_class_models, save_class_models
from cbnc_jax.coseg.cosegmenter import SINGLE_PHOTO
from cbnc_jax.coseg.members import Group, Member
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.errors import CbncError, UsageError, log, some_of
from cbnc_jax.io import tfds
from cbnc_jax.io.collection import Collection, sample_of
from cbnc_jax.runtime.runner import Job, run


def fit_folder(
    images: str | Path,
    out: Path,
    pipeline: Pipeline,
    depth: int | None = None,
    prune: bool = False,
    examples: Path | None = None,
) -> int:
    """Saves a model for each group, beside the file's others. Returns how many photos and groups could not be used."""
    with tempfile.TemporaryDirectory() as scratch:
        whole, size = tfds.collect_any(images, Path(scratch), depth), pipeline.config.relevance.sample
        photos, lessons = whole.sampled(size), lessons_in(examples, whole) if examples else {}
        # The top folder's own name is what a later run can match, unless a folder below has it too.
        names = {name: name if photos.label(name) in photos.groups else photos.label(name) for name in photos.groups}
        others = {n: model for n, model in existing_models(out).items() if not prune and n not in names.values()}
        origin = pipeline.config.relevance.method, pipeline.backbone_id
        if any((model.method, model.backbone) != origin for model in others.values()):
            raise UsageError(
                f"{out}: holds models of {some_of(list(others))} from other settings; "
                "use those settings, choose another --out, or drop them with --prune"
            )
        announce(pipeline, photos, fitting=not lessons)
        photos.fetch()
        groups, jobs = {}, []
        for name, sample in photos.groups.items():
            teachers = {
                path: lessons[path] for path in sample_of([p for p in whole.groups[name] if p in lessons], size)
            }
            groups[name] = Group(sample=len(sample), name=names[name], further=len(teachers.keys() - sample))
            for path in dict.fromkeys([*sample, *teachers]):
                jobs.append(Job(Member(groups[name], photos.root / path, lessons=teachers.get(path, ())), path))
        errors = {job.name: job.error for job in run(jobs, *pipeline.fitting(), label="Fitting") if job.error}
    failures = [f"{path}: {error}" for path, error in errors.items()]
    failures += [f"{names[name]}: has no usable photo, and gets no model." for name, g in groups.items() if not g.model]
    for failure in failures:
        log.warning("%s", failure)
    models = {names[name]: group.model for name, group in groups.items() if group.model}
    if not models:
        raise CbncError(f"{images}: no photo could be used, so nothing was saved")
    # Read again, since another run may have added to the file meanwhile.
    before = {name: model for name, model in existing_models(out).items() if not prune or name in names.values()}
    settings = dataclasses.asdict(pipeline.config) | {"group_depth": depth}
    save_class_models(out, before | models, pipeline.config.preset, settings)
    redone, kept = len(before.keys() & models), sorted(before.keys() - models)
    log.info("Class models in %s: made %d, redid %d and kept %d.", out, len(models) - redone, redone, len(kept))
    if kept:
        log.info("Kept as they were: %s", some_of(kept))
    return len(failures)


def match_models(file: Path, photos: Collection, pipeline: Pipeline) -> dict[str, tuple[str, ClassModel]]:
    """Each group's model, with its name. A file's only model serves every group; several are matched by name."""
    models, preset = load_class_models(file)
    try:
        models = {name: pipeline.check(model) for name, model in models.items()}
    except UsageError as error:
        raise UsageError(f"{file}, of preset {preset}: {error}") from error
    matched = {}
    for group in photos.groups:
        name = next(iter(models)) if len(models) == 1 else group if group in models else photos.label(group)
        if name not in models:
            raise UsageError(f"{file}: has no model for {name}; name the folder as one of {some_of(list(models))}")
        matched[group] = name, models[name]
    return matched


def announce(pipeline: Pipeline, photos: Collection, fitting: bool = True) -> None:
    devices = f"{len(pipeline.devices.all)} x {pipeline.devices.all[0].device_kind}"
    preset = pipeline.config.preset
    log.info("Photos: %d. Groups: %d. Preset: %s. Device: %s.", len(photos), len(photos.groups), preset, devices)
    if fitting and (single := [paths[0] for paths in photos.groups.values() if len(paths) == 1]):
        log.warning("%s%s: %s", single[0], f" and {len(single) - 1} more" * (len(single) > 1), SINGLE_PHOTO)
