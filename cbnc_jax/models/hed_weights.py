"""The published weight files of HED (as converted by Niklaus) and of BDCN, into Flax."""

from pathlib import Path

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from cbnc_jax.models.hed import BDCN, DEPTHS, HED
from cbnc_jax.models.porting import Rule, conv_rules, port, read_tensors


def load_hed(path: Path, dtype: DTypeLike = jnp.float32) -> HED:
    rules = conv_rules(r"moduleCombine\.0", "fuse")
    for stage, name in enumerate(("One", "Two", "Thr", "Fou", "Fiv")):
        rules += conv_rules(f"moduleScore{name}", f"scores.{stage}")
        for layer in range(DEPTHS[stage]):
            # Numbered among the ReLUs, and after the pooling that opens every stage but the first.
            rules += conv_rules(rf"moduleVgg{name}\.{2 * layer + bool(stage)}", f"trunk.stages.{stage}.{layer}")
    return port(lambda: HED(dtype, rngs=nnx.Rngs(0)), read_tensors(path), rules, str(path))


def load_bdcn(path: Path, dtype: DTypeLike = jnp.float32) -> BDCN:
    rules = conv_rules("fuse", "fuse")
    for index, name in enumerate(("2", "4", "8", "8_5")):
        rules.append(Rule(rf"upsample_{name}\.weight", f"enlargers.{index}", lambda weight: weight[0, 0]))
    for stage, depth in enumerate(DEPTHS):
        rules += conv_rules(f"score_dsn{stage + 1}", f"rising.{stage}")
        rules += conv_rules(f"score_dsn{stage + 1}_1", f"falling.{stage}")
        for layer in range(depth):
            source, target = f"{stage + 1}_{layer + 1}", f"{stage}.{layer}"
            rules += conv_rules(rf"features\.conv{source}", f"trunk.stages.{target}")
            rules += conv_rules(rf"msblock{source}\.conv", f"scales.{target}.narrow")
            rules += conv_rules(f"conv{source}_down", f"scales.{target}.down")
            for branch in range(3):
                rules += conv_rules(rf"msblock{source}\.conv{branch + 1}", f"scales.{target}.dilated.{branch}")
    return port(lambda: BDCN(dtype, rngs=nnx.Rngs(0)), read_tensors(path), rules, str(path))
