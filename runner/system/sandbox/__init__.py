"""Real isolation for a step, with bubblewrap. `confine` is the way in."""
