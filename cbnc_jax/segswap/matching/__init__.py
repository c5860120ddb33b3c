"""What two images share: the matchers, and their score."""
