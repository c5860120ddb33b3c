import jax
import numpy as np
import pytest

from cbnc_jax import load_class_models, save_class_models
from cbnc_jax.batch.fit import fit_folder
from cbnc_jax.cli import main
from cbnc_jax.errors import UsageError
from tests.helpers import contents, iou, load, save


@pytest.fixture
def models(folder, tmp_path, fast):
    assert fit_folder(folder, tmp_path / "models.safetensors", fast.pipeline) == 0
    return tmp_path / "models.safetensors"


def test_saved_models_are_matched_by_name_and_give_the_same_masks(segment, models, out, tmp_path, fast, photos):
    saved = load_class_models(models)
    assert (list(saved.models), saved.preset) == (["a", "b"], "fast")
    jax.tree.map(np.testing.assert_array_equal, saved.models["b"], fast.fit(photos[3:]))
    segment(class_model=models)
    segment(out=tmp_path / "fitted")
    assert contents(out / "masks") == contents(tmp_path / "fitted/masks")


def test_one_new_photo_is_segmented_under_the_models_preset(models, out, tmp_path, scenes):
    photo = save(tmp_path / "new/b/unseen.png", scenes[2].pixels)
    assert main(["segment", str(photo), "--class-model", str(models), "--out", str(out)]) == 0
    assert iou(load(out / "masks/unseen.png"), scenes[2].cup) > 0.9


def test_an_unknown_group_is_refused_unless_the_file_has_one_model(segment, models, folder, fast, photos):
    (folder / "b").rename(folder / "c")
    with pytest.raises(UsageError, match="no model for c; name the folder as one of a, b"):
        segment(class_model=models)
    save_class_models(models, {"cup": fast.fit(photos)}, "fast")
    assert len(segment(class_model=models)) == 6
    save_class_models(models, {"cup": fast.fit(photos[1:])}, "fast")
    assert len(segment(class_model=models)) == 6


def test_a_model_of_another_backbone_is_refused(segment, models, paper, default, photos):
    with pytest.raises(UsageError, match="another backbone"):
        segment(class_model=models, cosegmenter=paper)
    with pytest.raises(UsageError, match="another backbone"):
        default.stream(photos, load_class_models(models).models["a"])


def test_other_files_are_neither_read_nor_replaced(models, folder, fast):
    models.write_bytes(models.read_bytes().replace(b'format_version\\": 1', b'format_version\\": 7'))
    with pytest.raises(UsageError, match="format version 7"):
        load_class_models(models)
    with pytest.raises(UsageError, match="not a class model file"):
        fit_folder(folder, folder / "a/0.png", fast.pipeline)
    assert load(folder / "a/0.png").shape == (384, 384, 3)
