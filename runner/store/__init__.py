"""Persist runs: in SQLite on one machine, and in handoffs and the run ref between CI jobs.

Start with `database` for local runs, `handoff` for state folders, and `run_ref` and `claim` for the
state on origin.
"""
