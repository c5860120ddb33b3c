import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image
from skimage import data

from cbnc_jax import Cosegmenter, HostRefiner, load_config
from cbnc_jax.coseg.members import Group, Member
from cbnc_jax.coseg.settings import untrained
from cbnc_jax.errors import ImageError, UsageError
from cbnc_jax.io.collection import sample_first
from cbnc_jax.io.pixels import resize
from cbnc_jax.runtime.runner import stream, usable_cores
from tests.helpers import exported, iou, save

pytestmark = pytest.mark.slow

BLANK = np.full((90, 120, 3), 200, np.uint8)


def patch_colours(images):
    return jax.image.resize(images, (len(images), 16, 16, 3), "linear") - 0.5


def red_squares(count):
    random = np.random.default_rng(0)
    images = random.integers(0, 30, (count, 64, 64, 3), dtype=np.uint8) + np.uint8([20, 160, 200])
    images[:, 20:44, 20:44] = (230, 30, 30)
    return list(images)


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("size", [3, 6])
def test_the_shared_object_comes_out_and_the_distractor_does_not(request, scenes, photos, preset, size):
    for scene, result in zip(scenes[-size:], request.getfixturevalue(preset)(photos[-size:]), strict=True):
        assert result.status == "ok"
        assert iou(result.mask, scene.cup) > 0.85
        assert result.mask[scene.distractor].mean() < 0.05
        np.testing.assert_array_equal(result.mask, result.soft_mask > 0.5)


def test_paths_pil_images_and_arrays_agree(fast, photos, tmp_path):
    mixed = [save(tmp_path / "a.png", photos[0]), Image.fromarray(photos[1]), photos[2] / 255]
    for a, b in zip(fast(mixed), fast(np.stack(photos[:3])), strict=True):
        np.testing.assert_array_equal(a.mask, b.mask)


def test_streaming_with_a_fitted_model_equals_one_call_and_reads_little_ahead(fast, photos):
    pulled = itertools.count()
    endless = (photo for photo, _ in zip(itertools.cycle(photos), pulled, strict=False))
    for whole, streamed in zip(fast(photos), fast.stream(endless, fast.fit(photos)), strict=False):
        np.testing.assert_array_equal(whole.mask, streamed.mask)
    assert next(pulled) < 50 + 16 * usable_cores()


def test_an_outlier_and_a_blank_wall_are_absent(default, scenes, photos):
    *own, outlier, blank = default([*photos, data.astronaut(), BLANK])
    assert [result.status for result in (*own, outlier, blank)] == ["ok"] * 6 + ["absent"] * 2
    assert blank.mask.shape == (90, 120)
    assert not blank.mask.any() and not outlier.mask.any()
    assert min(iou(result.mask, scene.cup) for result, scene in zip(own, scenes, strict=True)) > 0.85


def test_unrelated_photos_are_absent_with_a_notice_and_a_model_of_one_finds_no_other(default, photos, caplog):
    unrelated = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    assert {result.status for result in default(unrelated)} == {"absent"}
    assert "share no object" in caplog.text
    results = default.stream([*unrelated, photos[0]], default.fit([data.chelsea()]))
    assert [result.status for result in results] == ["absent", "ok", "absent", "absent", "ok"]


def test_a_long_photo_keeps_its_proportions(default, scenes, photos):
    (result,) = default.stream([np.hstack(photos[:3])], default.fit(photos))
    assert result.relevance.shape == result.coarse.shape == (14, 41)
    assert iou(result.mask, np.hstack([scene.cup for scene in scenes[:3]])) > 0.85


def test_a_model_of_the_untrained_method_serves_the_default(default, scenes, photos):
    model = Cosegmenter(untrained(default.config)).fit(photos)
    assert model.method == "recurring"
    assert min(iou(r.mask, s.cup) for r, s in zip(default.stream(photos, model), scenes, strict=True)) > 0.85


def test_the_papers_method_calls_nothing_absent(paper, photos):
    *_, outlier, blank = paper([*photos[:3], data.astronaut(), BLANK])
    assert (outlier.status, blank.status) == ("ok", "ok")
    assert not blank.mask.any()


