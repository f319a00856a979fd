"""Real isolation for a step, with bubblewrap or Landlock. `confine` is the way in."""
