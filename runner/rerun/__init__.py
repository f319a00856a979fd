"""`baton rerun`: start a run that keeps an earlier run's unchanged work.

The rules are in the engine: see engine/rerun_plan.py. This package brings the files and commits.
"""
