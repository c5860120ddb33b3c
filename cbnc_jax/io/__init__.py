"""The one image reader, and the listing of folders and datasets."""
