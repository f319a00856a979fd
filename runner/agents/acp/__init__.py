"""The client's side of the Agent Client Protocol (ACP), for built-in and custom agents."""
