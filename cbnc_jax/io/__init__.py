"""The readers: of images, masks, folders, lists, datasets and settings."""
