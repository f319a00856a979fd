"""File operations: atomic writes, temporary folders and untrusted paths."""
