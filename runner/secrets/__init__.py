"""Finds secrets, decides which ones a step gets, and masks them. Start reading at sources.py."""
