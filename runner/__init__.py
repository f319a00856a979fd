"""Baton: workflows that pass from one CI job to the next."""
