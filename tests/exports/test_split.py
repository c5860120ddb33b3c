import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cbnc_jax.exports.split import Placed, sides_of
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode, look_of, resize
from cbnc_jax.store.files import fingerprint


def placed(number, label=1):
    return Placed(fingerprint(number), np.random.default_rng(number).bytes(64).hex(), label)


def test_a_fifth_is_held_out():
    assert 170 < sides_of([placed(n) for n in range(1000)]).count("val") < 230


@given(st.lists(st.integers(1, 4), max_size=30), st.integers(0, 30))
def test_no_image_changes_sides_and_each_class_has_both(labels, first):
    images = [placed(*pair) for pair in enumerate(labels)]
    before = sides_of(images[:first])
    after = sides_of([image._replace(side=side) for image, side in zip(images, before, strict=False)] + images[first:])
    assert after[:first] == before
    for label in {*labels}:
        sides = {side for side, own in zip(after, labels, strict=True) if own == label}
        assert sides == ({"train", "val"} if labels.count(label) > 1 else {"train"})


def test_copies_stay_on_one_side(photos):
    def copies(photo):
        return [photo, resize(photo, (200, 200)), read_photo(encode(photo, ".jpg")).pixels, photo // 2 + 60]

    images = [copy for photo in photos for copy in copies(photo)]
    sides = np.reshape(sides_of([Placed(fingerprint(n), look_of(x), 1) for n, x in enumerate(images)]), (6, 4))
    assert (sides == sides[:, :1]).all()
    assert {*sides.ravel()} == {"train", "val"}
