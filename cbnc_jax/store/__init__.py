"""Output folders that survive a crash: fingerprints, atomic writes, a lock, a manifest, and resuming."""
