"""The run folder, $BATON_RUN_DIR: a scratch directory that all the steps of a run share.

Steps work on plain files. When an attempt ends, the files that have changed are copied to the store
of built files, and its report lists them. So the history says what the folder must hold, and a
handoff has the content of exactly the steps that it shows as finished.
"""
