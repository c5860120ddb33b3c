"""Co-segmentation: relevance over the group, a biased cut in each photo, then refinement."""
