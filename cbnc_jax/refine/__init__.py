"""Refiners turn a soft mask on the patch grid into one that follows the photo's edges."""
