"""From workflow files to checked, pinned definitions."""
