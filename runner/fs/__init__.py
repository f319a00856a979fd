"""File operations that are safe against crashes and symlinks. Start with `untrusted_paths`."""
