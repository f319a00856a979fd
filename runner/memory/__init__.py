"""What runs on one issue or pull request pass on: agent sessions, and the commit last seen."""
