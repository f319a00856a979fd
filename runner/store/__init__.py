"""Where a run rests: SQLite on a machine, the handoff and the run ref."""
