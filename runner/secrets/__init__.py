"""Finds secrets, decides which a step gets, and masks them in output."""
