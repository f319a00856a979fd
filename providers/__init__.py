"""What differs between GitHub, GitLab and any other CI."""
