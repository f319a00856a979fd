"""The user's repository and its runs: opening and starting runs, init, doctor and clean."""
