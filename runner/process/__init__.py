"""Starts, watches and stops process trees."""
