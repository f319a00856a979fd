"""Run records: the figures of each run, without its content, kept here and on origin."""
