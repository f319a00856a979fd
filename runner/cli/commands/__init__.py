"""One module for each command. It reads the options, calls, and prints the result."""
