"""A CI job as a driver: finding its run, trusting it, keeping it safe and telling of it."""
