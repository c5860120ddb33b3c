import json

import cv2
import numpy as np
import pytest

from cbnc_jax import SketchClassifier
from tests.helpers import cbnc, save
from tests.sketch import drawings

pytestmark = pytest.mark.slow


def bicycle(width=3):
    page = np.zeros((300, 300), np.uint8)
    for hub in ((70, 190), (230, 190)):
        cv2.circle(page, hub, 50, 255, width, cv2.LINE_AA)
    frame = [(70, 190), (120, 120), (205, 120), (150, 190), (70, 190)], [(150, 190), (113, 100), (98, 100), (130, 100)]
    fork = [(230, 190), (196, 90), (175, 85)]
    return cv2.polylines(page, [np.int32(line) for line in (*frame, fork)], False, 255, width, cv2.LINE_AA)


def test_a_bicycle_is_one_however_it_is_drawn():
    forms = [~bicycle(1), ~bicycle(9), ~drawings.cropped(bicycle()), drawings.transparent(bicycle(), 255)]
    forms += [drawings.coloured(bicycle(), (255, 255, 0), (20, 40, 160)), drawings.photographed(bicycle())]
    assert [(seen.labels[0], seen.unknown) for seen in SketchClassifier()(forms)] == [("bicycle", False)] * 6


def test_the_command_needs_no_checkpoint_and_flags_a_drawing_of_no_class(tmp_path, capsys):
    path = save(tmp_path / "a.png", ~bicycle())
    assert cbnc("classify", path, "--json", "--classes", "cat", "banana", "tree") == 0
    row = json.loads(capsys.readouterr().out)
    assert (row["status"], row["unknown"], len(row["labels"])) == ("ok", True, 3)
