"""Read runs from handoffs and from run refs on origin. Start with sources.py."""
