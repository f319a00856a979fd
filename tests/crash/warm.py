"""Spares each fork the imports and regular expressions that an earlier one needed.

They are a fifth of a short driver's cost.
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
def learning() -> Iterator[Callable[[], None]]:
    """A fork calls what this gives, as the last thing that it does."""
    with TemporaryFile() as file:

        def tell() -> None:
            modules = [name for name in sys.modules if name.startswith(("runner.", "providers."))]
            patterns = [key[1:] for key in getattr(re, "_cache", ())]
            os.pwrite(file.fileno(), pickle.dumps((modules, patterns)), 0)

        yield tell
        if told := file.read():
            modules, patterns = pickle.loads(told)
            for name in modules:
                import_module(name)
            for pattern, flags in patterns:
                re.compile(pattern, flags)
