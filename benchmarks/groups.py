"""How masks and presence depend on the group: its size, outliers in it, and photos that were not in it."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import cached
from benchmarks.cached import Dataset, Outcomes, Trial, mean_jaccard
from benchmarks.quality import auroc

Run = Callable[[list[Trial]], Outcomes]


def report_outliers(run: Run, dataset: Dataset, clean: Outcomes, share: float) -> None:
    """`dataset` is shuffled, so its first photos are the ones to replace."""
    random, trials, own = np.random.default_rng(0), [], {}
    for name, examples in dataset.items():
        own[name] = examples[round(share * len(examples)) :]
        mixed = own[name] + cached.outliers(dataset, name, len(examples) - len(own[name]), random)
        trials.append(Trial(name, mixed, mixed))
    outcomes = run(trials)
    kept = {name: pairs[: len(own[name])] for name, pairs in outcomes.items()}
    before = {name: [pair for pair in pairs if pair[0] in own[name]] for name, pairs in clean.items()}
    members = [result for pairs in kept.values() for _, result in pairs]
    others = [result for name, pairs in outcomes.items() for _, result in pairs[len(own[name]) :]]
    separation = auroc([r.presence for r in members], [r.presence for r in others])
    print(
        f"{share:.0%} outliers: AUROC {separation:.3f}, "
        f"{np.mean([result.status == 'absent' for result in others]):.1%} of them absent, "
        f"J of the rest {mean_jaccard(kept):.1f} against {mean_jaccard(before):.1f}",
        flush=True,
    )


def report_doubt(run: Run, dataset: Dataset) -> None:
    """Groups of one photo from each of several classes, and models of a single photo."""
    random, classes = np.random.default_rng(0), list(dataset.values())

    def present(trials: list[Trial]) -> str:
        return f"{np.mean([result.status == 'ok' for pairs in run(trials).values() for _, result in pairs]):.1%} ok"

    for size in (3, 10):
        groups = [[classes[i][n] for i in random.permutation(len(classes))[:size]] for n in range(10)]
        print(f"groups of {size} unrelated photos: {present([Trial('', group, group) for group in groups])}")
    own = [Trial("", photos[:1], photos[1:6]) for photos in classes]
    others = [Trial("", dataset[name][:1], cached.outliers(dataset, name, 5, random)) for name in dataset]
    print(f"models of one photo: {present(own)} in its class, {present(others)} in others", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--preset", choices=["fast", "default"], default="default")
    cached.add_options(parser)
    given = parser.parse_args()
    run = functools.partial(
        cached.run, cache=given.cache, preset=given.preset, overrides={"precision": given.precision}
    )
    dataset, random = cached.read_dataset(given.dataset, given.per_group), np.random.default_rng(0)
    dataset = {name: [own[i] for i in random.permutation(len(own))] for name, own in dataset.items()}

    def report(title: str, trials: list[Trial]) -> Outcomes:
        outcomes = run(trials)
        absent = np.mean([result.status == "absent" for pairs in outcomes.values() for _, result in pairs])
        print(f"{title}: J {mean_jaccard(outcomes):.1f}, {absent:.1%} absent", flush=True)
        return outcomes

    clean = report("whole groups", cached.whole_groups(dataset))
    for share in (0.2, 0.55):
        report_outliers(run, dataset, clean, share)
    report_doubt(run, dataset)
    halves = [Trial(name, own[half::2], own[1 - half :: 2]) for name, own in dataset.items() for half in (0, 1)]
    report("held out, fitted to the other half", halves)
    for size in (1, 2, 4, 8):
        # The last group of a class is filled up from its first photos, which are scored only once.
        trials = [
            Trial(name, (own + own)[i : i + size], own[i : i + size])
            for name, own in dataset.items()
            for i in range(0, len(own), size)
        ]
        report(f"groups of {size}", trials)


if __name__ == "__main__":
    main()
