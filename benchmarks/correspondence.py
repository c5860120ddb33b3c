"""The share of patches in view that land within 16 px at 480 px: on the Oxford affine scenes, and on thin-plate pairs.

python -m benchmarks.correspondence OXFORD [MATCHER ...]

The baseline is OpenCV's SIFT with one homography by MAGSAC. The thin-plate pairs are each scene's first image, bent.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from cbnc_jax import Matcher
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import resize
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.tuning import keep_freed_memory
from cbnc_jax.segswap.fields import patch_centres
from cbnc_jax.segswap.synthesis.pasting import affine, random_thin_plate

SIDE, WITHIN, ROTATED = 480, 16, ("bark", "boat")

Truth = Callable[[np.ndarray], np.ndarray]


def pairs(root: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, Truth]]:
    rng = np.random.default_rng(0)
    for scene in sorted(root.glob("*/")):
        first, *others = (read_photo(file).pixels for file in sorted(scene.glob("img*")))
        for number, other in enumerate(others, 2):
            yield scene.name, first, other, _projection(np.loadtxt(scene / f"H1to{number}p"), first.shape, other.shape)
        for _ in range(2):
            warp = affine(cv2.getRotationMatrix2D((0.5, 0.5), rng.uniform(-15, 15), 0.9)).then(random_thin_plate(rng))
            yield "thin-plate", first, warp.move(first), warp.forth


def sift_field(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sift = cv2.SIFT.create()
    (these, these_codes), (those, those_codes) = (sift.detectAndCompute(resize(x, (SIDE, SIDE)), None) for x in (a, b))
    good = [m for m, n in cv2.BFMatcher().knnMatch(these_codes, those_codes, 2) if m.distance < 0.8 * n.distance]
    ends = np.array([(these[m.queryIdx].pt, those[m.trainIdx].pt) for m in good]).reshape(-1, 2, 2)
    matrix = cv2.findHomography(ends[:, 0], ends[:, 1], cv2.USAC_MAGSAC, 3.0)[0] if len(ends) >= 4 else None
    return _projection(np.eye(3) if matrix is None else matrix, (SIDE, SIDE), (SIDE, SIDE))(patch_centres(32, 32))


def share_landed(field: np.ndarray, truth: Truth) -> float:
    wanted = truth(patch_centres(*field.shape[:2]))
    in_view = np.all((wanted >= 0) & (wanted <= 1), -1)
    return 100 * float(np.mean(SIDE * np.linalg.norm(field - wanted, axis=-1)[in_view] <= WITHIN))


def _projection(matrix: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> Truth:
    return lambda points: (cv2.perspectiveTransform(points * source[1::-1] - 0.5, matrix) + 0.5) / target[1::-1]


def main(root: str, *names: str) -> None:
    keep_freed_memory()
    matchers = {name: Matcher(name) for name in names or ("geometric", "transformer")}
    shares: dict[str, list[list[float]]] = {}
    for scene, a, b, truth in pairs(Path(root)):
        fields = [*(matcher(a, b).forth.field for matcher in matchers.values()), sift_field(a, b)]
        shares.setdefault(scene, []).append([share_landed(np.asarray(field), truth) for field in fields])
    bent = shares.pop("thin-plate")
    upright = [row for scene, rows in shares.items() if scene not in ROTATED for row in rows]
    shares |= {"all but bark and boat": upright, "thin-plate": bent}
    table = [[name, *(f"{share:.1f}" for share in np.mean(rows, 0))] for name, rows in shares.items()]
    print(text_table(["%", *matchers, "SIFT"], table))


if __name__ == "__main__":
    main(*sys.argv[1:])
