"""One module per command. Its `main` returns an exit status, or None for success."""
