"""What the trainers share round the loop: the command line, and the run's folder. Imports JAX only to train."""

import contextlib
import dataclasses
import importlib.util
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from cbnc_jax.cli.options import add_device_option
from cbnc_jax.errors import CbncError, log
from cbnc_jax.io.settings import Parser
from cbnc_jax.runtime.processes import DistributedConfig, Processes, joined
from cbnc_jax.runtime.tuning import share_one_heap
from cbnc_jax.settings import flat_settings
from cbnc_jax.store.folder import OutputFolder, remembered_settings
from cbnc_jax.store.manifest import Kind

CONFIGS = Path(__file__).parent / "configs"
PREVIEW, SCORES = "preview.png", "scores.json"
_TRAINERS = {  # The kind of each one's folder, and the configuration to start from.
    "sketch": (Kind.SKETCH_RUN, "sketchy_base"),
    "edges": (Kind.EDGES_RUN, "edges"),
    "coseg": (Kind.COSEG_RUN, "coseg"),
    "segswap": (Kind.MATCHER_RUN, "segswap_cpu"),
}


@dataclasses.dataclass(frozen=True)
class TrainingRun:
    """A run's folder, which nothing changes before `writing`. Only the leading process writes its files."""

    folder: OutputFolder
    processes: Processes
    prune: bool

    def require_replaceable(self, file: str) -> None:
        """A trained model must have somewhere to go."""
        self.folder.require_replaceable(Path(file).stem, file)
        self.folder.require_replaceable("scores", SCORES)

    def writing(self, config: Any, **facts: Any) -> contextlib.AbstractContextManager[None]:
        """With no `config`, the folder goes on remembering the settings that it has."""
        manifest = self.folder.manifest if config is None else {"settings": dataclasses.asdict(config), **facts}
        return self.processes.writing(self.folder, manifest)

    def write_preview(self, draw: Callable[[], bytes]) -> None:
        if self.processes.leads:
            self.folder.write("preview", {}, {PREVIEW: draw()})
            log.info("See what the network is shown: %s", self.folder.root / PREVIEW)

    def write_model(self, file: str, content: bytes, score: Callable[[Path], Mapping[str, Any]]) -> Mapping[str, Any]:
        """The model is scored from its file, as users will load it, and then both take the place of the last."""
        model = self.folder.draft(Path(file).stem, {}, {file: content})
        scores = score(Path(model.temporaries[file]))
        files = {SCORES: json.dumps(scores, indent=2).encode() + b"\n"} if scores else {}
        self.folder.commit(model, self.folder.draft("scores", {}, files))
        return scores


def parse[Config](
    name: str, description: str | None, settings: type[Config], arguments: list[str]
) -> tuple[Config, Namespace]:
    """The settings, and the other options. A file is a whole recipe, so with one the run's last settings are unused."""
    kind, recipe = _TRAINERS[name]
    parser = Parser(f"cbnc train {name}", description, f"--config {recipe} --data DIR", settings, shipped=CONFIGS)
    parser.add_argument("--out", metavar="RUN", help="The folder for the run. By default, runs/ and the file's name.")
    parser.add_argument("--prune", action="store_true", help="Delete the masks and edges of photos that are gone.")
    add_device_option(parser)
    parser.add_argument("--cluster", type=DistributedConfig, default=DistributedConfig())

    def out(given: Namespace) -> Path:
        return Path(given.out or Path("runs") / Path(given.config[-1] if given.config else name).stem)

    def remembered(given: Namespace) -> Mapping[str, Any]:
        earlier = flat_settings(remembered_settings(out(given), kind))
        # Release 0.1.0 trained in bfloat16 on every machine, and its runs go on so.
        kept = {key: "bfloat16" for key in ("precision", "network.precision") if earlier.get(key) == "bfloat16"}
        return kept if given.config else earlier

    config, given = parser.read(arguments, remembered)
    given.out = out(given)
    return config, given


def train(name: str, description: str | None, settings: type[Any], arguments: list[str]) -> int:
    """Joins the other processes, and calls `train` of the trainer's `run` module, which returns how much failed."""
    config, given = parse(name, description, settings, arguments)
    if not all(map(importlib.util.find_spec, ("tensorflow", "tensorboardX"))):
        raise CbncError("training needs the `train` extra: pip install 'cbnc-jax[train]'")
    share_one_heap()
    import jax

    from cbnc_jax.runtime.compiled import keep_compilations_on_disk
    from cbnc_jax.runtime.programs import local_devices
    from train.loop import require_even_batches

    if given.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    keep_compilations_on_disk()
    with joined(given.cluster) as processes:
        local_devices(given.device)
        require_even_batches(config.loop)
        run = TrainingRun(OutputFolder(given.out, _TRAINERS[name][0], processes.number), processes, given.prune)
        return int(bool(importlib.import_module(f"train.{name}.run").train(config, run)))
