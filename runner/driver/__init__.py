"""The one loop that leases, prepares, executes and reports steps."""
