"""Executes one leased step. Start with `executor.py`; `actions.py` lists the kinds of step."""
