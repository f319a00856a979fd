"""Delivering a finished branch: as a pull request, or by a push."""
