"""The public names."""

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.coseg.cut import Cut, biased_cut, coarse_mask, normalized_cut
from cbnc_jax.coseg.fitting import fit_class_model
from cbnc_jax.coseg.loading import load_config
from cbnc_jax.coseg.model_file import load_class_models, save_class_models
from cbnc_jax.coseg.relevance import class_relevance, presence, seed_weights
from cbnc_jax.coseg.result import Result
from cbnc_jax.coseg.settings import PRESETS, CosegConfig, CutConfig, RelevanceConfig
from cbnc_jax.errors import CbncError
from cbnc_jax.features.backbone import Backbone
from cbnc_jax.models.vit_weights import load_vit
from cbnc_jax.refine.crf import crf_refine
from cbnc_jax.refine.grabcut import grabcut_refiner
from cbnc_jax.refine.refiner import HostRefiner, Refiner

__all__ = [
    "PRESETS",
    "Backbone",
    "CbncError",
    "ClassModel",
    "CosegConfig",
    "Cosegmenter",
    "Cut",
    "CutConfig",
    "HostRefiner",
    "Refiner",
    "RelevanceConfig",
    "Result",
    "biased_cut",
    "class_relevance",
    "coarse_mask",
    "crf_refine",
    "fit_class_model",
    "grabcut_refiner",
    "load_class_models",
    "load_config",
    "load_vit",
    "normalized_cut",
    "presence",
    "save_class_models",
    "seed_weights",
]
