"""The one door each to processes, to git, and for text on its way out."""
