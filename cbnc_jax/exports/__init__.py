"""From masks to what other tools read: cut-outs, label images, boxes and COCO."""

from typing import Literal

Export = Literal["cutouts", "crops", "overlays", "soft", "boxes", "labels", "coco"]

# These leave out the photos without the object.
TRAINING_EXPORTS = frozenset({"cutouts", "crops", "boxes", "labels", "coco"})
