"""Baton: workflows that pass from one CI job to the next.

`__all__` lists the public Python API. Everything else is private and may change in any release.
"""

from runner.cli import main

__all__ = ["__version__", "main"]
__version__ = "2.0.0"
