"""Test an outside driver against a set of scenarios. Start with scenarios.py."""
