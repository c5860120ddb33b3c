import sys

import pytest

from tests.helpers import finish, iou, load, rows, start

pytestmark = pytest.mark.slow

# In a process of its own, so that TensorFlow and PyTorch never meet.
SCRIPT = """
import pathlib, sys
import tensorflow_datasets as tfds
from cbnc_jax.io.labelled import collect_labelled
from cbnc_jax.cli import main

class TinyCups(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["cup", "../mug"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for number, path in enumerate(sorted(pathlib.Path(sys.argv[1]).glob("*/*.png"))):
            yield number, {"image": path, "label": number // 3}

tfds.core.utils.gcs_utils._is_gcs_disabled = True
for _ in range(2):
    assert main(["segment", "tfds:tiny_cups", "--out", sys.argv[2], "--preset", "fast"]) == 0
here = pathlib.Path(sys.argv[2])
labelled = collect_labelled(["tfds:tiny_cups@train"], here, here.parent / "unpacked")
assert {label: len(paths) for label, paths in labelled.groups.items()} == {"___mug": 3, "cup": 3}
assert main(["segment", "tfds:tiny_cups@test", "--out", sys.argv[2] + "2", "--preset", "fast"]) == 2
assert main(["segment", "tfds:no_such_set", "--out", sys.argv[2] + "2", "--preset", "fast"]) == 2
"""


def test_a_dataset_is_grouped_by_label(folder, out, tmp_path, scenes):
    (tmp_path / "script.py").write_text(SCRIPT)
    process = start(sys.executable, tmp_path / "script.py", folder, out, env={"TFDS_DATA_DIR": str(tmp_path / "tfds")})
    assert "Up to date already: 6 of 6" in finish(process)[1]
    assert sorted(row["group"] for row in rows(out).values()) == ["___mug"] * 3 + ["cup"] * 3
    for row in rows(out).values():
        (scene,) = (s for s in scenes if (s.pixels == load(out / "photos" / row["path"])).all())
        assert iou(load(out / row["mask"]), scene.cup) > 0.8
