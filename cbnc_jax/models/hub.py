"""Finds a model's files: on the user's disk, in the Hugging Face cache, or by download."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from cbnc_jax.errors import CbncError, UsageError

WEIGHTS, CONFIG = "model.safetensors", "config.json"
PATCH_HEADS, OUTLINES = "patch_heads.safetensors", "outlines.safetensors"

# The revision and the SHA-256 of the weights that each preset was measured with.
PINNED = {
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": (
        "7e2c55630205e1266030f18370f4c6ed1a514b52",
        "79c03c635cdfd798a364a9d8c4e5c0b7255b975ea2c9616046d4f77ab01435aa",
    ),
    "timm/vit_small_patch16_224.dino": (
        "10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4",
        "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a",
    ),
    "facebook/dinov2-with-registers-small": (
        "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
        "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7",
    ),
    "facebook/dinov2-with-registers-base": (
        "a1d738ccfa7ae170945f210395d99dde8adb1805",
        "7a6f7b3b9fa4b8732e707476a03cd6cdce210048582f21aafb7991c17d98e362",
    ),
    "facebook/sam2.1-hiera-tiny": (
        "de431c4043854a71d8101e17995dfe596bf101a5",
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    ),
    "timm/resnet18.tv_in1k": (
        "bbd144b3e5565108aad885f145491d11bc6ce807",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
}


class ModelFiles(NamedTuple):
    weights: Path
    config: Path
    sha256: str


def locate(name: str) -> ModelFiles:
    """`name` is a hub name, a folder, or a safetensors file with `config.json` beside it."""
    revision, expected = PINNED.get(name, (None, None))
    path = Path(name).expanduser()
    if path.exists() or path.is_absolute() or name.startswith(".") or path.suffix == ".safetensors":
        weights = path if path.suffix == ".safetensors" else path / WEIGHTS
        config = weights.with_name(CONFIG)
        for file in (weights, config):
            if not file.is_file():
                raise UsageError(f"{file}: no such file; a local model is a folder that holds {WEIGHTS} and {CONFIG}")
    else:
        weights, config = (_fetch(name, file, revision) for file in (WEIGHTS, CONFIG))
    sha256 = _digest(weights, (status := weights.stat()).st_size, status.st_ctime_ns)
    if expected not in (None, sha256):
        raise CbncError(f"{weights.resolve()}: this copy of {name} is damaged (wrong checksum); delete it and rerun")
    return ModelFiles(weights, config, sha256)


def shipped(name: str, instead: Path | None = None) -> Path:
    """A file of checkpoints/, which lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (instead or (package if (package / "checkpoints").is_dir() else package.parent) / "checkpoints") / name


@functools.cache
def _digest(file: Path, *unless_changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _fetch(name: str, file: str, revision: str | None) -> Path:
    # The cache's layout is documented, and the client takes a tenth of a short run to import.
    pinned = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots", revision or "", file)
    if revision and pinned.is_file():
        return pinned
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError

    # A time-out of years is how one says "never", and above 24 days the HTTP client overflows.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    try:
        # `hf_hub_download` makes a request even with `local_files_only`.
        cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file, revision=revision)
        )
    except HFValidationError as error:
        raise UsageError(f"{name}: neither a folder nor the name of a model on huggingface.co") from error
    except Exception as error:  # The HTTP client's errors share no base with the hub's.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CbncError(
            f"{name}: not cached, and the download failed ({cause}); check the name and the network, "
            f"or set the model to a folder that holds {WEIGHTS} and {CONFIG}"
        ) from error