def test_several_instances_one_on_the_border_and_one_that_fills_the_frame(default, scenes, photos):
    model = default.fit(photos)
    four = np.vstack([np.hstack(photos[:2]), np.hstack(photos[2:4])])
    cups = np.block([[scenes[0].cup, scenes[1].cup], [scenes[2].cup, scenes[3].cup]])
    many, cut_off, close = default.stream([four, photos[0][:, 115:], data.coffee()[60:370, 110:450]], model)
    assert iou(many.mask, cups) > 0.85
    assert iou(cut_off.mask, scenes[0].cup[:, 115:]) > 0.85
    assert close.mask.mean() > 0.6


def test_a_single_photo_gets_its_salient_object_and_a_line_saying_so(fast, scenes, caplog):
    (result,) = fast([scenes[0].pixels[190:, 170:]])
    assert iou(result.mask, scenes[0].distractor[190:, 170:]) > 0.9
    assert "salient object" in caplog.text


def test_a_speck_on_a_plain_ground_is_not_blank(fast):
    sky = np.full((500, 500, 3), 200, np.uint8)
    sky[240:250, 240:250] = 110
    assert fast([sky, sky])[0].status == "ok"


@pytest.mark.parametrize("setting", [{"close_up": True}, {"small_object": 2}])
def test_a_close_up_finds_the_legs_of_a_small_horse(fast, setting):
    horse = resize(~data.horse() * np.uint8(255), (130, 160)) > 127
    ground = data.gravel()[..., None] // np.uint8([2, 2, 2]) + np.uint8(60)
    truths = [np.pad(horse, [(y, 382 - y), (x, 352 - x)]) for y, x in [(40, 60), (300, 200), (150, 320)]]
    photos = [np.where(truth[..., None], data.grass()[..., None] // np.uint8([2, 3, 3]), ground) for truth in truths]
    plain, closer = (
        np.mean([iou(result.mask, truth) for result, truth in zip(method([*photos, BLANK]), truths, strict=False)])
        for method in (fast, Cosegmenter(load_config("fast", setting)))
    )
    assert closer > max(plain + 0.02, 0.85)


def test_extreme_sizes(fast, photos):
    shapes = [(1, 1), (2, 3), (1, 500), (40, 30_000)]
    results = fast([*photos[:2], *(resize(photos[2], shape) for shape in shapes)])
    assert [result.mask.shape for result in results[2:]] == shapes


def test_a_bad_file_fails_alone_and_a_bad_array_raises(fast, photos, tmp_path):
    good, bad = fast([photos[0], tmp_path / "missing.jpg"])
    assert (good.status, bad.status) == ("ok", "failed")
    with pytest.raises(ImageError, match="No such file"):
        _ = bad.mask
    with pytest.raises(ImageError, match="floats from 0 to 1"):
        fast([photos[0], photos[1] * 1.0])
    for lone in ("a folder", photos[0]):
        with pytest.raises(UsageError, match="several photos"):
            fast(lone)
    assert fast([]) == []


@pytest.mark.parametrize("preset", ["paper-s16", "default"])
def test_groups_of_2_17_and_90_share_their_compiled_programs(preset):
    cosegmenter = Cosegmenter(load_config(preset, {"batch_size": 4, "refine.size": 64}), backbone=patch_colours)
    compilations = []

    def listen(event, *_, **__):
        compilations.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        cosegmenter(red_squares(2))
        first = len(compilations)
        results = cosegmenter(red_squares(17)) + cosegmenter(red_squares(90))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compilations) == first > 0
    assert min(iou(result.mask, np.pad(np.ones((24, 24)), 20)) for result in results) > 0.9


def test_small_groups_are_packed_into_full_batches_and_keep_their_masks(fast, photos, monkeypatch):
    packed, sizes = Cosegmenter(load_config("fast", {"batch_size": 3})), []
    describe = packed.pipeline.describe
    monkeypatch.setattr(packed.pipeline, "describe", lambda batch: sizes.append(len(batch)) or describe(batch))
    pairs = [photos[i : i + 2] for i in (0, 2, 4)]
    members = [Member(group, photo) for pair in pairs for group in [Group(sample=2)] for photo in pair]
    outcomes = list(stream(members, *packed.pipeline.segmenting()))
    assert sizes == [3, 3]
    for outcome, alone in zip(outcomes, itertools.chain(*map(fast, pairs)), strict=True):
        assert iou(outcome.result.mask, alone.mask) > 0.99


def test_a_large_group_is_fitted_to_a_repeatable_sample():
    names = [f"{number}.jpg" for number in range(500)]
    sample = {names[i] for i in sample_first(names, 90)[:90]}
    grown = ["new.jpg", *reversed(names)]
    assert len(sample - {grown[i] for i in sample_first(grown, 90)[:90]}) <= 1
    cosegmenter = Cosegmenter(load_config("fast", {"relevance.sample": 5}), backbone=patch_colours)
    assert cosegmenter.fit(red_squares(12)).images == 5


class Projected(nnx.Module):
    def __init__(self):
        self.linear = nnx.Linear(3, 8, rngs=nnx.Rngs(0))

    def __call__(self, images):
        return self.linear(patch_colours(images))


@pytest.mark.parametrize("refiner", [lambda image, _: image[..., 0] / 255, HostRefiner(lambda i, _: i[..., 0] / 255)])
def test_a_flax_backbone_and_a_refiner_plug_in(refiner):
    result = Cosegmenter("fast", backbone=Projected(), refiner=refiner)(red_squares(2))[0]
    assert result.relevance.shape == (16, 16)
    np.testing.assert_allclose(result.soft_mask[32, 32], 230 / 255, atol=0.01)


def test_an_unconverged_cut_is_solved_again_or_failed(photos):
    def first(steps):
        config = load_config("fast", {"cut.steps": steps, "cut.tolerance": 1e-4})
        return Cosegmenter(config, backbone=patch_colours)(photos[:2])[0]

    assert "did not converge" in first(2).error
    assert first(7).residual < 1e-4


def test_features_that_are_not_finite_fail_loudly(photos):
    (result,) = Cosegmenter("fast", backbone=lambda images: jnp.nan * patch_colours(images))(photos[:1])
    assert "not finite" in result.error


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_device_stages_lower_for_tpu_and_cuda(request, preset, photos):
    cosegmenter = request.getfixturevalue(preset)
    pipeline, inputs = cosegmenter.pipeline, cosegmenter.pipeline.extractor.prepare(photos[0])
    member = pipeline.read(Member(Group(cosegmenter.fit(photos[:1])), photos[0], cosegmenter.describe(photos[:1])[0]))
    for platform in ("tpu", "cuda"):
        networks = exported(pipeline.extractor.program, inputs, platform).mlir_module()
        cut = exported(pipeline.segmenter, pipeline.segmenter_input(member), platform).mlir_module()
        assert "stablehlo.while" not in networks  # The loop over heads is for CPUs alone.
        assert all("HIGHEST" in line for line in cut.splitlines() if "dot_general" in line and "stablehlo" in line)
        assert "HIGHEST" in cut
        assert "callback" not in cut


def test_only_pixels_go_to_the_device_and_only_results_come_back(fast, photos, monkeypatch):
    model, moved = fast.fit(photos), {"device_put": [], "device_get": []}
    list(fast.stream(photos[:1], model))

    def counting(name, transfer):
        def counted(tree, *arguments):
            is_moved = (
                (lambda x: isinstance(x, jax.Array)) if name == "device_get" else (lambda x: isinstance(x, np.ndarray))
            )
            moved[name] += filter(is_moved, jax.tree.leaves(tree))
            return transfer(tree, *arguments)

        return counted

    for name in moved:
        monkeypatch.setattr(jax, name, counting(name, getattr(jax, name)))
    jax.config.update("jax_transfer_guard", "disallow")  # As `jax.transfer_guard`, for all threads.
    try:
        results = list(fast.stream(photos, model))
        with pytest.raises(Exception, match="Disallowed host-to-device"):
            jax.jit(abs)(np.ones(3))
    finally:
        jax.config.update("jax_transfer_guard", None)
    assert [result.status for result in results] == ["ok"] * len(photos)
    # A class model is three vectors. No map of features is on either list.
    assert all(x.dtype == np.uint8 or x.size <= 384 for x in moved["device_put"])
    assert sum(x.dtype == np.uint8 for x in moved["device_put"]) == 2 * len(photos)
    assert moved["device_get"] and max(x.size for x in moved["device_get"]) == fast.config.refine.size**2
