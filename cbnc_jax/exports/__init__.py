"""From masks to what other tools read: cut-outs, label images, boxes, COCO and YOLO."""

from typing import Literal

from cbnc_jax.errors import UsageError
from cbnc_jax.settings import Settings, within

Export = Literal["cutouts", "crops", "overlays", "soft", "boxes", "labels", "instances", "coco", "yolo"]

# These leave out the photos without the object.
TRAINING_EXPORTS = frozenset({"cutouts", "crops", "boxes", "labels", "instances", "coco", "yolo"})
NEED_INSTANCES = frozenset({"boxes", "instances", "coco", "yolo"})


class CutoutConfig(Settings):
    """Cut-outs, for `--export cutouts`.

    Args:
        background: A colour to put behind the object, such as white or '#f0f0f0'; null leaves it transparent.
        margin: Crop to the object, with this share of its longer side all round; null keeps the photo's size.
        format: Of the files.
    """

    background: str | None = None
    margin: float | None = within(None, 0, 1)
    format: Literal["png", "webp"] = "png"

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.colour

    @property
    def colour(self) -> tuple[int, ...] | None:
        if self.background is None:
            return None
        from PIL import ImageColor

        try:
            return ImageColor.getrgb(self.background)[:3]
        except ValueError as error:
            raise UsageError(f"background is {self.background!r}; give a colour such as white or '#f0f0f0'") from error
