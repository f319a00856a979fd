"""`baton stats`: adds up run records. docs/reference/stats.md defines each figure."""
