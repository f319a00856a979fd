"""Delivers a finished branch as a pull request or by a push. Start with `deliver.py`."""
