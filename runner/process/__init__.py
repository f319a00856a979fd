"""Starts, watches and stops process trees. Start reading at supervise.py."""
