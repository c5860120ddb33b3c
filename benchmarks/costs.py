"""Each device stage's operations and bytes by XLA's cost analysis, and the rate that they allow. An estimate.

The programs are lowered for CUDA and not compiled. So no step is fused, and the bytes are too many; and a loop's body
counts once, so the solver's share is too small.
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cbnc_jax.batch.scenes import demo_scenes
from cbnc_jax.coseg.fitting import fit_batches
from cbnc_jax.coseg.members import Group, Member, in_fit_batches
from cbnc_jax.coseg.pipeline import Pipeline
from cbnc_jax.coseg.settings import PRESETS
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.programs import Program

_BATCH = 32


def cost(function: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    analysis = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).cost_analysis()
    return analysis["flops"], analysis["bytes accessed"]


def stage_costs(preset: str) -> dict[str, np.ndarray]:
    """For each photo."""
    pipeline = Pipeline(dataclasses.replace(PRESETS[preset], precision="bfloat16"), "cpu")
    pipeline.read(member := Member(Group(), demo_scenes()[0].pixels))
    inputs = member.inputs
    member.group.model = pipeline.fit(pipeline.describe([member]))
    ((batch,),) = in_fit_batches(pipeline.devices, [member])

    def of_program(program: Program, row: Any) -> np.ndarray:
        rows = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((_BATCH, *x.shape[1:]), x.dtype), program.devices.gather([row])
        )
        return np.divide(cost(program._compiled, program._weights, rows), _BATCH)

    fit = functools.partial(fit_batches, config=pipeline.config.relevance)
    return {
        "backbone": of_program(pipeline.extractor.program, inputs),
        "fit": np.divide(cost(fit, [batch]), len(batch.valid)),
        "cut, outline": of_program(pipeline.segmenter, pipeline.segmenter_input(member)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["fast", "default"])
    parser.add_argument("--teraflops", type=float, nargs=2, default=[800, 67], help="bfloat16, float32; an H100's")
    parser.add_argument("--terabytes", type=float, default=3.0, help="a second")
    given, rows = parser.parse_args(), []
    for preset in given.presets:
        for stage, (operations, moved) in stage_costs(preset).items():
            rates = 1e12 * given.teraflops[stage != "backbone"] / operations, 1e12 * given.terabytes / moved
            rows.append(
                [f"{preset}, {stage}", f"{operations / 1e9:.2f}", f"{moved / 1e6:.0f}", *(f"{r:.0f}" for r in rates)]
            )
    print(text_table(["a photo", "GFLOP", "MB", "photos/s by operations", "by bytes"], rows))


if __name__ == "__main__":
    main()
