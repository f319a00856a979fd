"""Preload the modules and regular expressions that an earlier fork used, for later forks.

Loading them takes a fifth of a short driver's time.
"""

import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from tempfile import TemporaryFile


@contextmanager
def preloading() -> Iterator[Callable[[], None]]:
    """Yield a function for the fork to call last. On exit, load what the fork had loaded."""
    with TemporaryFile() as file:

        def record() -> None:
            modules = [name for name in sys.modules if name.startswith(("runner.", "providers."))]
            patterns = [key[1:] for key in getattr(re, "_cache", ())]
            os.pwrite(file.fileno(), pickle.dumps((modules, patterns)), 0)

        yield record
        if recorded := file.read():
            modules, patterns = pickle.loads(recorded)
            for name in modules:
                import_module(name)
            for pattern, flags in patterns:
                re.compile(pattern, flags)
