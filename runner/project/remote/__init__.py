"""Runs that are stored outside this machine's store: in handoffs, and in run refs on origin."""
