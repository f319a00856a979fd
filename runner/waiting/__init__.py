"""The driver's side of a `wait` step: what the forge shows, and which feedback counts."""
